"""Arithmetic that is written once for arrays, tensors and Keras's symbolic tensors."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from runner.aliases import Array, Tensor


def dtype_of(values: Tensor) -> str:
    """Return the name of the values' type."""
    return str(getattr(values.dtype, "name", values.dtype))


def constant_like(values: Tensor, numbers: Sequence[float]) -> Array:
    """Return numbers to compute with `values`: in a tensor's own type, which Keras can store, or else in float64."""
    return np.array(numbers, float if isinstance(values, np.ndarray) else dtype_of(values))


def elementwise(name: Literal["exp", "log"], values: Tensor) -> Tensor:
    """Apply NumPy's function of this name to an array, in float64, or Keras's to a tensor."""
    if isinstance(values, np.ndarray):
        return getattr(np, name)(values, dtype=float)
    import keras

    return getattr(keras.ops, name)(values)
