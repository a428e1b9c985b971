"""Reading a column of text as numbers, dates or categories, and telling which it is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl

from runner.data.sources.table import Kind, dates
from runner.data.sources.table.dialect import Dialect
from runner.data.sources.table.reading import Table
from runner.errors import DataError

# "NA" is Namibia and North America too, and "None" is often an answer, so among categories those two may count.
MISSING = (
    "n/a",
    "nan",
    "null",
    "?",
    "-",
    "--",
    ".",
    "<na>",
    "nat",
    "n.a.",
    "\\n",
    "#n/a",
    "#div/0!",
    "#value!",
    "#ref!",
)
_MISSING_NUMBERS = (*MISSING, "na", "none", "nil", "missing", "\u2013", "\u2014")
_NUMBER = r"^[-+]?((([1-9]\d{{0,2}})({mark}\d{{2,3}})*{mark}\d{{3}}|\d+)({point}\d*)?|{point}\d+)([eE][-+]?\d+)?$"
_FEW_WORDS = 5


@dataclass(frozen=True)
class _Readings:
    """A column read in each of the two ways that its cells may be meant; null where a way gives no value."""

    present: pl.Series
    first: pl.Series
    second: pl.Series

    @property
    def unreadable(self) -> pl.Series:
        return self.present & self.first.is_null() & self.second.is_null()

    @property
    def votes(self) -> int:
        """Positive if more cells can be read only in the first way, negative if more only in the second."""
        return self.second.null_count() - self.first.null_count()

    @property
    def ambiguous(self) -> pl.Series:
        return (self.first != self.second).fill_null(False)


class Columns:
    """The typed columns of one file. `usual` is how the training file was written, for where this one can't tell."""

    def __init__(self, table: Table, usual: Dialect | None = None) -> None:
        self.table = table
        self.usual = usual or Dialect()
        self.decimal: Any = table.dialect.decimal  # both as found, once a column has shown it
        self.day_first = table.dialect.day_first
        self._as_numbers = cache(lambda name: _number_readings(table.cells[name]))
        self._as_dates = cache(lambda name: _date_readings(table.cells[name]))

    def infer(self, name: str) -> Kind:
        """A column that is mostly numbers or dates is that, so that `read` reports its stray words."""
        cells = self.table.cells[name]
        if cells.str.contains(r"^0\d+$").sum() > 0.05 * cells.count():  # codes, such as 007
            return "category"
        kinds: dict[Kind, Callable[[str], _Readings]] = {"number": self._as_numbers, "date": self._as_dates}
        for kind, read in kinds.items():
            readings = read(name)
            words, present = cells.filter(readings.unreadable), readings.present.sum()
            if len(words) < present / 2 and (words.n_unique() <= _FEW_WORDS or len(words) <= present / 10):
                return kind
        return "category"

    def words(self, name: str) -> pl.Series:
        """The cells that are neither numbers nor missing."""
        return self.table.cells[name].filter(self._as_numbers(name).unreadable)

    def read(self, name: str, kind: Kind) -> pl.Series:
        if kind == "category":
            return categories(self.table.cells[name])
        readings = self._as_numbers(name) if kind == "number" else self._as_dates(name)
        is_first = self._has_point(name) if kind == "number" else self._has_day_first(name)
        values = readings.first if is_first else readings.second
        if (wrong := readings.present & values.is_null()).any():
            row = wrong.arg_true()[0]
            cause = (
                f"is not a {kind}" if readings.unreadable[row] else f"is not written like the column's other {kind}s"
            )
            fix = f"Correct or empty the cell, or set data.columns.{name}=category"
            raise DataError(
                f"{self.table.place(row)}: {self.table.cells[name][row]!r} in the column {name!r} {cause}. {fix}."
            )
        return values

    def _has_point(self, name: str) -> bool:
        dialect = self.table.dialect
        given = None if dialect.decimal is None else dialect.decimal == "."
        # Where commas part the cells, they aren't decimal. Where semicolons do, nothing can be assumed.
        commas = self.table.cells[name].str.contains(",", literal=True).any()
        fallback = True if dialect.delimiter in (None, ",") or (dialect.delimiter != ";" and not commas) else None
        if self.usual.decimal and self.usual.delimiter == dialect.delimiter:
            fallback = self.usual.decimal == "."
        fix = "can be a fraction or have thousands. Set data.decimal=point or data.decimal=comma"
        has_point = self._decide(name, self._as_numbers, given, fallback, fix)
        self.decimal = self.decimal if has_point is None else "." if has_point else ","
        return has_point is not False

    def _has_day_first(self, name: str) -> bool:
        fix = "can have the day or the month first. Set data.day_first=true or data.day_first=false"
        day_first = self._decide(name, self._as_dates, self.table.dialect.day_first, self.usual.day_first, fix)
        self.day_first = self.day_first if day_first is None else day_first
        return day_first is not False

    def _decide(
        self, name: str, read: Callable[[str], _Readings], given: bool | None, fallback: bool | None, fix: str
    ) -> bool | None:
        """The setting decides, then the column itself, then the file's other columns. None if it makes no odds."""
        own = read(name)
        if given is not None or own.votes:
            return own.votes > 0 if given is None else given
        if not own.ambiguous.any():
            return None
        others = (read(other) for other in self.table.cells.columns)
        signs = {each.votes > 0 for each in others if each.votes and not each.unreadable.any()}
        if len(signs) == 1 or (fallback is not None and not signs):
            return signs.pop() if signs else fallback
        row = own.ambiguous.arg_true()[0]
        raise DataError(f"{self.table.place(row)}: {self.table.cells[name][row]!r} in the column {name!r} {fix}.")


