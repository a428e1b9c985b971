"""Turning the data arguments of `fit` into splits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias, TypeGuard

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.data.spec import Data
from runner.errors import DataError, UsageError

Stream: TypeAlias = tf.data.Dataset | keras.utils.PyDataset
Arrays = tuple[object, object, object]  # x, y and weights: each None, an array, or a tuple or dict of arrays
_DEFAULT_BATCH_SIZE = 32


def split(x: object, y: object = None, weights: object = None, subject: str = "x") -> Arrays | Stream:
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


def as_data(train: Arrays | Stream, fraction: float, validation: object) -> Data:
    """Return the splits. As in `fit`, `validation_data` overrides `validation_split`, which takes the last rows."""
    held_out = None
    if validation is not None:
        held_out = _validation_split(validation)
    elif fraction:
        train, held_out = _cut(train, fraction)
    return Data(train, held_out)


def _validation_split(given: object) -> Arrays | Stream:
    parts = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(parts) <= 3:
        raise UsageError(f"validation_data should be (x, y) or (x, y, sample_weight), but it has {len(parts)} parts.")
    x, y, weights = (*parts, None, None)[:3]
    return split(x, y, weights, "validation_data")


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
        fix = "Make it a keras.utils.PyDataset, or wrap its function in tf.data.Dataset.from_generator"
        raise UsageError(f"{subject} is a {kind}, which can't be read again for a resume. {fix}.")
    if isinstance(value, tf.SparseTensor | tf.RaggedTensor) or hasattr(value, "tocsr"):
        raise UsageError(f"{subject} is a {kind}. Make it dense, or give it as a batched tf.data.Dataset.")
    if isinstance(value, Mapping) or _is_list_of_arrays(value):
        raise UsageError(f"{subject} is itself a {kind} of arrays. Give the inputs as one flat dict, or one list.")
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
