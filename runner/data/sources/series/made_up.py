"""A made-up history to check an export on, with gaps, and with a window that begins before it does."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.sources.series.examples import Examples, Grid
from runner.data.sources.series.layers import input_features, input_shape
from runner.data.sources.series.times.timeline import Timeline
from runner.data.sources.table.examples import as_exported, as_read, made_up
from runner.data.sources.table.settings import Dialect

if TYPE_CHECKING:
    from runner.data.sources.series.preprocessor import SeriesPreprocessor

_WINDOWS = 8
_START = 1.7e9  # in 2023
_GAP_SHARE = 0.05


def made_up_windows(series: SeriesPreprocessor) -> tuple[Examples, dict[str, Array]]:
    """Return some windows, and the same as values for an export's inputs."""
    window = series.encoder.window
    rows = window.lookback + _WINDOWS + window.horizon
    table, timeline, cells = series.table, _timeline(series, rows), _values(series, rows)
    values = as_read(cells, table.encoder.features, table.options(Dialect()))
    grid, raw = (Grid.of(timeline, each, window.lookback, window.horizon) for each in (values, cells))
    ends = np.append(window.lookback + np.arange(_WINDOWS - 1), max(window.least_history, window.lookback // 2, 1))
    examples, inputs = Examples(grid, window.lookback + ends), {}
    for name, feature in input_features(series).items():
        if shape := input_shape(feature, series):
            steps = examples.steps(-window.lookback, shape[0] - window.lookback)
            inputs[name] = as_exported(raw.values[feature.column], table.conventions)[steps]
        else:
            inputs[name] = grid.times[examples.starts - 1]
    return examples, inputs


def _timeline(series: SeriesPreprocessor, rows: int) -> Timeline:
    time, frequency, steps = series.roles.time, series.encoder.frequency, np.arange(rows)
    first = frequency.position(np.floor(frequency.ticks(np.array([_START * (time.kind == "date")])) / frequency.step))
    zero = np.zeros(1)
    return Timeline(time, frequency, pl.DataFrame(), zero, zero, steps, 0 * steps, int(first[0]) + steps)


def _values(series: SeriesPreprocessor, rows: int) -> pl.DataFrame:
    encoder, generator = series.encoder, np.random.default_rng(0)
    wave = np.sin(2 * np.pi * np.arange(rows) / max(encoder.window.season, 3))[:, None]
    scores = wave + 0.3 * generator.normal(size=(rows, len(encoder.targets)))
    scores[1:][generator.random(scores[1:].shape) < _GAP_SHARE] = np.nan
    targets = pl.DataFrame(encoder.target.in_units(scores), schema=encoder.targets, orient="row").fill_nan(None)
    features = series.table.encoder.features
    return targets.with_columns(made_up(feature, rows, index) for index, feature in enumerate(features))
