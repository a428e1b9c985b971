"""Arithmetic that is written once for arrays, tensors and Keras's symbolic tensors."""

from collections.abc import Sequence

import numpy as np

from runner.aliases import Array, Tensor


def dtype_of(values: Tensor) -> str:
    """Return the name of the values' type."""
    return str(getattr(values.dtype, "name", values.dtype))


def constant_like(values: Tensor, numbers: Sequence[float]) -> Array:
    """Return numbers to compute with `values`: in a tensor's own type, which Keras can store, or else in float64."""
    return np.array(numbers, float if isinstance(values, np.ndarray) else dtype_of(values))
