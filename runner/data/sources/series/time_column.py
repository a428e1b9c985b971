"""The time column: reading it, and writing times for the user."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.errors import DataError
from runner.tables.cells.dates import DAY, read_dates
from runner.tables.cells.notation import text_cells
from runner.tables.cells.text import by_distinct, without_marks
from runner.tables.columns import Columns
from runner.tables.options import quote
from runner.tables.raw_table import as_text, column_key
from runner.tables.settings import Rules

_YEAR = r"((?:1[6-9]|2[01])\d\d)"
# Names of months and quarters, and how a table's reader would have their first day.
_PERIODS = {
    rf"^{_YEAR}[-/.m]?(0[1-9]|1[0-2])$": "${1}-${2}-01",
    rf"^{_YEAR}[-/m](\d)$": "${1}-${2}-01",
    rf"^(\d\d?)[-/.]{_YEAR}$": "${2}-${1}-01",
    r"^([a-z]{3,9})\.?[-/, ]+(\d{4}|\d\d)$": "1 ${1} ${2}",
    rf"^{_YEAR}[-/ ]([a-z]{{3,9}})$": "1 ${2} ${1}",
    **{rf"^{_YEAR}[-/ ]?q{quarter}$": f"${{1}}-{3 * quarter - 2}-01" for quarter in range(1, 5)},
    **{rf"^q{quarter}[-/ ]?{_YEAR}$": f"${{1}}-{3 * quarter - 2}-01" for quarter in range(1, 5)},
}
_FIRST_OF_MONTH = (rf"^0?1[-/](\d\d?)[-/]{_YEAR}$", rf"^(\d\d?)[-/]0?1[-/]{_YEAR}$")


@dataclass(frozen=True)
class TimeColumn:
    """The column that says when each row is."""

    name: str
    kind: Literal["date", "number"]  # a number counts steps, or is a year

    @classmethod
    def infer(cls, columns: Columns, name: str, declared: str | None) -> "TimeColumn":
        """Take the column for dates, unless it holds numbers other than 202403, 20240309 or seconds since 1970."""
        if declared:
            return cls(name, "number" if declared == "number" else "date")
        columns = _with_periods_as_days(columns, name)
        if columns.infer(name) != "number":
            return cls(name, "date")
        numbers = columns.read(name, "number").drop_nulls()
        is_date = numbers.is_between(16_000_101, 22_000_000).all() or numbers.is_between(1e8, 1e10).all()
        return cls(name, "date" if is_date else "number")

    def read(self, columns: Columns, series: Indices) -> Array:
        """Return each row's time, as seconds since 1970 or as the number that it is.

        A calendar follows the local clock, so times count as written, unless that would mix up a series' order.
        """
        name = columns.table.find(self.name) or self.name
        columns = _with_periods_as_days(columns, name) if self.kind == "date" else columns
        options = replace(columns.options, rules=replace(columns.options.rules, reads_zones=False))
        times = replace(columns, options=options).read(name, self.kind)
        if times.has_nulls():
            place = columns.table.place(times.is_null().arg_true()[0])
            raise DataError(f"{place}: the column {quote(name)} is empty, but every row needs a time.")
        if self.kind == "number" or not columns.options.rules.reads_zones:
            return times.to_numpy()
        offsets = columns.utc_offsets(columns.table.cells[name], times).to_numpy()
        if not _changes_zones(times.to_numpy() - offsets, offsets, series):
            return times.to_numpy()
        if not columns.options.is_training_file and column_key(name) not in columns.clocks:
            cause = f"{columns.table.path}: the times in {quote(name)} change between offsets from UTC"
            raise DataError(f"{cause}, unlike in training. Write them in the zone of the training file.")
        return columns.read(name, "date").to_numpy()

    def parse(self, text: str) -> float | None:
        """Return a time that a setting gives, or None if it is none or could be read in two ways."""
        cell = pl.Series([text.strip()])
        if self.kind == "number":
            return cell.cast(pl.Float64, strict=False).fill_nan(None).item()  # type: ignore[no-any-return]
        cell = _first_days(cell.str.replace(r"^\d{4}$", "${0}-01"))
        ways = {read_dates(cell, day_first, 1950, Rules()).fill_nan(None).item() for day_first in (True, False)}
        return ways.pop() if len(ways := ways - {None}) == 1 else None

    def typed(self, times: Array) -> pl.Series:
        """Return times as dates, as dates with a time of day, or as numbers."""
        if self.kind == "number":
            return pl.Series(self.name, times.round(9) if (times % 1).any() else times.astype(np.int64))
        moments = pl.from_epoch(pl.Series(self.name, times.round().astype(np.int64)), "s")
        return moments if (times % DAY).any() else moments.dt.date()

    def written(self, times: Array, with_clock: bool = False) -> pl.Series:
        """Return times as text. Dates at midnight have a time of day only under `with_clock`."""
        typed = self.typed(times)
        has_clock = self.kind == "date" and (with_clock or typed.dtype == pl.Datetime)
        return typed.cast(pl.Datetime).dt.to_string("%Y-%m-%d %H:%M:%S") if has_clock else typed.cast(pl.String)

    def show(self, time: float) -> str:
        """Return one time for a message."""
        return str(self.written(np.array([time], float))[0])


def _changes_zones(instants: Array, offsets: Array, series: Indices) -> bool:
    """Whether a series' offset from UTC changes by more, or more often, than summer time explains."""
    rows = np.flatnonzero(~np.isnan(offsets))
    rows = rows[np.lexsort((instants[rows], series[rows]))]
    steps = np.diff(offsets[rows]) * (np.diff(series[rows]) == 0)
    changes = rows[1:][steps != 0]
    is_soon = (np.diff(instants[changes]) < 20 * DAY) & (np.diff(series[changes]) == 0)
    return bool((np.abs(steps) > 3600).any() or is_soon.any())


def _first_days(text: pl.Series) -> pl.Series:
    """Return the first day of each month, quarter or ISO week, and other cells as they are."""
    lower = text.str.strip_chars().str.to_lowercase()
    days = lower
    for pattern, day in _PERIODS.items():
        days = days.str.replace(pattern, day)
    mondays = (lower.str.replace(rf"^{_YEAR}[-/ ]?w(\d\d?)$", "${1}w${2}") + "-1").str.to_date("%Gw%V-%u", strict=False)
    return mondays.cast(pl.String).fill_null(days.zip_with(days != lower, text))


def _as_months(text: pl.Series) -> pl.Series:
    """Return 01/03/2024 as 03/2024 if over a year of dates all begin with 1, and likewise if 1 is in the middle."""
    for pattern in _FIRST_OF_MONTH:
        if text.head(100).str.contains(pattern).all() and text.str.contains(pattern).all() and text.n_unique() > 12:
            return text.str.replace(pattern, "${1}/${2}")
    return text


def _with_periods_as_days(columns: Columns, name: str) -> Columns:
    """Return the columns with days in place of names such as 2024-Q1, if most of this one's cells are such names."""
    cells = without_marks(columns.table.cells[name], columns.options.marks_of(name))
    if text_cells(cells) is None and not cells.dtype.is_numeric():
        return columns
    text = as_text(cells).str.strip_chars().str.strip_suffix(".0")
    text = _as_months(text) if columns.options.dialect.day_first is None else text
    if (_first_days(first := text.head(100)) != first).sum() <= 0.9 * first.count():
        return columns
    return columns.on(replace(columns.table, cells=columns.table.cells.with_columns(by_distinct(text, _first_days))))
