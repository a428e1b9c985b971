"""The time column: reading it, and writing times for the user."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.sources.series.settings import Step
from runner.data.sources.series.times.calendars import HOUR, WEEK
from runner.data.sources.series.times.numbered import ISO_WEEK, NumberForm
from runner.data.sources.series.times.parts import find_parts, joined
from runner.data.sources.series.times.spellings import as_a_column, first_days, iso_weeks
from runner.data.sources.series.times.zones import has_changes, instants_of, offsets_at, zone_behind
from runner.errors import DataError, bad_setting
from runner.tables.cells.dates import DAY, read_dates
from runner.tables.cells.notation import text_cells
from runner.tables.cells.text import by_distinct, without_marks
from runner.tables.cells.zones import written_offset
from runner.tables.columns import Columns
from runner.tables.options import quote
from runner.tables.raw_table import as_text
from runner.tables.settings import Rules

_END_OF_DAY = r"([T ])24:00((?::00(?:[.,]0+)?)?(?:$|[^:\d]))"


class Times(NamedTuple):
    """Each row's time."""

    clock: Array  # seconds since 1970 on the local clock, or plain numbers
    zone: str | None = None  # that of the clock, if it is known
    instants: Array | None = None  # in UTC, with NaN for a time that the zone's clock never showed
    has_offsets: bool = False  # whether the file names them


