"""Getting a file's cells out as text, whatever its format."""

import csv
import gzip
import io
import itertools
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from runner.config.text import EncodingError, decode_text
from runner.data.sources.table.dialect import Dialect
from runner.errors import DataError, bad_setting, first_lines, suggest

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass
class Grid:
    """Rows among which the header is yet to be found."""

    rows: Iterator[Row]
    delimiter: str | None = None  # None for a workbook
    sheet: str | None = None


@dataclass
class Records:
    """Columns that the format itself names."""

    cells: pl.DataFrame
    lines: list[int] | None


def open_table(path: Path, dialect: Dialect) -> list[Grid] | Records:
    """The format is told by the content, since names lie. A workbook gives a grid for each sheet."""
    raw = _read_bytes(path)
    if dialect.sheet is not None and not raw.startswith(_WORKBOOK_MARKS):
        raise bad_setting(("data", "sheet"), f"{path} is not a workbook.")
    if raw.startswith(b"PAR1"):
        return _parquet(raw, path)
    if raw.startswith(_WORKBOOK_MARKS):
        return _sheets(raw, path, dialect.sheet)
    try:
        text = decode_text(raw).text
    except EncodingError as error:
        raise DataError(f"{path} is not CSV, TSV, Parquet, JSON Lines or xlsx: {error}") from None
    if "\0" in text[:4096] or not text.strip():
        raise DataError(f"{path} is {'not CSV, TSV, Parquet, JSON Lines or xlsx' if text.strip() else 'empty'}.")
    if text.lstrip()[0] == "{" or "".join(text[:200].split()).startswith("[{"):
        return _json(text, path)
    return [_delimited(text, path, dialect.delimiter)]


def _read_bytes(path: Path) -> bytes:
    try:
        raw = path.read_bytes()
        return gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _delimited(text: str, path: Path, delimiter: str | None) -> Grid:
    first, _, rest = text.partition("\n")
    if len(first) == 5 and first.lower().startswith("sep="):  # Excel's hint
        delimiter, text = delimiter or first[4], "\n" + rest
    delimiter = delimiter or max(_DELIMITERS, key=lambda each: _evenness(text[:200_000], each))
    return Grid(_csv_rows(text, delimiter, path), delimiter)


def _reader(text: str, delimiter: str) -> Any:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _evenness(sample: str, delimiter: str) -> tuple[int, bool, int]:
    """How many rows the delimiter cuts into one same number of cells. On a tie, commas are likelier to be decimal."""
    widths = Counter(len(row) for row in itertools.islice(_reader(sample, delimiter), _SAMPLE_ROWS) if len(row) > 1)
    width, rows = widths.most_common(1)[0] if widths else (0, 0)
    return rows, delimiter != "," and rows > 0, width


def _csv_rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader, line = _reader(text + "\n\0", delimiter), 1
    for cells in reader:
        if cells == ["\0"]:  # the mark that was added: reached only if every quote is closed
            return
        if cells and cells[-1].endswith("\n\0"):
            raise DataError(f"{path}:{line}: a quote opened in this row is never closed.")
        yield line, cells
        line = reader.line_num + 1


def _sheets(raw: bytes, path: Path, wanted: str | None) -> list[Grid]:
    import fastexcel

    def rows(name: str) -> Iterator[Row]:
        cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars().fill_null("")
        yield from enumerate(map(list, cells.iter_rows()), start=1)

    try:
        book = fastexcel.read_excel(raw)
    except fastexcel.FastExcelError as error:
        raise DataError(f"{path} is not a workbook that can be read: {first_lines(error)}") from error
    if wanted is not None and wanted not in book.sheet_names:
        raise bad_setting(("data", "sheet"), f"{path} has no sheet {wanted!r}. {suggest(wanted, book.sheet_names)}")
    return [Grid(rows(name), sheet=name) for name in book.sheet_names if wanted in (None, name)]


def _parquet(raw: bytes, path: Path) -> Records:
    try:
        frame = pl.read_parquet(io.BytesIO(raw))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(f"{path} is not a whole Parquet file: {first_lines(error)}") from error
    return Records(pl.DataFrame([_as_text(column) for column in frame.iter_columns()]), None)


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Duration:
        column = column.dt.total_seconds()
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        return pl.Series(column.name, [None if value is None else str(value) for value in column.to_list()], pl.String)
    return column.cast(pl.String)


def _json(text: str, path: Path) -> Records:
    is_array = text.lstrip()[0] == "["
    pieces = [(1, text)] if is_array else [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    records: list[dict[str, Any]] = []
    for line, piece in pieces:
        try:
            parsed = json.loads(piece, parse_float=str, parse_int=str, parse_constant=str)
        except json.JSONDecodeError as error:
            raise DataError(f"{path}:{line + error.lineno - 1}: not valid JSON: {error.msg}.") from error
        records += parsed if is_array else [parsed]
        if not all(isinstance(record, dict) for record in (parsed if is_array else [parsed])):
            raise DataError(f"{path}:{line}: each row must be a JSON object.")
    names = dict.fromkeys(name for record in records for name in record)
    columns = {name: [_json_cell(record.get(name)) for record in records] for name in names}
    return Records(pl.DataFrame(columns, dict.fromkeys(names, pl.String)), None if is_array else [n for n, _ in pieces])


def _json_cell(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value)
