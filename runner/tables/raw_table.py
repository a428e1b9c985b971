"""A file's cells under their column names, before any is given a meaning."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import polars as pl

from runner.tables.settings import Dialect

# A column of a workbook or of JSON that has both numbers and text. Each cell fills one of the two fields.
MIXED = pl.Struct({"text cell": pl.String, "number cell": pl.Float64})

_LISTED_COLUMNS, _LISTED_CHARACTERS = 100, 60


@dataclass(frozen=True)
class RawTable:
    """A table, or a block of its rows."""

    path: Path
    cells: pl.DataFrame  # text as it stands in a text file, and the file's own types otherwise
    lines: pl.Series  # where each row starts, counted from 1
    dialect: Dialect  # with the header, the delimiter and the sheet as found
    unit: Literal["line", "row"] = "line"
    unnamed: frozenset[str] = frozenset()  # the columns whose header cell is empty
    skipped_rows: tuple[str, ...] = ()  # digests of the rows that `skip_rows` skipped
    is_last: bool = True

    def __len__(self) -> int:
        return self.cells.height

    def place(self, row: int) -> str:
        """Return the file and the line of a row, for a message."""
        return f"{self.path}:{self.lines[row]}" if self.unit == "line" else f"{self.path}, row {self.lines[row]}"

    def find(self, name: str) -> str | None:
        """Return the column of that name, in whatever letter case and spacing."""
        return name if name in self._names else self._names_by_key.get(column_key(name))

    def listed_columns(self) -> str:
        """Return the columns' names for a message, cut short."""
        names = ", ".join(name[:_LISTED_CHARACTERS] for name in self.cells.columns[:_LISTED_COLUMNS])
        return f"{names}, ..." if self.cells.width > _LISTED_COLUMNS else names

    def where(self, kept: pl.Series) -> "RawTable":
        """Return the rows at which `kept` is true."""
        return self if kept.all() else replace(self, cells=self.cells.filter(kept), lines=self.lines.filter(kept))

    @cached_property
    def _names(self) -> set[str]:
        return set(self.cells.columns)

    @cached_property
    def _names_by_key(self) -> dict[str, str]:
        return {column_key(name): name for name in reversed(self.cells.columns)}


def column_key(name: str) -> str:
    """Return what is left of a name without letter case, spaces, `_` and `-`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def natural_order(name: str) -> tuple[str, str]:
    """Return a key that sorts `x2` before `x10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), column_key(name)), name


def row_numbers(first: int, count: int) -> pl.Series:
    """Return `count` successive line numbers."""
    return pl.int_range(first, first + count, dtype=pl.Int64, eager=True)


def as_text(cells: pl.Series) -> pl.Series:
    """Return cells of any type as text, for use as a category or in a message."""
    if cells.dtype == MIXED:
        text, numbers = cells.struct.unnest()
        return text.fill_null(numbers.cast(pl.String).str.strip_suffix(".0")).alias(cells.name)
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_seconds(fractional=True)
    if is_compound(cells):
        return pl.Series(cells.name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String)
    return cells.cast(pl.String)


def as_mixed(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Return a column of the type `MIXED`. In each row, at most one of the two is filled."""
    return pl.DataFrame([text.alias("a"), numbers.alias("b")], schema=MIXED.to_schema()).to_struct(text.name)


def concat_cells(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Return blocks one under the other. In JSON, a column's type may differ from one block to the next."""
    if all(frame.schema == frames[0].schema for frame in frames):
        return pl.concat(frames)
    columns = []
    for name in dict.fromkeys(name for frame in frames for name in frame.columns):
        parts = [each[name] if name in each else pl.Series(name, [None] * each.height) for each in frames]
        filled = [part for part in parts if part.count()] or parts[:1]
        if all(part.dtype.is_numeric() for part in filled):
            parts = [part.cast(pl.Float64) for part in parts]
        elif any(part.dtype.is_numeric() or part.dtype == MIXED for part in filled):
            parts = list(map(_to_mixed, parts))
        elif all(part.dtype == filled[0].dtype for part in filled):
            parts = [part if part.count() else filled[0].clear(len(part)) for part in parts]
        else:
            parts = list(map(as_text, parts))
        columns.append(pl.concat(parts))
    return pl.DataFrame(columns)


def _to_mixed(cells: pl.Series) -> pl.Series:
    if cells.dtype == MIXED:
        return cells
    empty = pl.Series(cells.name, [None] * len(cells), pl.String)
    return as_mixed(empty, cells) if cells.dtype.is_numeric() else as_mixed(as_text(cells), empty.cast(pl.Float64))


def usable_name(name: str) -> str:
    """Return a column's name, changed if Polars would take it for a pattern. It is still found by the old one."""
    return f"{name}_" if name.startswith("^") and name.endswith("$") else name


def is_compound(cells: pl.Series) -> bool:
    """Whether each cell holds a list, a record or bytes."""
    return cells.dtype != MIXED and (cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object))
