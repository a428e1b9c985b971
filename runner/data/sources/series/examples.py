"""A series' examples before they are encoded: the values at every step, and where each forecast starts."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.sources.series.layout import Window
from runner.data.sources.series.timeline import Timeline


@dataclass(frozen=True)
class Grid:
    """Every step of each series in turn, with empty steps around it so that no window reaches another series."""

    timeline: Timeline
    targets: Array  # [steps, targets], with NaN in a gap
    inputs: pl.DataFrame  # the other columns, with nulls where the table has no row
    series: Indices  # [steps]
    times: Array  # [steps]
    rows: Indices  # [steps]: in the table, or -1

    @classmethod
    def of(cls, timeline: Timeline, inputs: pl.DataFrame, before: int, after: int) -> "Grid":
        """Spread out the timeline's rows of `inputs`, which has a row for each of the table's."""
        present, first, last = timeline.extents()
        lengths = before + last - first + 1 + after
        shifts = np.cumsum(lengths) - lengths + before - first  # from a series' positions to the grid's steps
        series, rows = np.repeat(present, lengths), np.full(lengths.sum(), -1)
        own, targets = (
            timeline.positions + shifts[np.searchsorted(present, timeline.series)],
            np.full((len(rows), len(timeline.names)), np.nan),
        )
        rows[own], targets[own] = timeline.rows, timeline.targets
        times = timeline.times_at(series, np.arange(len(rows)) - np.repeat(shifts, lengths))
        return cls(
            timeline, targets, inputs.select(pl.all().gather(pl.Series(rows).replace(-1, None))), series, times, rows
        )

    def observed(self) -> tuple[Indices, Indices, Indices]:
        """Return the steps at which any target has a value, and the first and the last of each series."""
        steps = np.flatnonzero(~np.isnan(self.targets).all(axis=1))
        _, starts, counts = np.unique(self.series[steps], return_index=True, return_counts=True)
        return steps, steps[starts], steps[starts + counts - 1]


@dataclass(frozen=True)
class SeriesExamples:
    """Some windows of a grid."""

    grid: Grid
    starts: Indices  # [windows]: the first step to forecast
    swapped: tuple[str, Indices] | None = None  # a column that each window takes from another start, to rank it
    is_future: bool = False  # whether they are forecasts, and are not to be scored

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Indices) -> "SeriesExamples":
        return replace(
            self, starts=self.starts[rows], swapped=self.swapped and (self.swapped[0], self.swapped[1][rows])
        )

    def steps(self, first: int, end: int) -> Indices:
        """Return [windows, end - first] steps of the grid, counted from each window's start."""
        return self.starts[:, None] + np.arange(first, end)


def list_windows(grid: Grid, window: Window, since: float, is_training: bool) -> SeriesExamples:
    """Return the windows that forecast times from `since` on, and that have a value on both sides of their start.

    Training also takes those whose horizon runs over the end. Elsewhere that is only a series' first, if it has no
    other, so that each step ahead is scored equally often.
    """
    observed, first, last = grid.observed()
    starts = np.flatnonzero((grid.times >= since) & np.isin(grid.series, grid.series[first]))
    own = np.searchsorted(grid.series[first], grid.series[starts])
    low, middle, high = (np.searchsorted(observed, starts + each) for each in (-window.lookback, 0, window.horizon))
    is_valid = (starts >= first[own] + window.least_history) & (starts <= last[own]) & (low < middle) & (middle < high)
    starts, own = starts[is_valid], own[is_valid]
    is_whole, is_first = starts + window.horizon - 1 <= last[own], np.diff(own, prepend=-1) > 0
    return SeriesExamples(grid, starts if is_training else starts[is_whole | is_first])
