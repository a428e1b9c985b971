"""One layer or sub-model to export alone: for --part, and to find the layer that a format fails on."""

import tempfile
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.data.preprocessor import ServingInputs, Tensors
from runner.data.spec import UNNAMED, Target, named, unnamed
from runner.errors import UsageError, suggest
from runner.inference.export.agreement import MODEL_ERRORS, write_checked
from runner.inference.export.formats.base import ExportError, Format
from runner.inference.export.servable import Results, Servable, WholeModel, by_name
from runner.internals.layers import all_layers, before_each_call, sublayers

_ROWS, _ANY_SIZE = 4, 16  # of made-up inputs
_MOST_SUSPECTS = 30  # each takes up to a few seconds


class FirstPart(WholeModel):
    """A layer that the model's inputs go straight into. It keeps the preprocessing, without which it is of no use."""

    def __init__(self, whole: WholeModel, layer: keras.Layer) -> None:
        super().__init__(whole.original, whole.predictor)
        self._whole, self.model = whole, layer

    def serving_inputs(self, is_served: bool) -> ServingInputs:
        return self._whole.serving_inputs(is_served)

    def results(self, inputs: Tensors) -> Results:
        return by_name(self._outputs(inputs))

    def as_keras(self) -> keras.Model:
        inputs, encoded = self.predictor.exported_inputs() or (self.predictor.spec.keras_inputs(),) * 2
        return keras.Model(inputs, self._outputs(encoded))

    def from_keras(self, outputs: Tensors) -> Results:
        return by_name(outputs)

    @property
    def examples(self) -> dict[str, Array] | None:
        return self._whole.examples

    def expected(self) -> dict[str, Array]:
        return _as_arrays(self.results(unnamed(_example_batch(self._whole))))

    @property
    def targets(self) -> dict[str, Target]:
        return {}

    def _outputs(self, inputs: Tensors) -> Tensors:
        return self.model(unnamed(self.predictor.spec.scale_inputs(named(inputs))))


class InnerPart(Servable):
    """Any other layer. It takes tensors like `given`, its first argument."""

    def __init__(self, whole: WholeModel, layer: keras.Layer, given: Tensors) -> None:
        self.predictor, self.model, self._is_list = whole.predictor, layer, isinstance(given, list)
        self._given = named(tuple(given) if self._is_list else given)

    def serving_inputs(self, is_served: bool) -> ServingInputs:
        return ServingInputs.of(self._keras_inputs())

    def results(self, inputs: Tensors) -> Results:
        return by_name(self._outputs(named(inputs)))

    def as_keras(self) -> keras.Model:
        inputs = self._keras_inputs()
        return keras.Model(unnamed(inputs), self._outputs(inputs))

    @property
    def examples(self) -> dict[str, Array]:
        return _as_arrays(self._given)

    def expected(self) -> dict[str, Array]:
        return _as_arrays(by_name(self._outputs(self._given)))

    def _keras_inputs(self) -> dict[str, Tensor]:
        declared = _declared_inputs(self.model)
        like = declared if declared and declared.keys() == self._given.keys() else self._given
        return {
            name: keras.Input(
                tuple(each.shape[1:]), dtype=keras.backend.standardize_dtype(each.dtype), name=name or None
            )
            for name, each in like.items()
        }

    def _outputs(self, inputs: dict[str, Tensor]) -> Tensors:
        return self.model(list(unnamed(inputs)) if self._is_list else unnamed(inputs))


def part_of(whole: WholeModel, name: str) -> Servable:
    """Return the layer that has this name, or that a model holds in an attribute of this name."""
    if len(whole.predictor.members) > 1:
        first = whole.predictor.members[0].folder.shown
        raise UsageError(
            f"--part {name}: each fold has its own, and they have no mean. Export it from one, as {first}."
        )
    layer = whole.model
    for step in name.split("/"):
        layer = _find(layer, step)
    given = _first_arguments(whole).get(layer)
    if given is None:
        return InnerPart(whole, layer, _made_up_inputs(layer, name))
    inputs = tf.nest.flatten(unnamed(whole.predictor.spec.scale_inputs(_example_batch(whole))))
    is_first = len(inputs) == len(flat := tf.nest.flatten(given)) and all(map(_is_same, inputs, flat))
    return FirstPart(whole, layer) if is_first else InnerPart(whole, layer, given)


