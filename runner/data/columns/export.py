"""The encoders as the first layers of an exported model, so that it takes raw values, and rows to check it on."""

import itertools
import keyword
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import keras
import polars as pl
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.data.columns.base import ColumnEncoder
from runner.data.preprocessor import ServingInputs, Tensors
from runner.tables.columns import Columns
from runner.tables.options import ReadOptions
from runner.tables.raw_table import RawTable, row_numbers


def by_input_name(columns: Iterable[ColumnEncoder]) -> dict[str, ColumnEncoder]:
    """Return the features by names that a SavedModel's signature allows, which makes Python arguments of them."""
    features: dict[str, ColumnEncoder] = {}
    for feature in columns:
        name = re.sub(r"^(?![a-z])", "x", re.sub(r"[^a-z0-9]+", "_", feature.column.lower()).strip("_"))
        while name in features or keyword.iskeyword(name) or name == "self":
            name += "_"
        features[name] = feature
    return features


@dataclass(frozen=True)
class ExportedColumns:
    """The start of each kind of export: an input for each column, read as the reader reads its cells."""

    features: Mapping[str, ColumnEncoder]  # by the input's name
    options: ReadOptions
    encode: Callable[[dict[str, Tensor]], Tensors]  # from the results of each column's `layers` to the model's inputs
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of a row that has several values, by name

    def layers(self, *, parses: bool = True) -> tuple[dict[str, Tensor], Tensors]:
        """Return the inputs, and the encoded rows. Without `parses`, the inputs are what `graph_parser` gives."""
        inputs = self._inputs()
        # In a model of its own, with names in capitals, or a column called `sign` would clash with that operation.
        inner = {
            name: keras.Input(x.shape[1:], dtype=x.dtype, name=f"Column{index}")
            for index, (name, x) in enumerate(inputs.items())
        }
        parsed = inner | self._parsed(inner) if parses else inner
        arrays = {each.column: each.layers(parsed[name], self.options) for name, each in self.features.items()}
        encoding = keras.Model(list(inner.values()), self.encode(arrays), name="Encoding")
        return inputs, encoding(list(inputs.values()))

    def served(self) -> ServingInputs:
        """Return the start of a SavedModel, and that of an ONNX file, which has the inputs of `layers`."""
        features, layers = self.features, keras.Model(*self.layers(parses=False))
        plain = {name: tf.TensorSpec(each.shape, each.dtype, name) for name, each in self._inputs().items()}
        signature = {name: tf.TensorSpec(plain[name].shape, each.served_dtype, name) for name, each in features.items()}

        def encode(raw: dict[str, Tensor]) -> Tensors:
            return layers({name: each.graph_parser(raw[name], self.options) for name, each in features.items()})

        def from_plain(values: dict[str, Array]) -> dict[str, Array]:
            return {name: each.as_served(values[name], self.options) for name, each in features.items()}

        return ServingInputs(signature, encode, layers, from_plain, plain)

    def _inputs(self) -> dict[str, Tensor]:
        return {
            name: keras.Input(self.shapes.get(name, each.input_shape), dtype=each.input_dtype, name=name)
            for name, each in self.features.items()
        }

    def _parsed(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        parsed: dict[str, Tensor] = {}
        for kind in dict.fromkeys(type(each) for each in self.features.values()):
            alike = {name: each for name, each in self.features.items() if type(each) is kind}
            parsed |= kind.keras_parsers(alike, inputs, self.options)
        return parsed


def made_up(features: Sequence[ColumnEncoder], rows: int) -> list[pl.Series]:
    """Return a column of each encoder's examples. The first row is ordinary, and the others pair up in many ways."""
    columns = []
    for shift, each in enumerate(features, 1):
        values = each.examples()
        cycled = [values[0], *itertools.islice(itertools.cycle(values), shift, shift + rows - 1)]
        columns.append(pl.Series(each.column, cycled, pl.Float64 if each.input_dtype == "float64" else pl.String))
    return columns


def as_read(cells: pl.DataFrame, features: Sequence[ColumnEncoder], options: ReadOptions) -> pl.DataFrame:
    """Return made-up columns with their texts as `predict` would read them from a file."""
    columns = Columns.of(RawTable(Path(), cells, row_numbers(1, cells.height), options.dialect), options)
    texts = (each for each in features if each.input_dtype == "string")
    return cells.with_columns(
        (each.read(columns) if each.source == each.column else columns.read(each.column, each.cells)).cast(pl.String)
        for each in texts
    )
