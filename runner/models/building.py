"""Building a config's model so that all its variables exist, in the same order every time."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Tensor
from runner.config.schema import Choice
from runner.data.generators import restoring
from runner.data.prepare import precision_of
from runner.data.spec import DataSpec, Input, unnamed
from runner.errors import bad_setting, first_lines
from runner.internals.layers import all_layers
from runner.internals.masks import recurrent_layers_passing_masks
from runner.internals.session import separate_session, standard_settings
from runner.models.context import BuildContext
from runner.plugins.signatures import read_signature
from runner.plugins.user_code import is_users_fault

_NAME = ("model", "name")
_SAMPLE_ROWS = 2
_PENALTY, _TEACHER = "training_penalty", "training_teacher"


def build_model(
    architecture: Choice,
    spec: DataSpec,
    policy: str,
    batch_size: int,
    context: BuildContext | None = None,
    recurrent_masks: bool = True,
) -> keras.Model:
    """Return the config's model, built. Call this inside `own_session`."""
    component = architecture.component
    parameters, context = read_signature(component.target).parameters, context or BuildContext()
    supplied = {name: context if parameters[name].annotation is BuildContext else spec for name in component.supplied}
    passes_masks = recurrent_masks and component.name != "script"  # which has trained with its layers as it made them
    with dtype_policy(policy), recurrent_layers_passing_masks() if passes_masks else nullcontext():
        model = component.target(**supplied, **architecture.parameters)
        if not isinstance(model, keras.Model):
            raise bad_setting(_NAME, f"{component.name} must give a keras.Model, not {type(model)}.")
        if has_forward_pass(model) and not _is_built_from_inputs(model):
            _call_once(model, spec, batch_size if stateful_layers(model) else _SAMPLE_ROWS)
    return model


@contextmanager
def dtype_policy(name: str) -> Iterator[None]:
    """Give this policy to the layers that are made inside the block."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


@contextmanager
def own_session(seed: int, policy: str) -> Iterator[None]:
    """Give the block new layer names, seeded generators and Keras's default settings, and the caller its own back."""
    with restoring(), separate_session(seed), standard_settings(precision_of(policy)):
        random.seed(seed)
        np.random.seed(seed)
        yield


def start_afresh(seed: int) -> None:
    """Restart all seeds and automatic names, and TensorFlow's random operations, whatever ran before.

    Call it outside a strategy's scope, which it would end.
    """
    policy = keras.config.dtype_policy()
    keras.utils.clear_session(free_memory=False)
    keras.config.set_dtype_policy(policy)
    keras.utils.set_random_seed(seed)


def overrides(model: keras.Model, method: str) -> bool:
    """Whether the model's class has its own version of a method of `keras.Model`."""
    return getattr(type(model), method) is not getattr(keras.Model, method)


def has_forward_pass(model: keras.Model) -> bool:
    """Whether the model can be called. One with its own `train_step` may do without `call`."""
    return overrides(model, "call") or not overrides(model, "train_step")


def stateful_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the recurrent layers that carry their state from one batch to the next."""
    return [layer for layer in all_layers(model) if isinstance(layer, keras.layers.RNN) and layer.stateful]


def recurrent_states(model: keras.Model) -> list[tf.Variable]:
    """Return the variables in which stateful layers keep their state."""
    return [state.value for layer in stateful_layers(model) for state in tf.nest.flatten(layer.states or [])]


def has_fixed_batch(model: keras.Model) -> bool:
    """Whether the model's inputs name a batch size."""
    inputs = model.inputs if isinstance(model, keras.Function | keras.Sequential) else ()
    return any(each.shape[0] is not None for each in inputs)


def input_signature(spec: DataSpec) -> object:
    """Return the tensor specs of a batch, nested as the model takes its inputs."""

    def signature(each: Input) -> tf.TypeSpec:
        return (tf.SparseTensorSpec if each.sparse else tf.TensorSpec)((None, *each.shape), each.dtype)

    return unnamed({name: signature(each) for name, each in spec.inputs.items()})


def _is_built_from_inputs(model: keras.Model) -> bool:
    return (isinstance(model, keras.Function | keras.Sequential) or hasattr(model, "is_built_whole")) and model.built


def _call_once(model: keras.Model, spec: DataSpec, rows: int) -> None:
    """Build the model on zeros. A source's own batch keeps its size, since it may be one whole graph."""

    def sample(each: Input) -> Tensor:
        shape = (rows if each.sample_rows is None else each.sample_rows, *each.sample_shape)
        if each.sparse:
            return tf.SparseTensor(tf.zeros((0, len(shape)), tf.int64), tf.zeros(0, each.dtype), shape)
        return tf.zeros(shape, each.dtype)

    try:
        inputs = unnamed({name: sample(each) for name, each in spec.inputs.items()})
        model(inputs)
        if not all(layer.built for layer in all_layers(model)):  # some may be for training alone; a trace runs nothing
            with suppress(tf.errors.OperatorNotAllowedInGraphError, AttributeError):
                tf.function(lambda: model(inputs, training=True), autograph=False).get_concrete_function()
    except (ValueError, TypeError, NotImplementedError, tf.errors.OpError) as error:
        if is_users_fault(error):
            raise
        cause = f"the model can't take inputs of the shape {spec.input_shape}: {first_lines(error)}"
        raise bad_setting(_NAME, cause) from error


def penalise_in_training(layer: keras.layers.Dense, l1: float) -> None:
    """Add `l1 × Σ|w|` over the layer's kernel to the training loss alone. A saved model doesn't keep it.

    A Keras regularizer also adds to `val_loss` and the test's loss, which then can't be set beside another model's.
    """
    if l1:
        vars(layer)[_PENALTY] = keras.regularizers.L1(l1)


def training_penalties(model: keras.Model) -> list[Tensor]:
    """Return the current value of each such penalty in the model."""
    layers = (layer for layer in all_layers(model) if _PENALTY in vars(layer) and layer.trainable)
    return [vars(layer)[_PENALTY](layer.kernel) for layer in layers]


class Lesson(NamedTuple):
    """A batch of a model whose parts each learn from their own errors, and not from those of its output."""

    outputs: Tensor  # the model's, for the metrics
    labels: Tensor  # from here on for the loss, with the parts one after the other
    predicted: Tensor
    weights: Tensor
    unit: Tensor  # in which each error is measured


Teacher = Callable[[Tensor, Tensor, Tensor], Lesson]  # from a batch's inputs, labels and weights


def teach_by(model: keras.Model, teacher: Teacher) -> None:
    """Have the training step call this in place of the model. A saved model doesn't keep it."""
    vars(model)[_TEACHER] = teacher


def teacher_of(model: keras.Model) -> Teacher | None:
    """Return what `teach_by` has set."""
    teacher: Teacher | None = vars(model).get(_TEACHER)
    return teacher
