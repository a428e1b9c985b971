"""A series' encoding as Keras layers, so that an exported model takes raw windows and the time of their last row."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from keras import ops

from runner.aliases import Tensor
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.table.features import Feature
from runner.data.sources.table.layers import ExportedColumns, by_input_name
from runner.data.sources.table.settings import Dialect

if TYPE_CHECKING:
    from runner.data.sources.series.preprocessor import SeriesPreprocessor


def exported_columns(series: SeriesPreprocessor) -> ExportedColumns:
    """Return the front of an export, with a window of each column. A gap is NaN."""
    encoder, features = series.encoder, input_features(series)

    def encode(arrays: dict[str, Tensor]) -> Tensor:
        past = ops.pad(_joined(encoder.past_blocks(arrays, ops)), [(0, 0), (0, encoder.window.horizon), (0, 0)])
        known = encoder.known_blocks(arrays, _ticks(arrays[series.roles.time.name], encoder), ops)
        return _joined([past, *known])

    shapes = {name: input_shape(each, series) for name, each in features.items()}
    return ExportedColumns(features, series.table.options(Dialect()), encode, shapes)


def input_features(series: SeriesPreprocessor) -> dict[str, Feature]:
    """Return the column behind each of an export's inputs."""
    time, targets = series.roles.time, [Feature(name, "number") for name in series.roles.targets]
    return by_input_name([Feature(time.name, time.kind), *targets, *series.table.encoder.features])


def input_shape(feature: Feature, series: SeriesPreprocessor) -> tuple[int, ...]:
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
