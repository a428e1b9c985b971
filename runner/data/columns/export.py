"""A table's encoding as Keras layers and TensorFlow operations, so that an exported model takes raw values."""

import keyword
import math
import re
import string
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import keras
import numpy as np
import polars as pl
import tensorflow as tf
from keras import ops

from runner.aliases import Array, Tensor
from runner.data.columns.encoding import MISSING_CATEGORY, Feature
from runner.data.columns.iso_dates import as_iso, iso_seconds
from runner.data.columns.keys import keys_by_characters, keys_by_patterns, matches
from runner.data.columns.text import TextFeature
from runner.data.preprocessor import ServingInputs, Tensors
from runner.tables.cells.categories import in_any_case
from runner.tables.cells.dates import read_dates
from runner.tables.cells.numbers import CODE_OF
from runner.tables.cells.prose import MISSING_TEXT
from runner.tables.cells.spelling import Spelling
from runner.tables.cells.text import MISSING, MISSING_AMONG_NUMBERS, numeric_marks
from runner.tables.options import ReadOptions
from runner.tables.raw_table import column_key
from runner.tables.settings import TimeZone


def by_input_name(columns: Iterable[Feature]) -> dict[str, Feature]:
    """Return the features by names that a SavedModel's signature allows, which makes Python arguments of them."""
    features: dict[str, Feature] = {}
    for feature in columns:
        name = re.sub(r"^(?![a-z])", "x", re.sub(r"[^a-z0-9]+", "_", feature.column.lower()).strip("_"))
        while name in features or keyword.iskeyword(name) or name == "self":
            name += "_"
        features[name] = feature
    return features


