"""Moving variables to and from the arrays of a checkpoint."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.compat.layers import model_variables, refresh_constants, same_digests, vocabulary_digests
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


def fits(variables: Sequence[Any], arrays: Sequence[Any]) -> bool:
    return [tuple(each.shape) for each in variables] == [each.shape for each in arrays]


def require_same_vocabularies(digests: Sequence[Any], arrays: dict[str, list[Any]]) -> None:
    if not same_digests(digests, arrays.get("vocabulary", [])):
        fix = "Build it from Data(info=...), which the run stores"
        raise UsageError(f"A layer's vocabulary is not the one that the checkpoint was trained with. {fix}.")


def load_for_use(model: keras.Model, checkpoint: Checkpoint) -> None:
    require_same_vocabularies(vocabulary_digests(model), checkpoint.arrays)
    assign_all(model_variables(model), weights_for_use(checkpoint), "model")
    refresh_constants(model)


def as_numbers(array: Any) -> Any:
    return array.view(tf.bfloat16.as_numpy_dtype) if array.dtype == np.uint16 else array


def weights_for_use(checkpoint: Checkpoint) -> list[Any]:
    """The model's variables, with the moving averages in place of the weights if the run kept any."""
    arrays = list(checkpoint.arrays.get("model", []))
    for weight, average in checkpoint.state["averages"]:
        arrays[weight] = checkpoint.arrays["optimizer"][average]
    return arrays
