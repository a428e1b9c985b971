"""Deciding between the two ways to read a column: a decimal point or comma, and the day or the month first."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from runner.errors import DataError
from runner.tables.cells.dates import DAY_AND_MONTH, read_dates
from runner.tables.cells.numbers import is_plain, read_numbers
from runner.tables.cells.text import sample
from runner.tables.options import ReadOptions, quote
from runner.tables.raw_table import MIXED, RawTable

Parsed = Literal["number", "date"]

_ANY_CENTURY = 1950  # it makes no difference to which way can be read
_DOTTED = r"^\D*\d\d?\."
_FIXES = {
    "number": "can have a decimal mark or a thousands separator. Set data.decimal=point or data.decimal=comma",
    "date": "can have the day or the month first. Set data.day_first=true or data.day_first=false",
}


def text_cells(cells: pl.Series) -> pl.Series | None:
    """Return the cells that are text, with null for a workbook's numbers among them; or None for a typed column."""
    if cells.dtype == MIXED:
        return cells.struct.unnest().to_series().alias(cells.name)
    return cells if cells.dtype == pl.String else None


@dataclass
class Notation:
    """The way in which each column of one file is written. True is the first way: a point, or the day first.

    A decision holds for all of the file's blocks.
    """

    options: ReadOptions
    all_blocks: Callable[[], Iterable[RawTable]] | None = None  # reads the file anew, if it comes in several
    decided: dict[tuple[Parsed, str], bool] = field(default_factory=dict)
    dotted_day_first: bool = True  # false once a column has shown dates such as 03.25.2024
    _ways: dict[Parsed, set[bool]] = field(default_factory=dict)  # those that the file's columns show

    def found(self, kind: Parsed) -> bool | None:
        """Return the way that was last decided for a column of this kind."""
        return next((way for (each, _), way in reversed(self.decided.items()) if each == kind), None)

    def read(self, text: pl.Series, kind: Parsed, way: bool, first_year: int = _ANY_CENTURY) -> pl.Series:
        """Return cells as floats: NaN where missing, and null where they can't be read in this way."""
        rules = self.options.rules
        return read_numbers(text, way, rules) if kind == "number" else read_dates(text, way, first_year, rules)

    def words(self, text: pl.Series, kind: Parsed) -> pl.Series:
        """Return the cells that can be read in neither way."""
        text = text.filter(self.read(text, kind, True).is_null()) if len(text) else text
        if not _can_differ(text, kind).any():
            return text
        return text.filter(self.read(text, kind, False).is_null())

    def decide(self, table: RawTable, text: pl.Series, kind: Parsed) -> bool:
        """Return a column's way. The setting decides, then the column itself, then the file's other columns."""
        if (kind, text.name) not in self.decided:
            way = self._given(kind)
            if way is None:
                way = self._from_cells(table, text, kind)
            if way is None:  # it makes no difference
                return True
            self.decided[kind, text.name] = way
            if kind == "date" and not way and sample(text).str.contains(_DOTTED).any():
                self.dotted_day_first = False
        return self.decided[kind, text.name]

    def _given(self, kind: Parsed) -> bool | None:
        dialect = self.options.dialect
        if kind == "date":
            return dialect.day_first
        return None if dialect.decimal is None else dialect.decimal == "."

    def _from_cells(self, table: RawTable, text: pl.Series, kind: Parsed) -> bool | None:
        few = sample(text)
        if kind == "number" and is_plain(few) and few.str.contains(r"\.([0-9]{0,2}|[0-9]{4,})$").any():
            return True  # the usual case, in which trying commas would only cost time
        if votes := self._votes(few, kind):
            return votes > 0
        if kind == "number" and not _can_differ(text.str.join(), kind).any():  # one long search is quicker than many
            return None
        is_unsure = _can_differ(text, kind)
        if not is_unsure.any():
            return None
        unsure = text.filter(is_unsure)
        if votes := self._votes(unsure, kind):
            return votes > 0
        differs = (self.read(unsure, kind, True) != self.read(unsure, kind, False)).fill_null(False)
        if not differs.any():
            return None
        if votes := self._votes_of_other_blocks(text.name, kind):
            return votes > 0
        if kind == "date" and unsure.filter(differs).str.contains(_DOTTED).all():
            return self.options.conventions.dotted_day_first  # hardly anyone writes those with the month first
        if kind not in self._ways:
            self._ways[kind] = self._ways_of_other_columns(table, kind)
        ways = self._ways[kind]
        way = min(ways) if len(ways) == 1 else None if ways else self._usual(table, text, kind)
        if way is None:
            row = is_unsure.arg_true()[differs.arg_true()[0]]
            cell = f"{quote(text[row].strip())} in the column {quote(text.name)}"
            raise DataError(f"{table.place(row)}: {cell} {_FIXES[kind]}.")
        return way

    def _votes(self, text: pl.Series, kind: Parsed) -> int:
        """Return how many more cells can be read only in the first way than only in the second."""
        cells = text.filter(_can_differ(text, kind))
        if not len(cells):
            return 0
        return self.read(cells, kind, False).null_count() - self.read(cells, kind, True).null_count()

    def _votes_of_other_blocks(self, name: str, kind: Parsed) -> int:
        for block in self.all_blocks() if self.all_blocks else ():
            text = text_cells(block.cells[name]) if name in block.cells.columns else None
            if text is not None and (votes := self._votes(text, kind)):
                return votes
        return 0

    def _ways_of_other_columns(self, table: RawTable, kind: Parsed) -> set[bool]:
        texts = (text for text in map(text_cells, table.cells) if text is not None)
        if kind == "date" and self.options.rules.more_notations:  # dates with points say nothing about the others
            texts = (text.filter(~text.str.contains(_DOTTED)) for text in texts)
        clean = (text for text in texts if not len(self.words(sample(text), kind)))
        votes = (self._votes(sample(text), kind) or self._votes(text, kind) for text in clean)
        return {each > 0 for each in votes if each}

    def _usual(self, table: RawTable, text: pl.Series, kind: Parsed) -> bool | None:
        """Return the way of the run's training file, or what the delimiter implies."""
        trained, delimiter = self.options.trained, table.dialect.delimiter
        if kind == "date":
            return trained.day_first
        if trained.decimal and trained.delimiter == delimiter:
            return trained.decimal == "."
        # Where commas separate the cells, they aren't decimal. Where semicolons do, nothing can be assumed.
        has_commas = text.str.contains(",", literal=True).any()
        return True if delimiter in (None, ",") or (delimiter != ";" and not has_commas) else None


def _can_differ(text: pl.Series, kind: Parsed) -> pl.Series:
    return text.str.contains("[.,\uff0e\uff0c]" if kind == "number" else DAY_AND_MONTH).fill_null(False)
