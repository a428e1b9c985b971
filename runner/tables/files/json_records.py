"""JSON Lines, and a JSON array of objects."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

from runner.errors import DataError
from runner.tables.files.typed import from_frame
from runner.tables.options import ReadOptions
from runner.tables.raw_table import RawTable, as_mixed, row_numbers

NO_DATA = r"^\s*((```|#|//).*)?$"  # a blank line, a comment, or the fence of code that was pasted

_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


class _Number(str):
    """A JSON number, as it is written."""


def read_json_lines(blocks: Iterable[bytes], path: Path, options: ReadOptions) -> Iterator[RawTable]:
    """Yield the objects of each block of lines as rows."""
    first_line, names = 1, dict[str, None]()
    for block in blocks:
        texts = pl.Series([block.decode()]).str.split("\n").explode().head(-1)
        lines = row_numbers(first_line, len(texts))
        first_line += len(texts)
        is_data = ~texts.str.contains(NO_DATA) & ~lines.is_in(options.dialect.skip_rows or [])
        if is_data.any():
            cells = _parse_lines(texts.filter(is_data), lines.filter(is_data), path, options)
            cells = cells.with_columns(pl.lit(None).alias(name) for name in names if name not in cells.columns)
            names |= dict.fromkeys(cells.columns)  # a key may be absent from a whole block
            yield from_frame(cells, lines.filter(is_data), path, options, "line")


def _parse_lines(texts: pl.Series, lines: pl.Series, path: Path, options: ReadOptions) -> pl.DataFrame:
    if options.rules.typed_cells:
        content = texts.str.join("\n").item().encode()
        with suppress(*_POLARS_ERRORS):
            schema = pl.scan_ndjson(content, infer_schema_length=None).collect_schema()
            _require_size(len(schema), len(lines), path, options)
            cells = pl.read_ndjson(content, schema=schema)
            if cells.height == len(lines) and not _has_numbers_among_text(cells, content):
                return cells
    records = [_object(_parse(text, line, path), line, path) for line, text in zip(lines, texts, strict=True)]
    return _as_columns(records, path, options)


def _has_numbers_among_text(cells: pl.DataFrame, content: bytes) -> bool:
    """Whether Polars has turned numbers into text, as it does in a column that has both."""
    texts = (column for column in cells if column.dtype == pl.String)
    doubtful = {column.name: pl.Float64 for column in texts if column.cast(pl.Float64, strict=False).count()}
    return bool(doubtful) and any(each.count() for each in pl.read_ndjson(content, schema=doubtful, ignore_errors=True))


def read_json_array(content: bytes, path: Path, options: ReadOptions) -> RawTable:
    """Return the objects of a JSON array as rows."""
    parsed = _parse(content.decode(), 1, path)
    records = [_object(each, 1, path) for each in (parsed if isinstance(parsed, list) else [parsed])]
    cells = _as_columns(records, path, options)
    return from_frame(cells, row_numbers(1, cells.height), path, options)


def _require_size(columns: int, rows: int, path: Path, options: ReadOptions) -> None:
    """Refuse objects with so many different keys that a small file would make a huge table."""
    options.require_within("columns", columns, f"{path} has {columns:,} different keys")
    options.require_within("cells", columns * rows, f"{path} has too many cells")


def _parse(text: str, line: int, path: Path) -> object:
    """Parse with Python, which unlike Polars tells the line of a mistake, and takes NaN and values of mixed types."""
    try:
        return json.loads(text, parse_float=_Number, parse_int=_Number, parse_constant=_Number)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}:{line + error.lineno - 1}: not valid JSON: {error.msg}.") from error
    except RecursionError:
        raise DataError(f"{path}:{line}: the JSON is nested too deeply.") from None


def _object(parsed: object, line: int, path: Path) -> dict[str, object]:
    if not isinstance(parsed, dict):
        raise DataError(f"{path}:{line}: each row must be a JSON object.")
    return parsed


def _as_columns(records: list[dict[str, object]], path: Path, options: ReadOptions) -> pl.DataFrame:
    names = dict.fromkeys(name for record in records for name in record)
    _require_size(len(names), len(records), path, options)
    try:
        return pl.DataFrame({name: _column([record.get(name) for record in records], options) for name in names})
    except UnicodeError:
        raise DataError(f"{path}: not valid JSON: a \\u escape stands for half a character.") from None


def _column(values: list[object], options: ReadOptions) -> pl.Series:
    text = pl.Series([each if isinstance(each, str | None) else json.dumps(each) for each in values], dtype=pl.String)
    is_number = pl.Series([isinstance(each, _Number) for each in values])
    if not options.rules.typed_cells or not is_number.any():
        return text
    if is_number.sum() < text.count():
        return as_mixed(text.set(is_number, None), text.set(~is_number, None).cast(pl.Float64))
    whole = text.cast(pl.Int64, strict=False)
    return whole if whole.count() == text.count() else text.cast(pl.Float64)