def categories(cells: pl.Series) -> pl.Series:
    """Null where missing. A spreadsheet may have turned the category 1 into 1.0."""
    return _blanked(cells, MISSING).str.replace(r"^(-?\d+)\.0+$", "${1}")


def without_na(values: pl.Series) -> pl.Series:
    """Take "NA" for missing, unless it stands among other codes."""
    has_codes = values.filter(values != "NA").str.contains(r"^[A-Z]{2}$").any()
    return values if has_codes else values.replace("NA", None)


def _blanked(cells: pl.Series, words: tuple[str, ...]) -> pl.Series:
    return cells.set(cells.str.to_lowercase().is_in(words).fill_null(False), None)


def _number_readings(cells: pl.Series) -> _Readings:
    cells = _blanked(cells, _MISSING_NUMBERS)
    bare = cells.str.normalize("NFKC").str.replace("\u2212", "-").str.replace_all(r"\s*[$€£¥₹%]\s*", "")
    bare = bare.str.replace(r"^\((.*)\)$", "-${1}").str.replace(r"^(.*\d)-$", "-${1}")  # accountants' negatives

    def read(point: str, thousands: str) -> pl.Series:
        mark = f"[{thousands} '\u2019_]"
        valid = bare.str.contains(_NUMBER.format(mark=mark, point=f"[{point}]")).fill_null(False)
        values = bare.set(~valid, None).str.replace_all(mark, "").str.replace(",", ".", literal=True)
        numbers = values.cast(pl.Float64, strict=False)
        return numbers.set(numbers.is_infinite().fill_null(False), None)

    return _Readings(cells.is_not_null(), read(".", ","), read(",", "."))


def _date_readings(cells: pl.Series) -> _Readings:
    cells = _blanked(cells, _MISSING_NUMBERS)
    candidates = cells.filter(cells.str.contains(r"\d[-/., ]|[-/., ]\d").fill_null(False)).unique()
    found = {text: dates.readings_of(text) for text in candidates}
    pairs = [found.get(text, (None, None)) for text in cells]
    first, second = (pl.Series([pair[way] for pair in pairs], dtype=pl.Float64) for way in (0, 1))
    return _Readings(cells.is_not_null(), first, second)