def failing_layer(form: Format, whole: WholeModel, within: keras.Layer, folder: Path) -> keras.Layer | None:
    """Return the innermost layer that can't be exported even on its own. The user's own are tried first."""
    inside, called = set(all_layers(within)), _first_arguments(whole)
    suspects = [each for each in reversed(called) if each in inside and not _is_plain_container(each)]
    suspects.sort(key=is_stock)
    for layer in suspects[:_MOST_SUSPECTS]:
        part = InnerPart(whole, layer, called[layer])
        with tempfile.TemporaryDirectory(dir=folder) as scratch, suppress(*MODEL_ERRORS):
            part.expected()  # which fails for a layer that needs further arguments
            try:
                write_checked(form, part, Path(scratch, f"layer{form.suffix}"))
            except ExportError:
                return layer
    return None


def is_stock(layer: keras.Layer) -> bool:
    """Whether the layer runs only Keras's own code."""
    return type(layer).__module__.startswith("keras.") and not isinstance(layer, keras.layers.Lambda)


def _is_plain_container(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.Model) and is_stock(layer)


def _find(outer: keras.Layer, name: str) -> keras.Layer:
    """Return the least deeply nested layer of a name."""
    level, known = [outer], list[str]()
    while level:
        pairs = [pair for each in level for pair in _children(each)]
        found = list(dict.fromkeys(layer for key, layer in pairs if key == name))
        if len(found) > 1:
            raise UsageError(f"--part {name}: several layers have that name. Give the outer one too, as OUTER/{name}.")
        if found:
            return found[0]
        level, known = list(dict.fromkeys(layer for _, layer in pairs)), [*known, *(key for key, _ in pairs)]
    raise UsageError(f"--part {name}: the model has no such layer. {suggest(name, dict.fromkeys(known))}")


def _children(layer: keras.Layer) -> list[tuple[str, keras.Layer]]:
    held = [(key, each) for key, each in vars(layer).items() if isinstance(each, keras.Layer) and key[0] != "_"]
    inner = [each for each in sublayers(layer) if not isinstance(each, keras.layers.InputLayer)]
    return [*held, *((each.name, each) for each in inner)]


def _example_batch(whole: WholeModel) -> dict[str, Tensor]:
    return {name: tf.constant(x) for name, x in whole.example_split().take(slice(None))["x"].items()}


def _first_arguments(whole: WholeModel) -> dict[keras.Layer, Tensors]:
    """Return what each layer is given when the model predicts the examples. Nothing, if it can't."""
    called: dict[keras.Layer, Tensors] = {}

    def record(layer: keras.Layer, given: object) -> None:
        if all(isinstance(each, tf.Tensor) and each.shape for each in tf.nest.flatten(given)):
            called.setdefault(layer, given)

    with suppress(UsageError, *MODEL_ERRORS), before_each_call(record):
        if whole.examples:
            whole.predictor.outputs(_example_batch(whole))
    return called


def _declared_inputs(layer: keras.Layer) -> dict[str, Tensor] | None:
    """Return the symbolic inputs of a functional or sequential model."""
    if not (isinstance(layer, keras.Function | keras.Sequential) and layer.built):
        return None
    inputs = layer.inputs[0] if len(layer.inputs) == 1 else layer.input
    return named(tuple(inputs) if isinstance(inputs, list) else inputs)


def _made_up_inputs(layer: keras.Layer, name: str) -> Tensors:
    """Return inputs for a layer that prediction doesn't call, such as a critic, in the shapes it was built on."""
    built_on = (layer.get_build_config() or {}).get("input_shape")
    declared = _declared_inputs(layer) or (built_on and {UNNAMED: keras.KerasTensor(built_on)})
    if not declared:
        raise UsageError(f"--part {name}: nothing shows what it takes. Begin it with a keras.Input.")

    def values(like: Tensor) -> Tensor:
        shape = (_ROWS, *(size or _ANY_SIZE for size in like.shape[1:]))
        return tf.cast(np.random.default_rng(0).uniform(0, 2, shape), like.dtype)

    given = unnamed({key: values(each) for key, each in declared.items()})
    return list(given) if isinstance(given, tuple) else given


def _is_same(one: Tensor, other: Tensor) -> bool:
    return bool(one.shape == other.shape and np.array_equal(tf.cast(one, other.dtype), other))


def _as_arrays(tensors: dict[str, Tensor]) -> dict[str, Array]:
    return {name: np.asarray(each) for name, each in tensors.items()}
