"""A series' encoding as Keras layers, so that an exported model takes raw windows and the time of their last row."""

from __future__ import annotations

from typing import TYPE_CHECKING

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from runner.aliases import Tensor
from runner.data.preprocessor import ServingInputs
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.table.features import Feature
from runner.data.sources.table.layers import by_input_name, read_input, read_served, with_dates_as_text
from runner.data.sources.table.settings import Dialect

if TYPE_CHECKING:
    from runner.data.sources.series.preprocessor import SeriesPreprocessor


def encoding_layers(series: SeriesPreprocessor) -> tuple[dict[str, Tensor], Tensor]:
    """Return an input for each column, and the encoded windows. A gap is NaN, and a date is seconds since 1970."""
    encoder, options, features = series.encoder, series.table.options(Dialect()), input_features(series)
    inputs = {
        name: keras.Input(
            input_shape(each, series), dtype="string" if each.kind == "category" else "float64", name=name
        )
        for name, each in features.items()
    }
    # In a model of its own, as for a table, so that no column's name clashes with an operation's.
    inner = [keras.Input(x.shape[1:], dtype=x.dtype, name=f"Column{index}") for index, x in enumerate(inputs.values())]
    arrays = {each.column: read_input(x, each, options) for each, x in zip(features.values(), inner, strict=True)}
    past = ops.pad(_joined(encoder.past_blocks(arrays, ops)), [(0, 0), (0, encoder.window.horizon), (0, 0)])
    known = encoder.known_blocks(arrays, _ticks(arrays[series.roles.time.name], encoder), ops)
    encoding = keras.Model(inner, _joined([past, *known]), name="Encoding")
    return inputs, encoding(list(inputs.values()))


def serving_inputs(series: SeriesPreprocessor) -> ServingInputs:
    """Return the front of a SavedModel, which takes numbers as float64, and categories and a date as text."""
    layers, features = keras.Model(*encoding_layers(series)), input_features(series)
    options = series.table.options(Dialect())
    signature = {
        name: tf.TensorSpec(
            [None, *input_shape(each, series)], tf.float64 if each.kind == "number" else tf.string, name
        )
        for name, each in features.items()
    }

    def encode(raw: dict[str, Tensor]) -> Tensor:
        return layers({name: read_served(raw[name], each, options) for name, each in features.items()})

    return ServingInputs(signature, encode, layers, lambda values: with_dates_as_text(values, features))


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
