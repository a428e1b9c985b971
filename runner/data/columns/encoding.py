"""Choosing an encoder by its kind, and joining the encoders of a table's columns.

The arithmetic is written once, against `ops`: NumPy for training and `predict`, keras.ops for an exported model.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Annotated, Any

import numpy as np
import polars as pl
import pydantic

from runner.aliases import Array, JsonObject, Tensor
from runner.data.columns import category, date, image, number, text  # noqa: F401  (they register the built-in kinds)
from runner.data.columns.base import ColumnEncoder, Seen, Values
from runner.data.columns.category import CategoryEncoder
from runner.data.columns.number import Scaler
from runner.data.columns.summary import summarised
from runner.data.spec import FEATURES
from runner.data.splits import aligned
from runner.plugins.registry import COLUMNS
from runner.validation import adapter

_ROWS_IN_CACHE = 8192


def encoder_class(kind: str) -> type[ColumnEncoder]:
    """Return the encoder that is registered for a kind of column."""
    return COLUMNS.get(kind, ("data", "columns")).target  # type: ignore[return-value]


def encoder_classes() -> list[type[ColumnEncoder]]:
    """Return the encoders of all kinds, the user's first."""
    return [encoder_class(key) for key in COLUMNS.users | COLUMNS.built_ins]


def _to_json(encoder: ColumnEncoder) -> JsonObject:
    return {"kind": encoder.kind, **adapter(type(encoder)).dump_python(encoder, mode="json")}


def _from_json(stored: JsonObject) -> ColumnEncoder:
    return adapter(encoder_class(stored["kind"])).validate_python(stored)


StoredEncoder = Annotated[ColumnEncoder, pydantic.PlainValidator(_from_json), pydantic.PlainSerializer(_to_json)]


@dataclass(frozen=True)
class TableEncoder:
    """Makes one vector a row of all the input columns, but for those that are inputs of their own."""

    features: list[StoredEncoder]
    gaps: list[Scaler] = field(default_factory=list)  # between successive date columns, such as a trip's duration
    effects: list[list[list[float]]] = field(default_factory=list)  # [columns `with_effects`, outputs, 1 + categories]

    @property
    def with_effects(self) -> list[CategoryEncoder]:
        """The columns with so many categories that each one's effect on the target is an input."""
        return [each for each in self.features if isinstance(each, CategoryEncoder) and each.has_effects]

    @property
    def own_inputs(self) -> dict[str, ColumnEncoder]:
        """The columns that stand beside the vector, by the model's names for them: `text_1`, `text_2` and so on."""
        own = (each for each in self.features if each.is_own_input)
        return {f"{each.kind}_{position}": each for position, each in enumerate(own, 1)}

    def fit(self, columns: pl.DataFrame) -> "TableEncoder":
        """Return this encoder fitted to the training split's columns."""
        pairs = ((each, columns[each.column]) for each in self.features)
        features = [replace(each, seen=Seen(x.null_count() / len(x))).fit(x) for each, x in pairs]
        features = summarised(features, columns)
        dates = {each.column: columns[each.column].to_numpy() for each in features if each.cells == "date"}
        return TableEncoder(features, [Scaler.fit(gap) for gap in self._gaps(dates)])

    def transform(self, columns: pl.DataFrame) -> Any:
        """Return the model's inputs. The vectors are float32, of the shape [rows, inputs]."""
        arrays = {each.column: each.to_array(columns[each.column]) for each in self.features}

        def blocks(rows: slice) -> list[Array]:
            return self._blocks({name: values[rows] for name, values in arrays.items()}, np)

        if not (empty := blocks(slice(0))):
            return self._inputs(None, arrays)
        zeros = np.broadcast_to(np.float32(0), (columns.height, sum(block.shape[1] for block in empty)))
        encoded = aligned(zeros, "float32")  # so that training needs no copy
        for start in range(0, len(encoded), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            np.concatenate(blocks(rows), axis=1, out=encoded[rows])
        return self._inputs(encoded, arrays)

    def layers(self, arrays: Mapping[str, Tensor]) -> Any:
        """Do in Keras what `transform` does, given what each column's own layers have made of it."""
        from keras import ops

        blocks = [ops.cast(block, "float32") for block in self._blocks(arrays, ops)]
        return self._inputs(ops.concatenate(blocks, axis=-1) if blocks else None, arrays)

    def _inputs(self, vectors: Values | None, arrays: Mapping[str, Values]) -> Any:
        own = {name: arrays[each.column] for name, each in self.own_inputs.items()}
        return ({} if vectors is None else {FEATURES: vectors}) | own if own else vectors

    def _blocks(self, arrays: Mapping[str, Values], ops: ModuleType) -> list[Values]:
        joined = (each for each in self.features if not each.is_own_input)
        blocks = [block for each in joined for block in each.encode(arrays[each.column], ops)]
        for scaler, gap in zip(self.gaps, self._gaps(arrays), strict=True):
            blocks += [ops.expand_dims(part, -1) for part in scaler.apply(gap, ops)]
        for each, table in zip(self.with_effects, self._effect_tables, strict=False):  # last, for `learn_effects`
            blocks.append(ops.take(table, arrays[each.column] + 1, axis=0))
        return blocks

    @cached_property
    def _effect_tables(self) -> list[Array]:
        return [np.array(each, np.float32).T for each in self.effects]

    def _gaps(self, arrays: Mapping[str, Values]) -> list[Values]:
        dates = [arrays[each.column] for each in self.features if each.cells == "date"]
        return [earlier - later for earlier, later in itertools.pairwise(dates)]
