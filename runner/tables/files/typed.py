"""Tables whose format names and types the columns: data frames, Parquet files and folders of them."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import polars as pl

from runner.errors import DataError, first_lines
from runner.tables.files.text import open_unpacked
from runner.tables.options import ReadOptions
from runner.tables.raw_table import RawTable, as_text, natural_order, row_numbers, usable_name

PARQUET_MARK = b"PAR1"

_BLOCK_CELLS = 2_000_000
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def from_frame(
    cells: pl.DataFrame, lines: pl.Series, path: Path, options: ReadOptions, unit: Literal["line", "row"] = "row"
) -> RawTable:
    """Return a frame as a table, without the rows that `skip_rows` names."""
    options.require_within("columns", cells.width, f"{path} has {cells.width:,} columns")
    if not cells.width:
        lines = lines.clear()
    cells = cells.clone()
    given = cells.columns = list(map(usable_name, cells.columns))
    cells = pl.DataFrame([_plain(column, options) for column in cells])  # which also names a nameless column
    unnamed = frozenset(cells.columns) - set(given)
    table = RawTable(path, cells, lines, replace(options.dialect, header=True), unit, unnamed)
    return table.where(~lines.is_in(options.dialect.skip_rows)) if options.dialect.skip_rows else table


def _plain(column: pl.Series, options: ReadOptions) -> pl.Series:
    if not options.rules.typed_cells:
        return as_text(column.dt.total_seconds() if column.dtype == pl.Duration else column)
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum, pl.Null) else column


def parquet_parts(folder: Path) -> list[Path]:
    """Return the Parquet files in a folder and below it. Names that start with `.` or `_` hold no data."""
    files = (file for file in folder.rglob("*") if file.suffix.lower() in (".parquet", ".parq", ".pq"))
    parts = [file for file in files if not any(name[0] in "._" for name in file.relative_to(folder).parts)]
    return sorted(filter(Path.is_file, parts), key=lambda file: natural_order(str(file.relative_to(folder))))


def read_parquet(path: Path, options: ReadOptions, *, is_whole: bool) -> Iterator[RawTable]:
    """Yield the rows of a Parquet file, or of a folder of parts, a block at a time.

    With `is_whole`, the table is to be held in memory, so its size is checked before any of it is read.
    """
    files = parquet_parts(path) if path.is_dir() else [path]
    if not files:
        raise DataError(f"{path} is a folder, and holds no .parquet files.")
    parts = {file: _scan(file, path) for file in files}
    schema = _common_schema(parts, path)
    total, done = sum(rows for _, rows in parts.values()), 0
    if is_whole:
        options.require_within("cells", total * len(schema), f"{path} has {total * len(schema):,} cells")
    size = max(1, total if is_whole else _BLOCK_CELLS // max(1, len(schema)))
    for file, (part, rows) in parts.items():
        for start in range(0, rows, size):
            try:
                cells = pl.concat([schema.to_frame(), part.slice(start, size).collect()], how="diagonal_relaxed")
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
                raise _damaged(file, error) from error
            yield from_frame(cells, row_numbers(done + 1, cells.height), path, options)
            done += cells.height
            if total * len(schema) > _BLOCK_CELLS:
                options.progress(f"Reading {path.name}: {done / total:.0%}")


def _scan(file: Path, root: Path) -> tuple[pl.LazyFrame, int]:
    """Return a part, with the columns that its folders' names give, as in `year=2024`; and its number of rows."""
    with open_unpacked(file) as (content, packed):
        source = file if content is packed else io.BytesIO(content.read())
    try:
        part = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        names, rows = part.collect_schema().names(), part.select(pl.len()).collect().item()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise _damaged(file, error) from error
    for folder in file.relative_to(root).parts[:-1]:
        name, is_pair, value = map(unquote, folder.partition("="))
        if is_pair and name not in names:
            part = part.with_columns(pl.lit(None if value == _NO_PARTITION else value, pl.String).alias(name))
    return part, rows


def _common_schema(parts: dict[Path, tuple[pl.LazyFrame, int]], path: Path) -> pl.Schema:
    schemas = {file: part.collect_schema() for file, (part, _) in parts.items()}
    first, *others = schemas
    for file in others:
        if differing := set(schemas[first]) ^ set(schemas[file]):
            raise DataError(
                f"{first} and {file} are not parts of one table: only one has the column {min(differing)!r}."
            )
    try:
        return pl.concat([schema.to_frame() for schema in schemas.values()], how="diagonal_relaxed").schema
    except pl.exceptions.PolarsError as error:
        raise DataError(f"The parts in {path} give a column different types: {first_lines(error)}") from error


def _damaged(file: Path, error: BaseException) -> DataError:
    return DataError(f"{file} is not an intact Parquet file: {first_lines(error)}")
