"""A table's encoding as Keras layers and TensorFlow operations, so that an exported model takes raw values."""

import keyword
import math
import re
from collections.abc import Iterable, Sequence

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.data.preprocessor import ServingInputs, Tensors
from runner.data.sources.table.cells.categories import in_any_case
from runner.data.sources.table.cells.dates import read_dates
from runner.data.sources.table.cells.marks import numeric_marks
from runner.data.sources.table.cells.prose import MISSING_TEXT
from runner.data.sources.table.cells.text import MISSING, MISSING_AMONG_NUMBERS
from runner.data.sources.table.features import MISSING_CATEGORY, Encoder, Feature
from runner.data.sources.table.options import ReadOptions
from runner.data.sources.table.texts import TextFeature
from runner.data.spec import with_texts

# A date and a time of day, then what is dropped: a fraction of a second, and a zone.
_ISO_DATE = (
    r"(\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
    r"([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d([.,]\d+)?)? ?(Z|UTC|[A-Z]{2,4}T)?([-+]\d\d(:?\d\d)?)?)?)?"
)


def by_input_name(columns: Iterable[Feature]) -> dict[str, Feature]:
    """Return the features by names that a SavedModel's signature allows, which makes Python arguments of them."""
    features: dict[str, Feature] = {}
    for feature in columns:
        name = re.sub(r"^(?![a-z])", "x", re.sub(r"[^a-z0-9]+", "_", feature.column.lower()).strip("_"))
        while name in features or keyword.iskeyword(name) or name == "self":
            name += "_"
        features[name] = feature
    return features


def input_features(encoder: Encoder, texts: Sequence[TextFeature]) -> dict[str, Feature]:
    """Return the column behind each of an export's inputs. The texts come last."""
    return by_input_name([*encoder.features, *(Feature(each.column, "text") for each in texts)])


def encoding_layers(
    encoder: Encoder, texts: Sequence[TextFeature], options: ReadOptions
) -> tuple[dict[str, Tensor], Tensors]:
    """Return an input for each column, and the encoded rows. Dates are seconds since 1970, and NaN is missing."""
    features = input_features(encoder, texts)
    inputs = {
        name: keras.Input((), dtype="string" if feature.kind in ("category", "text") else "float64", name=name)
        for name, feature in features.items()
    }
    # In a model of its own, with names in capitals, or a column called `sign` would clash with that operation.
    inner = [keras.Input((), dtype=each.dtype, name=f"Column{index}") for index, each in enumerate(inputs.values())]
    arrays = {
        feature.column: read_input(values, feature, options)
        for feature, values in zip(features.values(), inner, strict=True)
    }
    blocks = [keras.ops.cast(block, "float32") for block in encoder.apply(arrays, keras.ops)]
    vectors = keras.ops.concatenate(blocks, axis=-1) if blocks else None
    encoding = keras.Model(inner, with_texts(vectors, [arrays[each.column] for each in texts]), name="Encoding")
    return inputs, encoding(list(inputs.values()))


def read_input(values: Tensor, feature: Feature, options: ReadOptions) -> Tensor:
    """Return an input's raw values as `Feature.apply` takes them."""
    readers = {"category": _positions, "text": _unmarked_text, "number": _unmarked, "date": _unmarked}
    return readers[feature.kind](values, feature, options)


def _missing_words(feature: Feature, options: ReadOptions) -> list[str]:
    usual = [mark for mark in (MISSING_TEXT if feature.kind == "text" else MISSING) if mark not in feature.signs]
    return [*usual, *(mark.strip() for mark in options.marks_of(feature.column))]


def _positions(text: Tensor, feature: Feature, options: ReadOptions) -> Tensor:
    spellings = feature.spellings()
    if MISSING_CATEGORY in spellings:
        marks = _missing_words(feature, options)
        spellings = dict.fromkeys([*marks, *in_any_case(marks), "NaN"], spellings[MISSING_CATEGORY]) | spellings
    found = keras.layers.StringLookup(vocabulary=list(spellings))(text)  # 0 for a category that it doesn't know
    return keras.ops.take(np.array([-1, *spellings.values()]), found)


def _unmarked_text(text: Tensor, feature: Feature, options: ReadOptions) -> Tensor:
    """Return the texts, empty where they are only a mark such as N/A."""
    marks = _missing_words(feature, options)
    found = keras.layers.StringLookup(vocabulary=list(dict.fromkeys([*marks, *in_any_case(marks), "NaN"])))(text)
    return keras.ops.where(found > 0, keras.ops.zeros_like(text), text)