@dataclass(frozen=True)
class ExportedColumns:
    """The front of each kind of export: an input for each column, read as the reader reads its cells."""

    features: Mapping[str, Feature]  # by the input's name
    options: ReadOptions
    encode: Callable[[dict[str, Tensor]], Tensors]  # from what `Feature.apply` takes, by column, to the model's inputs
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of a row that has several values, by name
    texts: Mapping[str, TextFeature] = field(default_factory=dict)  # by column

    def layers(self, *, takes_keys: bool = False) -> tuple[dict[str, Tensor], Tensors]:
        """Return the inputs, and the encoded rows. Dates are seconds since 1970, and NaN is missing."""
        inputs = self._inputs()
        # In a model of its own, with names in capitals, or a column called `sign` would clash with that operation.
        inner = {
            name: keras.Input(x.shape[1:], dtype=x.dtype, name=f"Column{index}")
            for index, (name, x) in enumerate(inputs.items())
        }
        raw = inner if takes_keys else inner | self._keys(inner, Spelling(True)) | self._keys(inner, Spelling(False))
        arrays = {feature.column: self._read(raw[name], feature) for name, feature in self.features.items()}
        encoding = keras.Model(list(inner.values()), self.encode(arrays), name="Encoding")
        return inputs, encoding(list(inputs.values()))

    def served(self) -> ServingInputs:
        """Return the front of a SavedModel, which takes dates as text, and of an ONNX file, which takes seconds."""
        layers = keras.Model(*self.layers(takes_keys=True))
        dates = {name: each for name, each in self.features.items() if each.kind == "date"}
        plain = {name: tf.TensorSpec(each.shape, each.dtype, name) for name, each in self._inputs().items()}
        signature = plain | {name: tf.TensorSpec(plain[name].shape, tf.string, name) for name in dates}

        def encode(raw: dict[str, Tensor]) -> Tensors:
            keys = {
                name: keys_by_patterns(raw[name], list(self._positions(each)), Spelling(each.folds_case))
                for name, each in self.features.items()
                if each.kind == "category"
            }
            times = {name: self._seconds(raw[name], dates[name]) for name in dates if raw[name].dtype == tf.string}
            return layers(raw | keys | times)

        def from_plain(values: dict[str, Array]) -> dict[str, Array]:
            return values | {name: as_iso(values[name], self._clock(each)) for name, each in dates.items()}

        return ServingInputs(signature, encode, layers, from_plain, plain)

    def _inputs(self) -> dict[str, Tensor]:
        dtypes = {"category": "string", "text": "string", "number": "float64", "date": "float64"}
        return {
            name: keras.Input(self.shapes.get(name, ()), dtype=dtypes[each.kind], name=name)
            for name, each in self.features.items()
        }

    def _read(self, values: Tensor, feature: Feature) -> Tensor:
        if feature.kind == "category":
            return self._look_up(values, feature)
        return self._text(values, feature) if feature.kind == "text" else self._unmarked(values, feature)

    def _keys(self, inputs: dict[str, Tensor], spelling: Spelling) -> dict[str, Tensor]:
        """Return the keys for the categories of one spelling. That takes many layers, so all columns share them."""
        features = {
            name: each
            for name, each in self.features.items()
            if each.kind == "category" and each.folds_case == spelling.folds_case
        }
        if not features:
            return {}
        widths = [math.prod(inputs[name].shape[1:]) for name in features]
        cells = [ops.reshape(inputs[name], (-1, width)) for name, width in zip(features, widths, strict=True)]
        known = [key for each in features.values() for key in self._positions(each)]
        keys = keys_by_characters(ops.reshape(ops.concatenate(cells, axis=1), (-1,)), known, spelling)
        keys, ends = ops.reshape(keys, (-1, sum(widths))), np.cumsum(widths).tolist()
        return {
            name: ops.reshape(keys[:, end - width : end], (-1, *inputs[name].shape[1:]))
            for name, width, end in zip(features, widths, ends, strict=True)
        }

    def _positions(self, feature: Feature) -> dict[str, int]:
        """Return the position for the key of each text that means something in a column of categories."""
        spelling, positions = Spelling(feature.folds_case), feature.positions
        missing = positions.get(MISSING_CATEGORY, -1)
        if feature.currency_of:  # those that the training split lacks are known too, but have no input
            codes = filter(None, self.options.conventions.currencies[column_key(feature.currency_of)])
            positions = dict.fromkeys(map(spelling.key, codes), -1) | positions
            names = {spelling.key(name): spelling.key(code) for name, code in CODE_OF.items()}
            positions |= {name: positions[code] for name, code in names.items() if code in positions}
        marks = self._marks(feature, [mark for mark in MISSING if mark not in feature.signs])
        reachable = {key: position for key, position in positions.items() if spelling.key(key) == key}
        return reachable | dict.fromkeys(map(spelling.key, ["", *marks, *in_any_case(marks), "NaN"]), missing)

    def _look_up(self, keys: Tensor, feature: Feature) -> Tensor:
        positions = self._positions(feature)
        found = keras.layers.StringLookup(vocabulary=list(positions))(keys)  # 0 for a key that it doesn't know
        if feature.currency_of:  # `predict` refuses another currency. An index out of range stops every runtime
            found = ops.where(found > 0, found, len(positions) + 1)
        return ops.take(np.array([-1, *positions.values()]), found)

    def _text(self, text: Tensor, feature: Feature) -> Tensor:
        """Return the texts as the model takes them, and empty where they are only a mark such as N/A."""
        spelling, column = Spelling(), self.texts[feature.column]
        marks = list(dict.fromkeys(map(spelling.fold, self._marks(feature, MISSING_TEXT))))
        terms = [term for each in column.vocabularies for term in each.terms] if column.folds_case else []
        known = [*marks, *terms, string.punctuation]
        folded = keys_by_characters(text, known, spelling, string.whitespace, drops_zeros=False)
        is_mark = keras.layers.StringLookup(vocabulary=marks)(folded) > 0
        return ops.where(is_mark, ops.zeros_like(text), folded if column.folds_case else text)

    def _unmarked(self, values: Tensor, feature: Feature) -> Tensor:
        """Return the values with NaN in place of infinity and of the user's marks, such as -999."""
        marks, rules = self.options.marks_of(feature.column), self.options.rules
        if feature.kind == "number":
            numbers = numeric_marks(marks)
        else:
            numbers = read_dates(pl.Series(marks, dtype=pl.String), True, 1950, rules).drop_nulls().to_list()
        zeros = ops.zeros_like(ops.nan_to_num(values))
        is_missing = ops.isinf(values)
        for number in filter(math.isfinite, numbers):
            is_missing = ops.logical_or(is_missing, ops.equal(values, zeros + number))
        if clock := self._clock(feature):
            values += zeros + clock.offset
        return ops.where(is_missing, zeros / zeros, values)  # NaN as a constant wouldn't be valid JSON

    def _seconds(self, text: Tensor, feature: Feature) -> Tensor:
        marks = map(Spelling().key, self._marks(feature, MISSING_AMONG_NUMBERS))
        is_missing = matches(text, "|".join(map(Spelling().pattern, marks)))
        return iso_seconds(tf.where(is_missing, "", tf.strings.strip(text)), self._clock(feature))

    def _marks(self, feature: Feature, usual: Iterable[str]) -> list[str]:
        return [*usual, *(mark.strip() for mark in self.options.marks_of(feature.column))]

    def _clock(self, feature: Feature) -> TimeZone | None:
        return self.options.conventions.clocks.get(column_key(feature.column))
