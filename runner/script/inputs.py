"""The arguments of `fit`, and turning its data into splits."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.data.fingerprint import hash_arrays
from runner.data.spec import Data
from runner.errors import DataError, UsageError
from runner.hooks.base import Hook
from runner.script.first_weights import weights_digest

Stream: TypeAlias = tf.data.Dataset | keras.utils.PyDataset
Arrays = tuple[object, object, object]  # x, y and weights: each None, an array, or a tuple or dict of arrays
_DEFAULT_BATCH_SIZE = 32


class UnsuitedError(UsageError):
    """The engine can't take a call of `fit`. Nothing has been written."""


@dataclass(frozen=True)
class FitCall:
    """A call of `keras.Model.fit`, by that method's names. A History is among its callbacks."""

    model: keras.Model
    keras_fit: Callable[..., object]
    x: object
    y: object
    batch_size: int | None
    epochs: int
    verbose: int | str
    callbacks: list[keras.callbacks.Callback]
    validation_split: float
    validation_data: object
    shuffle: bool
    class_weight: Mapping[int, float] | None
    sample_weight: object
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: int | Sequence[int]
    seed: int | None = None  # which only `runner.fit` takes

    @classmethod
    def of(cls, model: keras.Model, keras_fit: Callable[..., object], arguments: dict[str, Any]) -> "FitCall":
        """Return the call with these arguments. Scripts often compute a count with NumPy."""
        given = arguments["callbacks"]
        listed = keras.tree.flatten(given.callbacks if isinstance(given, keras.callbacks.CallbackList) else given or [])
        for callback in listed:
            if not isinstance(callback, keras.callbacks.Callback):
                advice = " Give a runner.Hook under `hooks`." if isinstance(callback, Hook) else ""
                raise UsageError(f"callbacks takes instances of keras.callbacks.Callback, not {callback!r}.{advice}")
        if not any(isinstance(each, keras.callbacks.History) for each in listed):
            listed.append(keras.callbacks.History())
        plain = {name: each.item() for name, each in arguments.items() if isinstance(each, np.generic)}
        return cls(model, keras_fit, **arguments | plain | {"callbacks": listed})

    @property
    def history(self) -> keras.callbacks.History:
        """What the call returns."""
        return next(each for each in self.callbacks if isinstance(each, keras.callbacks.History))

    def run_in_keras(self, **changes: object) -> None:
        """Make the call to Keras's own `fit`."""
        arguments = {name: each for name, each in vars(self).items() if name not in ("model", "keras_fit", "seed")}
        self.keras_fit(self.model, **arguments | changes)

    def mark(self) -> object:
        """Return what is equal for two calls with the same weights and data. Weights yet to be drawn count by seed."""
        return weights_digest(self.model.weights), self.model.built or random.getstate(), self.describe_data()

    def describe_data(self) -> dict[str, str]:
        """Return what can be told of the data without reading a stream."""
        parts = tf.nest.flatten((self.x, self.y, self.sample_weight), expand_composites=True)
        held = [each for each in parts if isinstance(each, np.ndarray | tf.Tensor) and not isinstance(self.x, Stream)]
        held += [each.tocsr().data for each in parts if hasattr(each, "tocsr")]
        numbers = [array for array in map(np.asarray, held) if array.dtype != object]
        return {"kind": type(self.x).__name__, "content": hash_arrays(numbers)[:12]}


def _split(x: object, y: object = None, weights: object = None, subject: str = "x") -> Arrays | Stream:
    """Return a dataset as it is, and anything else as NumPy arrays."""
    if x is None:
        raise UsageError("runner.fit needs data: give x.")
    if not isinstance(x, Stream):
        return _structure(x, subject), _structure(y, "y"), _structure(weights, "sample_weight")
    for name, given in (("y", y), ("sample_weight", weights)):
        if given is not None:
            raise UsageError(f"{name} can't be given beside a {type(x).__name__}. Have the dataset yield it.")
    return x