def _unmarked(values: Tensor, feature: Feature, options: ReadOptions) -> Tensor:
    """Return the values with NaN in place of infinity and of the user's marks, such as -999."""
    marks = options.marks_of(feature.column)
    if feature.kind == "number":
        numbers = numeric_marks(marks)
    else:
        numbers = read_dates(pl.Series(marks, dtype=pl.String), True, 1950, options.rules).drop_nulls().to_list()
    zeros = keras.ops.zeros_like(keras.ops.nan_to_num(values))
    is_missing = keras.ops.isinf(values)
    for number in filter(math.isfinite, numbers):
        is_missing = keras.ops.logical_or(is_missing, keras.ops.equal(values, zeros + number))
    return keras.ops.where(is_missing, zeros / zeros, values)  # NaN as a constant wouldn't be valid JSON


def serving_inputs(encoder: Encoder, texts: Sequence[TextFeature], options: ReadOptions) -> ServingInputs:
    """Return the front of a SavedModel, which takes numbers as float64, and categories and dates as text."""
    layers, features = keras.Model(*encoding_layers(encoder, texts, options)), input_features(encoder, texts)
    signature = {
        name: tf.TensorSpec([None], tf.float64 if feature.kind == "number" else tf.string, name)
        for name, feature in features.items()
    }

    def encode(raw: dict[str, Tensor]) -> Tensors:
        return layers({name: read_served(raw[name], feature, options) for name, feature in features.items()})

    return ServingInputs(signature, encode, layers, lambda values: with_dates_as_text(values, features))


def with_dates_as_text(values: dict[str, Array], features: dict[str, Feature]) -> dict[str, Array]:
    """Turn values for the encoding layers into those for a SavedModel."""

    def written(seconds: Array) -> Array:
        moments = np.nan_to_num(seconds).astype("int64").astype("datetime64[s]")
        return np.where(np.isnan(seconds), "", np.char.replace(moments.astype(str), "T", " ")).astype(object)

    return {name: written(each) if features[name].kind == "date" else each for name, each in values.items()}


def read_served(values: Tensor, feature: Feature, options: ReadOptions) -> Tensor:
    """Return what a SavedModel is given for a column as the input of the encoding layers."""
    if feature.kind == "number":
        return values
    if feature.kind == "text":
        return tf.strings.strip(values)
    words = [*_missing_words(feature, options), *(MISSING_AMONG_NUMBERS if feature.kind == "date" else ())]
    text = tidy_text(values, words)
    return iso_seconds(text) if feature.kind == "date" else text


def tidy_text(text: Tensor, missing: list[str]) -> Tensor:
    """Tidy text as the reader does: no spaces around it, 1.0 as 1, and empty where it is missing."""
    text = tf.strings.regex_replace(tf.strings.strip(text), r"^(-?\d+)\.0+$", r"\1")
    is_missing = tf.strings.lower(text, "utf-8")[..., None] == [mark.lower() for mark in missing]
    return tf.where(tf.reduce_any(is_missing, axis=-1), MISSING_CATEGORY, text)


def iso_seconds(text: Tensor) -> Tensor:
    """Turn 2024-03-09 or 2024-03-09 14:30:05 into seconds since 1970. Empty text gives NaN, and other text an error."""
    text = tf.strings.strip(text)
    is_valid = tf.reduce_all(tf.strings.regex_full_match(text, _ISO_DATE))
    with tf.control_dependencies([tf.Assert(is_valid, ["A date must be written as 2024-03-09 14:30:05"])]):
        clock = tf.strings.regex_replace(text, r"^(.{10}(.{6}(:\d\d)?)?).*$", r"\1")
    defaults, lengths = tf.fill(tf.shape(text), "1970-01-01 00:00:00"), tf.strings.length(clock)
    padded = tf.strings.join([clock, tf.strings.substr(defaults, lengths, tf.fill(tf.shape(text), 19))])
    year, month, day, hour, minute, second = (
        tf.strings.to_number(tf.strings.substr(padded, start, length), tf.int64)
        for start, length in ((0, 4), (5, 2), (8, 2), (11, 2), (14, 2), (17, 2))
    )
    # Counted from March, a year has its leap day last, and its months follow a line.
    year, month = year - tf.cast(month < 3, tf.int64), (month + 9) % 12
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469
    seconds = tf.cast(((days * 24 + hour) * 60 + minute) * 60 + second, tf.float64)
    return tf.where(text == "", tf.constant(float("nan"), tf.float64), seconds)
