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
from runner.data.sources.series.layout import Period
from runner.data.sources.series.timeline import Timeline
from runner.data.sources.series.times.zones import instants_of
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
        future = [ops.ones_like(past[..., :1]) * Period.FUTURE.value] if encoder.ends else []
        return _joined([past, *known, *future])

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
    calendar, window = encoder.calendar, encoder.window
    last = ops.expand_dims(instants_of(last_time, calendar.zone, ops)[0] if calendar.zone else last_time, -1)
    last = calendar.ticks(last, ops)
    count = ops.floor(last / calendar.step)
    positions = calendar.position(count, ops) + np.arange(1.0 - window.lookback, 1.0 + window.horizon)
    return calendar.clock((calendar.count(positions, ops) - count) * calendar.step + last, ops)


def _joined(blocks: list[Tensor]) -> Tensor:
    return ops.concatenate([ops.cast(block, "float32") for block in blocks], axis=-1)


def made_up_windows(series: SeriesPreprocessor) -> tuple[SeriesExamples, dict[str, Array]]:
    """Return some windows, and the same as values for an export's inputs."""
    window = series.encoder.window
    rows = window.lookback + _WINDOWS + window.horizon
    table, timeline = series.table, _timeline(series, rows)
    cells = pl.DataFrame(made_up(table.encoder.features, rows))
    values = as_read(cells, table.encoder.features, table.options(Dialect()))
    grid, raw = (Grid.of(timeline, each, window.lookback, window.horizon) for each in (values, cells))
    ends = np.append(window.lookback + np.arange(_WINDOWS - 1), max(window.least_history, window.lookback // 2, 1))
    examples, inputs = SeriesExamples(grid, window.lookback + ends, is_future=True), {}
    for name, feature in input_features(series).items():
        if feature.column in timeline.names:
            inputs[name] = grid.targets[examples.steps(-window.lookback, 0), timeline.names.index(feature.column)]
        elif shape := input_shape(feature, series):
            steps = examples.steps(-window.lookback, shape[0] - window.lookback)
            inputs[name] = feature.as_input(raw.inputs[feature.column], table.options(Dialect()))[steps]
        else:
            inputs[name] = timeline.calendar.clock(grid.times[examples.starts - 1])
    return examples, inputs


def _timeline(series: SeriesPreprocessor, rows: int) -> Timeline:
    time, calendar, steps = series.roles.time, series.encoder.calendar, np.arange(rows)
    first = calendar.position(np.floor(calendar.ticks(np.array([_START * (time.kind == "date")])) / calendar.step))
    zero, positions, targets = np.zeros(1), int(first[0]) + steps, _targets(series.encoder, rows)
    return Timeline(
        time, calendar, pl.DataFrame(), series.roles.targets, zero, zero, steps, 0 * steps, positions, targets
    )


def _targets(encoder: SeriesEncoder, rows: int) -> Array:
    generator = np.random.default_rng(0)
    wave = np.sin(2 * np.pi * np.arange(rows) / max(encoder.window.season, 3))[:, None]
    scores = wave + 0.3 * generator.normal(size=(rows, len(encoder.targets))) + 3 * bool(encoder.target.centre)
    scores[1:][generator.random(scores[1:].shape) < _GAP_SHARE] = np.nan
    return np.asarray(encoder.target.in_units(scores))