def default_batch_size(split: object, steps: int | None) -> int:
    """Return 32 or, for arrays that are to take so many steps, the size that divides them into those."""
    if not steps or not isinstance(split, tuple):
        return _DEFAULT_BATCH_SIZE
    return math.ceil(_training_rows(split, 0) / steps)


def as_data(call: FitCall) -> Data:
    """Return the splits. As in `fit`, `validation_data` overrides `validation_split`, which takes the last rows."""
    train = _split(call.x, call.y, call.sample_weight)
    if call.validation_data is not None:
        return Data(train, _validation_split(call.validation_data))
    return Data(*_cut(train, call.validation_split)) if call.validation_split else Data(train)


def _validation_split(given: object) -> Arrays | Stream:
    parts = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(parts) <= 3:
        raise UsageError(f"validation_data should be (x, y) or (x, y, sample_weight), but it has {len(parts)} parts.")
    x, y, weights = (*parts, None, None)[:3]
    return _split(x, y, weights, "validation_data")


def _cut(train: Arrays | Stream, fraction: float) -> tuple[Arrays, Arrays]:
    if isinstance(train, Stream):
        raise UsageError(f"validation_split needs arrays, not a {type(train).__name__}. Give validation_data instead.")
    rows, kept = _training_rows(train, 0), _training_rows(train, fraction)
    if not 0 < kept < rows:
        raise UsageError(f"validation_split={fraction} leaves {max(0, kept)} of {rows} rows to train on.")
    return _rows(train, slice(kept)), _rows(train, slice(kept, None))


def _training_rows(arrays: Arrays, fraction: float) -> int:
    return math.floor(len(keras.tree.flatten(arrays[0])[0]) * (1.0 - fraction))


def _rows(arrays: Arrays, rows: slice) -> Arrays:
    selected: Arrays = keras.tree.map_structure(lambda array: None if array is None else array[rows], arrays)
    return selected


def _structure(value: object, subject: str) -> Array | tuple[Array, ...] | dict[str, Array] | None:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {name: _array(each, f"{subject}[{name!r}]") for name, each in value.items() if each is not None}
    if _is_list_of_arrays(value):
        return tuple(_array(each, f"{subject}[{index}]") for index, each in enumerate(value))
    return _array(value, subject)


def _is_list_of_arrays(value: object) -> TypeGuard[Sequence[object]]:
    """Whether a list holds several inputs, as opposed to the rows of one."""
    return isinstance(value, list | tuple) and bool(value) and len(getattr(value[0], "shape", ())) > 0


def _array(value: object, subject: str) -> Array:
    """Return an array, a tensor, a list of numbers, or a pandas or Polars frame or series as a NumPy array."""
    kind = type(value).__name__
    if isinstance(value, Iterator) or kind == "DataLoader":
        fix = "A keras.utils.PyDataset can, and so can tf.data.Dataset.from_generator"
        raise UnsuitedError(f"{subject} is a {kind}, which can't be read again. {fix}.")
    if isinstance(value, tf.SparseTensor | tf.RaggedTensor) or hasattr(value, "tocsr"):
        raise UnsuitedError(f"{subject} is a {kind}, not a dense array.")
    if isinstance(value, Mapping) or _is_list_of_arrays(value):
        raise UsageError(f"{subject} is itself a {kind} of arrays, not one flat dict or list.")
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value
    try:
        array = np.asarray(value)
        array = _typed(array) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise DataError(f"{subject} can't be made an array of numbers or of text: {error}") from None
    return array[:, None] if kind == "Series" else array  # Keras gives a series a second axis


def _typed(array: Array) -> Array:
    """Return an array of objects as text if it holds text, and otherwise as floats, as for a mixed frame."""
    first = next(array.flat, None)
    if isinstance(first, bytes):
        return array.astype(bytes)
    return array.astype(str if isinstance(first, str) else keras.config.floatx())
