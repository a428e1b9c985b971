"""The window that `predict` forecasts from: the end of each series' history, and the rows after it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from runner.aliases import Indices
from runner.data.columns.schema import kept_columns
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.series.examples import Grid, SeriesExamples
from runner.errors import DataError
from runner.tables.options import Report, quote
from runner.tables.raw_table import RawTable


def last_windows(grid: Grid, encoder: SeriesEncoder, table: RawTable, report: Report) -> SeriesExamples:
    """Return for each series the window that starts after its last row with a target."""
    _, first, last = grid.observed()
    examples, window, timeline = SeriesExamples(grid, last + 1, is_future=True), encoder.window, grid.timeline
    if len(empty := np.setdiff1d(grid.series, grid.series[last])):
        report.warn(f"{table.path.name}: no forecast for {_some(grid, empty)}, since no row has a target.")
    if (is_short := last - first + 1 < window.least_history).any():
        subject = _some(grid, grid.series[last[is_short]]) or "the history"
        report.note(
            f"{table.path.name}: {subject} has fewer than {window.least_history:,} steps, so its forecast is rough."
        )
    if (is_stale := grid.times[last + window.horizon] < grid.times[last].max()).any():
        subject, end = _some(grid, grid.series[last[is_stale]]), timeline.show(grid.times[last].max())
        report.note(f"{table.path.name}: {subject} ends well before {end}. Each forecast follows its own series' end.")
    if encoder.known:
        _require_future(examples, encoder, table)
    return examples


def forecast_rows(examples: SeriesExamples, horizon: int, table: RawTable, keep: Sequence[str]) -> dict[str, pl.Series]:
    """Return the ID and the time of each step to forecast, and the `keep` columns of any row that it has."""
    grid, steps = examples.grid, examples.steps(0, horizon).ravel()
    timeline, rows = grid.timeline, pl.Series(grid.rows[steps]).replace(-1, None)
    ids = {each.name: each.gather(grid.series[steps]) for each in timeline.ids}
    times = timeline.written(grid.times[steps], among=grid.times)
    kept = {name: cells.gather(rows) for name, cells in kept_columns(table, keep).items()}
    own = ids | {timeline.time.name: times}
    return own | {name: cells for name, cells in kept.items() if name not in map(table.find, own)}


def _require_future(examples: SeriesExamples, encoder: SeriesEncoder, table: RawTable) -> None:
    """Refuse a horizon that lacks a row, or a known value that training never lacked."""
    grid, steps = examples.grid, examples.steps(0, encoder.window.horizon).ravel()
    timeline = grid.timeline
    if len(absent := steps[grid.rows[steps] < 0]):
        name, known = timeline.name_of(grid.series[absent[0]]), ", ".join(quote(each.column) for each in encoder.known)
        raise DataError(
            f"{table.path} has no row for {timeline.show(grid.times[absent[0]])}{name and f' in {name}'}. The run "
            f"needs the future of {known}: add the next {encoder.window.horizon:,} rows, with the target empty."
        )
    for feature in (each for each in encoder.known if not each.seen.missing):
        if len(empty := steps[grid.inputs[feature.column].gather(steps).is_null().to_numpy()]):
            place = table.place(int(grid.rows[empty[0]]))
            raise DataError(f"{place}: the column {quote(feature.column)} is empty, but the run needs its future.")


def _some(grid: Grid, series: Indices) -> str:
    """Name the first of some series, and count the others."""
    return grid.timeline.name_of(series[0]) + (f" (and {len(series) - 1:,} more)" if len(series) > 1 else "")
