"""Moving variables to and from the arrays of a checkpoint."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from runner.errors import UsageError
from runner.rundir.checkpoints import Checkpoint


def read_all(variables: Sequence[Any]) -> list[Any]:
    """safetensors' NumPy side has no bfloat16, so that is kept as its bits."""
    arrays = (np.asarray(variable.numpy()) for variable in variables)
    return [array.view(np.uint16) if array.dtype.name == "bfloat16" else array for array in arrays]


def assign_all(variables: Sequence[Any], arrays: Sequence[Any], group: str) -> None:
    expected, found = ([tuple(each.shape) for each in side] for side in (variables, arrays))
    if expected != found:
        pairs = zip(expected, found, strict=False)
        cause = next(
            (f"{new} against {old}" for new, old in pairs if new != old), f"{len(expected)} against {len(found)}"
        )
        raise UsageError(f"The {group} variables no longer fit the checkpoint: {cause}. Has the model's code changed?")
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(as_numbers(array))


def as_numbers(array: Any) -> Any:
    return array.view(tf.bfloat16.as_numpy_dtype) if array.dtype == np.uint16 else array


def weights_for_use(checkpoint: Checkpoint) -> list[Any]:
    """The model's variables, with the moving averages in place of the weights if the run kept any."""
    arrays = list(checkpoint.arrays.get("model", []))
    for weight, average in checkpoint.state["averages"]:
        arrays[weight] = checkpoint.arrays["optimizer"][average]
    return arrays
