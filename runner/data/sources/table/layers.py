"""A table's encoding as Keras layers and TensorFlow operations, so that an exported model takes raw values."""

import re
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.data.preprocessor import ServingInputs
from runner.data.sources.table.columns import MISSING
from runner.data.sources.table.features import MISSING_CATEGORY, Encoder, Feature


def _by_input_name(encoder: Encoder) -> dict[str, Feature]:
    """By names that a SavedModel's signature allows."""
    features: dict[str, Feature] = {}
    for feature in encoder.features:
        name = re.sub(r"^(?![a-z])", "x", re.sub(r"[^a-z0-9]+", "_", feature.column.lower()).strip("_"))
        while name in features:
            name += "_"
        features[name] = feature
    return features


def encoding_layers(encoder: Encoder) -> tuple[dict[str, Any], Any]:
    """An input for each column, and the encoded rows. Numbers, and dates as seconds since 1970, are NaN if missing."""
    inputs, arrays = {}, {}
    for name, feature in _by_input_name(encoder).items():
        value = inputs[name] = keras.Input((), dtype="string" if feature.kind == "category" else "float64", name=name)
        arrays[feature.column] = _positions(value, feature) if feature.kind == "category" else value
    blocks = encoder.apply(arrays, keras.ops)
    return inputs, keras.ops.concatenate([keras.ops.cast(block, "float32") for block in blocks], axis=-1)


def _positions(text: Any, feature: Feature) -> Any:
    spellings = feature.spellings()
    found = keras.layers.StringLookup(vocabulary=list(spellings))(text)  # 0 for a category that it doesn't know
    return keras.ops.take(np.array([-1, *spellings.values()]), found)


def serving_inputs(encoder: Encoder) -> ServingInputs:
    """Return the front of a SavedModel, which takes numbers as float64, and categories and dates as text."""
    layers = keras.Model(*encoding_layers(encoder))
    kinds = {name: feature.kind for name, feature in _by_input_name(encoder).items()}
    readers = {"number": tf.identity, "category": tidy_category, "date": iso_seconds}
    signature = {
        name: tf.TensorSpec([None], tf.float64 if kind == "number" else tf.string, name) for name, kind in kinds.items()
    }

    def encode(raw: dict[str, tf.Tensor]) -> tf.Tensor:
        return layers({name: readers[kind](raw[name]) for name, kind in kinds.items()})

    return ServingInputs(signature, encode, layers)


def tidy_category(text: Any) -> Any:
    """As a table's reader does: no spaces around it, one spelling of missing, and 1.0 as 1."""
    text = tf.strings.strip(text)
    is_missing = tf.reduce_any(tf.strings.lower(text)[:, None] == list(MISSING), axis=1)
    return tf.where(is_missing, MISSING_CATEGORY, tf.strings.regex_replace(text, r"^(-?\d+)\.0+$", r"\1"))


def iso_seconds(text: Any) -> Any:
    """From 2024-03-09 or 2024-03-09 14:30:05 to seconds since 1970. Empty text gives NaN, and other text an error."""
    text = tf.strings.strip(text)
    is_valid = tf.strings.regex_full_match(text, r"(\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?)?")
    with tf.control_dependencies(
        [tf.Assert(tf.reduce_all(is_valid), ["A date must be written as 2024-03-09 14:30:05"])]
    ):
        clock = tf.strings.regex_replace(text, r"^(.{10}(.{6}(:\d\d)?)?).*$", r"\1")
    padded = tf.strings.join(
        [
            clock,
            tf.strings.substr(
                tf.fill(tf.shape(text), "1970-01-01 00:00:00"), tf.strings.length(clock), tf.fill(tf.shape(text), 19)
            ),
        ]
    )
    year, month, day, hour, minute, second = (
        tf.strings.to_number(tf.strings.substr(padded, start, length), tf.int64)
        for start, length in ((0, 4), (5, 2), (8, 2), (11, 2), (14, 2), (17, 2))
    )
    # Counted from March, a year has its leap day last, and its months follow a line.
    year, month = year - tf.cast(month < 3, tf.int64), (month + 9) % 12
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469
    seconds = tf.cast(((days * 24 + hour) * 60 + minute) * 60 + second, tf.float64)
    return tf.where(text == "", tf.constant(float("nan"), tf.float64), seconds)
