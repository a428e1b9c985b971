"""Checking that a preprocessor's `export` makes the same inputs for the model as its `transform`."""

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Note, Tensor
from runner.data.preprocessor import Preprocessor, Tensors
from runner.data.spec import UNNAMED, DataSpec, named
from runner.errors import UsageError, first_lines

_TOLERANCE = 1e-4  # relative, or absolute near 0; the two may round differently


def check_preprocessing(preprocessor: Preprocessor[object], spec: DataSpec, warn: Note) -> None:
    """Refuse an `export` that gives other shapes than the model takes, or other values than `transform`."""
    exported, owner = preprocessor.export(spec), type(preprocessor).__name__
    if exported is None:
        return
    if not isinstance(exported, tuple) or len(exported) != 2 or not all(map(_is_symbolic, exported)):
        raise UsageError(f"{owner}.export must return two things: its keras.Inputs, and what it computes from them.")
    _require_shapes(named(exported[1]), spec, owner)
    if examples := preprocessor.export_examples():
        expected = named(preprocessor.transform(examples[0]))
        for name, values in named(_run(exported, examples[1], owner)).items():
            # A table's export blanks the characters that the model doesn't know. The file's own check covers that.
            if not (preprocessor.is_built_in and name in spec.text_inputs):
                _require_values(np.asarray(values), np.asarray(expected[name]), name, owner)
    elif not preprocessor.is_built_in:
        warn(f"Nothing shows that {owner}.export agrees with transform. Define export_examples to have it checked.")


def _is_symbolic(tensors: object) -> bool:
    return all(isinstance(each, keras.KerasTensor) for each in keras.tree.flatten(tensors))


def _require_shapes(encoded: dict[str, Tensor], spec: DataSpec, owner: str) -> None:
    if encoded.keys() != spec.inputs.keys():
        found, wanted = (
            "one tensor" if UNNAMED in names else f"a dict with {', '.join(names)}" for names in (encoded, spec.inputs)
        )
        raise UsageError(f"{owner}.export computes {found}, but transform gave the model {wanted}.")
    for name, tensor in encoded.items():
        shape = (None, *spec.inputs[name].shape)
        if not tf.TensorShape(shape).is_compatible_with(tensor.shape):
            raise UsageError(
                f"{owner}.export computes the shape {tensor.shape}{_of(name)}, but transform gave the model {shape}."
            )


def _run(exported: tuple[Tensors, Tensors], values: object, owner: str) -> Tensors:
    """Return what the exported layers make of values for their inputs."""
    inputs, given = named(exported[0]), named(values)
    if inputs.keys() != given.keys():
        wanted = "one array" if UNNAMED in inputs else f"a dict with {', '.join(inputs)}"
        raise UsageError(f"{owner}.export_examples must give the inputs of export as {wanted}.")
    try:
        tensors = [tf.constant(given[name], each.dtype) for name, each in inputs.items()]
        return keras.Model(list(inputs.values()), exported[1])(tensors)
    except (TypeError, ValueError, tf.errors.OpError) as error:
        raise UsageError(f"{owner}.export can't take the values of export_examples: {first_lines(error)}") from error


def _require_values(found: Array, expected: Array, name: str, owner: str) -> None:
    if found.shape != expected.shape:
        cause = f"export gives the shape {found.shape}{_of(name)}, and transform {expected.shape}"
        raise UsageError(f"For the examples of {owner}.export_examples, {cause}.")
    if expected.dtype.kind in "OSUT":
        as_text = np.vectorize(tf.compat.as_text, otypes=[object])
        found, expected = as_text(found.astype(object)), as_text(expected.astype(object))
        differs = found != expected
    else:
        differs = ~np.isclose(found, expected, _TOLERANCE, _TOLERANCE, equal_nan=True)
    if differs.any():
        at = tuple(np.argwhere(differs)[0].tolist())
        raise UsageError(
            f"{owner}.export disagrees with transform, so the file would predict differently from the run. For the "
            f"examples of export_examples, it gives {found[at]} at {list(at)}{_of(name)}, and transform {expected[at]}."
        )


def _of(name: str) -> str:
    return "" if name == UNNAMED else f" for {name!r}"
