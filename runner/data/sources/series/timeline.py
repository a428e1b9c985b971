"""A table's rows in order: which series each belongs to, at which step it stands, and what its targets are."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.sources.series.times.calendars import Calendar
from runner.data.sources.series.times.column import TimeColumn
from runner.data.sources.series.times.months import month_starts
from runner.tables.cells.dates import DAY


@dataclass(frozen=True)
class Timeline:
    """The steps that have a row, by series and then by time."""

    time: TimeColumn
    calendar: Calendar
    ids: pl.DataFrame  # a row for each series, of text; it has no columns if the table is one series
    names: list[str]  # of the targets
    offsets: Array  # [series]: how many ticks its steps lie after those that start at 0
    days: Array  # [series]: in monthly data, the seconds from the calendar's date; day 31 stands for the last
    rows: Indices  # [steps]: the table's row that gives the other columns
    series: Indices  # [steps]
    positions: Indices  # [steps]: successive steps have successive numbers
    targets: Array  # [steps, targets], with NaN where one has no value
    shows_offsets: bool = False  # whether its times are written with their offset from UTC

    def __getitem__(self, chosen: Array) -> "Timeline":
        return replace(self, **{name: vars(self)[name][chosen] for name in ("rows", "series", "positions", "targets")})

    @property
    def times(self) -> Array:
        """The time of each step."""
        return self.times_at(self.series, self.positions)

    @property
    def observed(self) -> "Timeline":
        """The steps at which any target has a value."""
        return self[np.flatnonzero(~np.isnan(self.targets).all(axis=1))]

    def times_at(self, series: Indices, positions: Indices) -> Array:
        """Return the times of any steps, whether or not they have a row."""
        calendar = self.calendar
        ticks: Array = calendar.count(positions.astype(float)) * calendar.step + self.offsets[series]
        if calendar.unit != "month":
            return ticks
        times = calendar.dates(ticks) + self.days[series]
        return times if calendar.days else np.minimum(times, month_starts(ticks + 1) - DAY + self.days[series] % DAY)

    def extents(self) -> tuple[Indices, Indices, Indices]:
        """Return the series that have rows, and the first and the last position of each."""
        series, starts, counts = np.unique(self.series, return_index=True, return_counts=True)
        return series, self.positions[starts], self.positions[starts + counts - 1]

    def gap_lengths(self) -> Indices:
        """Return how many steps without a row follow each step but the last."""
        return np.where(np.diff(self.series) == 0, np.diff(self.positions) - 1, 0)

    def name_of(self, series: int) -> str:
        """Return what a message calls a series, such as "store A", or nothing if there is only one."""
        return ", ".join(f"{each.name} {each[int(series)]}" for each in self.ids)

    def typed(self, times: Array) -> pl.Series:
        """Return times on the local clock, as dates or numbers."""
        return self.time.typed(self.calendar.clock(times))

    def written(self, times: Array, among: Array | None = None) -> pl.Series:
        """Return times as text, as precise as those that they stand `among` need it."""
        clock = self.calendar.clock(times)
        has_offsets = self.calendar.zone and self.shows_offsets
        among = None if among is None else self.calendar.clock(among)
        return self.time.written(clock, among, (clock - times).round() if has_offsets else None)

    def show(self, time: float) -> str:
        """Return one time for a message."""
        return str(self.written(np.array([time], float))[0])
