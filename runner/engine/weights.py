"""Moving variables to and from the arrays of a checkpoint."""

from collections.abc import Collection, Sequence

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.errors import UsageError
from runner.internals.layers import (
    all_layers,
    model_variables,
    own_weights,
    refresh_constants,
    same_digests,
    set_trainable_alone,
    vocabulary_digests,
)
from runner.rundir.checkpoints import AVERAGES, SWAPPED, UNFROZEN, Checkpoint
from runner.rundir.tensor_file import Arrays, shapes_of


def read_all(variables: Sequence[tf.Variable]) -> list[Array]:
    """Return the variables' values.

    On a CPU they are views. They stay as they are, since TensorFlow copies a shared buffer before it changes it.
    """
    return [as_stored(variable.read_value()) for variable in variables]


def as_stored(tensor: tf.Tensor) -> Array:
    """Return a tensor as an array. bfloat16, which safetensors' NumPy side lacks, is given as its bits."""
    array = np.asarray(tensor)
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array


def assign_all(variables: Sequence[tf.Variable], arrays: Sequence[Array], group: str) -> None:
    """Assign `arrays` to `variables`, or raise `UsageError`, naming the `group`, if their shapes differ."""
    expected, found = [tuple(each.shape) for each in variables], shapes_of(arrays)
    if expected != found:
        pairs = zip(expected, found, strict=False)
        cause = next(
            (f"{new} against {old}" for new, old in pairs if new != old), f"{len(expected)} against {len(found)}"
        )
        raise UsageError(f"The {group} variables no longer fit the checkpoint: {cause}. Has the model's code changed?")
    for index, variable in enumerate(variables):  # so that only one stored array is in memory at a time
        variable.assign(as_numbers(arrays[index]))


def fits(variables: Sequence[tf.Variable], arrays: Sequence[Array]) -> bool:
    """Return whether `arrays` have the shapes of `variables`."""
    return [tuple(each.shape) for each in variables] == shapes_of(arrays)


def require_same_vocabularies(digests: Sequence[Array], arrays: Arrays) -> None:
    """Raise `UsageError` unless a checkpoint's `arrays` hold these `digests` of the model's vocabularies."""
    if not same_digests(digests, arrays.get("vocabulary", [])):
        fix = "Build it from Data(info=...), which the run stores"
        raise UsageError(f"A layer's vocabulary is not the one that the checkpoint was trained with. {fix}.")


def load_for_use(model: keras.Model, checkpoint: Checkpoint) -> None:
    """Give `model` the weights of `checkpoint` that predictions use."""
    require_same_vocabularies(vocabulary_digests(model), checkpoint.arrays)
    assign_all(model_variables(model), weights_for_use(checkpoint), "model")
    refresh_constants(model)
    make_trainable(model, unfrozen_in(checkpoint.arrays))  # Keras adds a regularizer's loss only for those


def unfrozen_in(arrays: Arrays) -> dict[int, list[int]]:
    """Return the positions of a checkpoint's unfrozen weights, each with the optimizers' counts when that happened."""
    return {position: counts for table in arrays.get(UNFROZEN, []) for position, *counts in table.tolist()}


def make_trainable(model: keras.Model, positions: Collection[int]) -> None:
    """Unfreeze the layers that own the weights at these positions of `model.weights`, but no layer inside them."""
    weights = model.weights
    chosen = {id(weights[position]) for position in positions}
    for layer in all_layers(model) if chosen else ():
        if not layer.trainable and any(id(weight) in chosen for weight in layer.weights):
            set_trainable_alone(layer, True, with_weights=any(id(each) in chosen for each in own_weights(layer)))


def as_numbers(array: Array) -> Array:
    """Return a stored array with its real type: uint16 holds the bits of bfloat16."""
    return array.view(tf.bfloat16.as_numpy_dtype) if array.dtype == np.uint16 else array


def swapped_in(arrays: Arrays) -> set[int]:
    """Return the positions of the model's arrays that have changed places with their averages."""
    return {position for positions in arrays.get(SWAPPED, []) for position in positions.tolist()}


def weights_for_use(checkpoint: Checkpoint) -> list[Array]:
    """Return the model's arrays, with the averages in place of the weights if the run kept any."""
    stored = checkpoint.arrays
    arrays, swapped = list(stored.get("model", [])), swapped_in(stored)
    for index, (weight, position) in enumerate(checkpoint.state["averages"]):
        if weight not in swapped:
            arrays[weight] = stored[AVERAGES][index] if AVERAGES in stored else stored["optimizer"][position]
    return arrays
