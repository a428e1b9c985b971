"""A series' export, which takes raw windows and the time of their last row, and a made-up history to check it on."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from keras import ops

from runner.aliases import Array, Tensor
from runner.data.columns.base import ColumnEncoder
from runner.data.columns.encoding import encoder_class
from runner.data.columns.export import ExportedColumns, as_read, by_input_name, made_up
from runner.data.columns.number import NumberEncoder
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.series.examples import Grid, SeriesExamples
from runner.data.sources.series.timeline import Timeline
from runner.tables.settings import Dialect

if TYPE_CHECKING:
    from runner.data.sources.series.preprocessor import SeriesPreprocessor

_WINDOWS = 8
_START = 1.7e9  # in 2023
_GAP_SHARE = 0.05


def exported_columns(series: SeriesPreprocessor) -> ExportedColumns:
    """Return the start of an export, with a window of each column. A gap is NaN."""
    encoder, features = series.encoder, input_features(series)

    def encode(arrays: dict[str, Tensor]) -> Tensor:
        past = ops.pad(_joined(encoder.past_blocks(arrays, ops)), [(0, 0), (0, encoder.window.horizon), (0, 0)])
        known = encoder.known_blocks(arrays, _ticks(arrays[series.roles.time.name], encoder), ops)
        return _joined([past, *known])

    shapes = {name: input_shape(each, series) for name, each in features.items()}
    return ExportedColumns(features, series.table.options(Dialect()), encode, shapes)


def input_features(series: SeriesPreprocessor) -> dict[str, ColumnEncoder]:
    """Return the column behind each of an export's inputs."""
    time, targets = series.roles.time, [NumberEncoder(name) for name in series.roles.targets]
    return by_input_name([encoder_class(time.kind)(time.name), *targets, *series.table.encoder.features])


def input_shape(feature: ColumnEncoder, series: SeriesPreprocessor) -> tuple[int, ...]:
    """Return the shape of one window's values of a column."""
    if feature.column == series.roles.time.name:
        return ()
    window = series.encoder.window
    return (window.lookback + window.horizon * (feature.column in series.roles.known),)


def _ticks(last_time: Tensor, encoder: SeriesEncoder) -> Tensor:
    """Return the ticks of a window's steps, [rows, lookback + horizon], from the time of its last row, [rows]."""
    frequency, window = encoder.frequency, encoder.window
    last = ops.expand_dims(frequency.ticks(last_time, ops), -1)
    count = ops.floor(last / frequency.step)
    positions = frequency.position(count, ops) + np.arange(1.0 - window.lookback, 1.0 + window.horizon)
    return (frequency.count(positions, ops) - count) * frequency.step + last


def _joined(blocks: list[Tensor]) -> Tensor:
    return ops.concatenate([ops.cast(block, "float32") for block in blocks], axis=-1)


def made_up_windows(series: SeriesPreprocessor) -> tuple[SeriesExamples, dict[str, Array]]:
    """Return some windows, and the same as values for an export's inputs."""
    window = series.encoder.window
    rows = window.lookback + _WINDOWS + window.horizon
    table, timeline, cells = series.table, _timeline(series, rows), _values(series, rows)
    values = as_read(cells, table.encoder.features, table.options(Dialect()))
    grid, raw = (Grid.of(timeline, each, window.lookback, window.horizon) for each in (values, cells))
    ends = np.append(window.lookback + np.arange(_WINDOWS - 1), max(window.least_history, window.lookback // 2, 1))
    examples, inputs = SeriesExamples(grid, window.lookback + ends), {}
    for name, feature in input_features(series).items():
        if shape := input_shape(feature, series):
            steps = examples.steps(-window.lookback, shape[0] - window.lookback)
            inputs[name] = feature.as_input(raw.values[feature.column], table.options(Dialect()))[steps]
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
    return targets.with_columns(made_up(series.table.encoder.features, rows))
