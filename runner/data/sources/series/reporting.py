"""A series' windows as the report of `evaluate` needs them: their places, columns and seasonal naive forecast."""

import numpy as np

from runner.aliases import Array, Indices
from runner.data.raw import Cells, Column, RowOrigin
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.series.examples import SeriesExamples
from runner.data.sources.series.layout import Window


def origin_of(examples: SeriesExamples, window: Window) -> RowOrigin:
    """Return where each window starts. Those that overlap have much the same errors, and so form a group."""
    grid, starts = examples.grid, examples.starts

    def cells(rows: Indices) -> Cells:
        return {each.name: each.gather(grid.series[starts[rows]]).to_list() for each in grid.timeline.ids}

    places = grid.timeline.written(grid.times[starts]).to_numpy()
    return RowOrigin("forecast from", places, cells, (starts - starts[0]) // max(window.horizon, window.season))


def seasonal_naive(examples: SeriesExamples, encoder: SeriesEncoder) -> Array:
    """Return for each step the latest value at the same point of the season: [windows, horizon, targets].

    Where the lookback has none, its last value stands in, or else the training period's mean.
    """
    window, values = encoder.window, examples.grid.targets
    ahead = np.arange(window.horizon) % window.season
    forecast = _latest(values, examples.starts, ahead - window.season, window.season, window.lookback)
    if np.isnan(forecast).any():
        last = _latest(values, examples.starts, np.array([-1]), 1, window.lookback)
        mean = encoder.target.in_units(np.zeros(len(encoder.targets)))
        forecast = np.where(np.isnan(forecast), np.where(np.isnan(last), mean, last), forecast)
    return forecast


def _latest(values: Array, starts: Indices, offsets: Indices, stride: int, lookback: int) -> Array:
    """Return the values at these offsets from each start. In a gap, go back by `stride` until there is one."""
    found = np.full((len(starts), len(offsets), values.shape[1]), np.nan)
    while offsets.max() >= -lookback and (is_gap := np.isnan(found)).any():
        earlier = values[starts[:, None] + np.maximum(offsets, -lookback)]
        found, offsets = np.where(is_gap & (offsets >= -lookback)[:, None], earlier, found), offsets - stride
    return found


def input_columns(examples: SeriesExamples, encoder: SeriesEncoder) -> dict[str, Column]:
    """Return each column's channels over the steps at which the model sees it."""
    inputs, channels = np.asarray(encoder.encode(examples)), np.array(encoder.channels(examples.grid))
    past = inputs[:, : encoder.window.lookback]
    columns = {name: past[..., index] for index, name in enumerate(encoder.targets)}
    columns |= {each.column: past[..., channels == each.column] for each in encoder.past}
    columns |= {each.column: inputs[..., channels == each.column] for each in encoder.known}
    return {name: Column("number", values) for name, values in columns.items()}