@dataclass(frozen=True)
class TimeColumn:
    """The column that says when each row is."""

    name: str
    kind: Literal["date", "number"]  # a number counts steps, or is a year
    parts: dict[str, str] = field(default_factory=dict)  # the file's columns, if it is spread over several
    form: NumberForm | None = None  # of dates that the file gives as numbers
    zone: str | None = None
    are_weeks: bool = False  # whether the settings say that 2024-09 is a week

    @classmethod
    def infer(
        cls, columns: Columns, names: Sequence[str], declared: str | None, step: Step | None, zone: str | None
    ) -> "TimeColumn":
        """Take the column for dates, unless it holds numbers that don't look like any. The others are settings."""
        are_weeks, is_date = step == Step("second", WEEK), declared == "date" or bool(step and step.unit != "number")
        if len(names) > 1:
            name = "time" if columns.table.find("time") in (None, *names) else "_".join(names)
            time = cls(name, "date", find_parts(columns.table, names))
        elif declared != "number" and (numbers := _numbers(columns, names[0])) is not None:
            form = NumberForm.infer(numbers[~np.isnan(numbers)], names[0], step, is_date)
            time = cls(names[0], "date" if form or declared else "number", form=form)
        else:
            time = cls(names[0], "number" if declared == "number" else "date")
        if step and (step.unit == "number") != (time.kind == "number"):
            fix = (
                "plain numbers, so give the step as one"
                if time.kind == "number"
                else "dates, so name a unit, as in 15m"
            )
            raise bad_setting(("data", "frequency"), f"{quote(time.name)} holds {fix}.")
        if zone and time.kind == "number":
            raise bad_setting(("data", "timezone"), f"{quote(time.name)} holds plain numbers, which have no zone.")
        return replace(time, zone=zone, are_weeks=are_weeks)

    @property
    def columns(self) -> list[str]:
        """The file's columns that hold it."""
        return [*self.parts.values()] or [self.name]

    def read(self, columns: Columns, series: Indices) -> Times:
        """Return each row's time. A calendar follows the local clock, so without a zone times count as written."""
        table = columns.table
        name = self.name if self.parts else table.find(self.name) or self.name
        if self.parts:
            columns = _with_cells(columns, joined(table, self.parts).alias(name))
        if self.kind == "number":
            return Times(_complete(columns.read(name, "number").to_numpy(), columns, name))
        if self.form and (numbers := _numbers(columns, name)) is not None:
            clock = self._from_numbers(_complete(numbers, columns, name), columns, name)
            offsets = np.full(len(clock), 0.0 if self.form.is_instant and self.zone else np.nan)
        else:
            clock, offsets = _read_dates(self._with_periods_as_days(columns, name), name)
        zone = self.zone or self._zone_of(clock, offsets, series, columns, name)
        if not zone:
            return Times(clock)
        first, last = instants_of(clock, zone)
        instants = np.where(first > last, np.nan, np.where(_comes_again(clock, series, first < last), last, first))
        is_named = ~np.isnan(offsets)
        instants = np.where(is_named, clock - offsets, instants)
        return Times(np.where(is_named, instants + offsets_at(instants, zone), clock), zone, instants, is_named.any())

    def parse(self, text: str) -> float | None:
        """Return a setting's time on the local clock, or None if it is none or could be read in two ways."""
        cell = pl.Series([text.strip()])
        number: float | None = cell.cast(pl.Float64, strict=False).fill_nan(None).item()
        if self.kind == "number":
            return number
        if (
            self.form
            and number
            and number > 1e4 * self.form.is_instant
            and np.isfinite(time := self.form.read(np.array([number]))[0])
        ):
            return float(time + (offsets_at(time, self.zone) if self.zone and self.form.is_instant else 0))
        cell = first_days(cell.str.replace(r"^\d{4}$", "${0}-01"))
        ways = {read_dates(cell, day_first, 1950, Rules()).fill_nan(None).item() for day_first in (True, False)}
        return ways.pop() + _fractions(cell)[0] if len(ways := ways - {None}) == 1 else None

    def typed(self, clock: Array) -> pl.Series:
        """Return times as dates, as dates with a time of day, or as numbers."""
        if self.kind == "number":
            return pl.Series(self.name, clock.round(9) if (clock % 1).any() else clock.astype(np.int64))
        moments = pl.from_epoch(pl.Series(self.name, (clock * 1e6).round().astype(np.int64)), "us")
        return moments if (clock % DAY).any() else moments.dt.date()

    def written(self, clock: Array, among: Array | None = None, offsets: Array | None = None) -> pl.Series:
        """Return times as text, as precise as those that they stand `among` need it, and with any offsets from UTC."""
        if self.form:
            is_shifted = self.form.is_instant and self.zone
            instants = (
                clock - offsets if offsets is not None else instants_of(clock, self.zone)[0] if self.zone else clock
            )
            return self.form.written(instants if is_shifted else clock).alias(self.name)
        among = clock if among is None else among
        if self.kind == "number" or not (among % DAY).any():
            return self.typed(clock).cast(pl.String)
        micros = (among * 1e6).round().astype(np.int64)
        fraction = "%.6f" if (micros % 1000).any() else "%.3f" if (micros % 10**6).any() else ""
        text = self.typed(clock).cast(pl.Datetime).dt.to_string(f"%Y-%m-%d %H:%M:%S{fraction}")
        if offsets is None:
            return text
        return text + pl.Series(offsets).replace_strict({each: written_offset(each) for each in np.unique(offsets)})

    def describe(self, clock: Array) -> str | None:
        """Say how the times are read, by one of them, unless that goes without saying."""
        iso = replace(self, form=None).written(clock)[0]
        if self.form:
            return f"The numbers in {quote(self.name)} are times: {self.written(clock)[0]} is {iso}."
        parts = ", ".join(f"the {part} in {quote(name)}" for part, name in self.parts.items())
        return f"The time has {parts}. A forecast has it in one column, {quote(self.name)}." if parts else None

    def _from_numbers(self, numbers: Array, columns: Columns, name: str) -> Array:
        assert self.form
        times = self.form.read(numbers)
        if np.isnan(times).any():
            row = int(np.isnan(times).argmax())
            cell = as_text(columns.table.cells[name])[row]
            if self.form.pattern == ISO_WEEK:
                raise _no_such_week(columns, row, cell, int(numbers[row] // 100))
            raise DataError(
                f"{columns.table.place(row)}: {quote(cell)} in the column {quote(name)} is no time. Correct it."
            )
        return times

    def _with_periods_as_days(self, columns: Columns, name: str) -> Columns:
        """Return the columns with days in place of names such as 2024-Q1, if most of this one's cells are such."""
        cells = without_marks(columns.table.cells[name], columns.options.marks_of(name))
        if text_cells(cells) is None and not cells.dtype.is_numeric():
            return columns
        given = as_text(cells).str.strip_chars().str.replace(r"^(\d+)\.0$", "${1}")
        text = as_a_column(given, columns.options.dialect.day_first is None, self.are_weeks)
        first = given.head(100)
        if (first_days(text.head(100)) != first).sum() <= 0.9 * first.count():
            return columns
        days = by_distinct(text, first_days)
        if len(rows := by_distinct(days, iso_weeks).is_not_null().arg_true()):
            raise _no_such_week(columns, rows[0], given[rows[0]], int(iso_weeks(days[rows[:1]])[0][:4]))
        return _with_cells(columns, days)

    def _zone_of(self, clock: Array, offsets: Array, series: Indices, columns: Columns, name: str) -> str | None:
        """Return the zone that the file's offsets come from. There is none if each series just has its own clock."""
        known, dtype = ~np.isnan(offsets), columns.table.cells[name].dtype
        if known.any() and isinstance(dtype, pl.Datetime) and dtype.time_zone:
            return dtype.time_zone if has_changes(dtype.time_zone) else None
        distinct, counts = np.unique(offsets[known], return_counts=True)
        if len(distinct) < 2:
            return None
        if zone := zone_behind((clock - offsets)[known], offsets[known]):
            cause = f"The offsets in {quote(name)} change as in {zone}"
            columns.options.report.note(f"{cause}, whose clock is followed. data.timezone names another zone.")
            return zone
        if not _changes_zones((clock - offsets)[known], offsets[known], series[known]):
            return None
        if not columns.options.is_training_file:
            cause = f"{columns.table.path}: the times in {quote(name)} change between offsets from UTC"
            raise DataError(f"{cause}, unlike in training. Write them in the zone of the training file.")
        return written_offset(distinct[counts.argmax()])


def _numbers(columns: Columns, name: str) -> Array | None:
    """Return a column of numbers, with NaN where a cell is empty, or None for any other column."""
    first = as_text(columns.table.cells[name].head(100)).drop_nulls()
    if (
        first.str.contains(r"\d[-/: ]\d+[-/: ]|\d-\d|[A-DF-Za-df-z]").sum() > len(first) / 2
    ):  # as mostly, and quicker to find out
        return None
    if first.str.contains(r"^\s*\d\d?\.\d{4}\s*$").all() and first.str.contains(r"^\s*0\d").any():  # as 03.2024
        return None
    is_number = columns.infer(name) == "number" or (len(first) and first.str.contains(r"^\s*\d{1,4}\s*$").all())
    return columns.read(name, "number").to_numpy() if is_number else None


def _read_dates(columns: Columns, name: str) -> tuple[Array, Array]:
    """Return the times as written, and their offsets from UTC or NaN. A table's reader lacks 24:00 and fractions."""
    cells, options = columns.table.cells[name], columns.options
    later = _fractions(cells)
    if cells.dtype == pl.String and (is_end := cells.str.contains(_END_OF_DAY).fill_null(False)).any():
        cells, later = cells.str.replace(_END_OF_DAY, "${1}00:00${2}"), later + DAY * is_end.to_numpy()
    as_written = replace(
        _with_cells(columns, cells), options=replace(options, rules=replace(options.rules, reads_zones=False))
    )
    times = as_written.read(name, "date")
    clock = _complete(times.to_numpy(), columns, name) + later
    return clock, columns.utc_offsets(cells, times).to_numpy() if options.rules.reads_zones else clock * np.nan


def _fractions(cells: pl.Series) -> Array:
    if cells.dtype == pl.Datetime:
        return np.asarray(cells.dt.microsecond().fill_null(0) / 1e6)
    if (text := text_cells(cells)) is None:
        return np.zeros(len(cells))
    digits = text.str.extract(r"\d:\d\d:\d\d[.,](\d+)")
    return np.asarray(("0." + digits).cast(pl.Float64).fill_null(0).round(6))


def _complete(times: Array, columns: Columns, name: str) -> Array:
    if np.isnan(times).any():
        place = columns.table.place(int(np.isnan(times).argmax()))
        raise DataError(f"{place}: the column {quote(name)} is empty, but every row needs a time.")
    return times


def _no_such_week(columns: Columns, row: int, cell: str, year: int) -> DataError:
    weeks = pl.select(pl.date(year, 12, 28).dt.week()).item()
    return DataError(
        f"{columns.table.place(row)}: {quote(cell)} is no ISO week, since {year} has the weeks 1 to {weeks}. "
        "If the weeks are counted in another way, give the date of each one's first day."
    )


def _with_cells(columns: Columns, cells: pl.Series) -> Columns:
    return columns.on(replace(columns.table, cells=columns.table.cells.with_columns(cells)))


def _comes_again(clock: Array, series: Indices, is_ambiguous: Array) -> Array:
    """Return which rows are of the second pass of an hour, which their order in the file tells."""
    rows, again = np.flatnonzero(is_ambiguous), np.zeros(len(clock), bool)
    keys = pl.DataFrame({"series": series[rows], "time": clock[rows]}).to_struct()
    is_falling = np.median(np.sign(np.diff(clock))) < 0 if len(rows) > 1 else False
    again[rows] = ~(keys.is_last_distinct() if is_falling else keys.is_first_distinct()).to_numpy()
    return again


def _changes_zones(instants: Array, offsets: Array, series: Indices) -> bool:
    """Whether a series' offset from UTC changes by more, or more often, than summer time explains."""
    rows = np.lexsort((instants, series))
    steps = np.diff(offsets[rows]) * (np.diff(series[rows]) == 0)
    changes = rows[1:][steps != 0]
    is_soon = (np.diff(instants[changes]) < 20 * DAY) & (np.diff(series[changes]) == 0)
    return bool((np.abs(steps) > HOUR).any() or is_soon.any())
