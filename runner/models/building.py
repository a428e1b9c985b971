"""Building a config's model so that all its variables exist, in the same order every time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import keras
import tensorflow as tf

from runner.compat.layers import all_layers
from runner.config.schema import Choice
from runner.data.spec import DataSpec, Input, unnamed
from runner.errors import bad_setting, first_lines
from runner.plugins.user_code import is_users_fault

_NAME = ("model", "name")


def build_model(architecture: Choice, spec: DataSpec, policy: str) -> keras.Model:
    """Call `start_afresh` first."""
    component = architecture.component
    with dtype_policy(policy):
        model = component.target(**dict.fromkeys(component.supplied, spec), **architecture.parameters)
        if not isinstance(model, keras.Model):
            raise bad_setting(_NAME, f"{component.name} must give a keras.Model, not {type(model)}.")
        if has_forward_pass(model) and not _is_built_from_inputs(model):
            _call_once(model, spec)
    return model


@contextmanager
def dtype_policy(name: str) -> Iterator[None]:
    """Layers take the policy in force when they are made."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def start_afresh(seed: int) -> None:
    """Layers get the same seeds and the same automatic names, whatever this process has built before.

    It would also end a strategy's scope.
    """
    policy = keras.config.dtype_policy()
    keras.utils.clear_session(free_memory=False)
    keras.config.set_dtype_policy(policy)
    keras.utils.set_random_seed(seed)


def overrides(model: keras.Model, method: str) -> bool:
    return getattr(type(model), method) is not getattr(keras.Model, method)


def has_forward_pass(model: keras.Model) -> bool:
    """A model with its own `train_step` may do without `call`."""
    return overrides(model, "call") or not overrides(model, "train_step")


def has_fixed_batch(model: keras.Model) -> bool:
    inputs = model.inputs if isinstance(model, keras.Function | keras.Sequential) else ()
    return any(each.shape[0] is not None for each in inputs)


def input_signature(spec: DataSpec) -> Any:
    def signature(each: Input) -> Any:
        return (tf.SparseTensorSpec if each.sparse else tf.TensorSpec)((None, *each.shape), each.dtype)

    return unnamed({name: signature(each) for name, each in spec.inputs.items()})


def _is_built_from_inputs(model: keras.Model) -> bool:
    return isinstance(model, keras.Function | keras.Sequential) and model.built


def _call_once(model: keras.Model, spec: DataSpec) -> None:
    def sample(each: Input) -> Any:
        zeros = tf.zeros((2, *each.sample_shape), each.dtype)
        return tf.sparse.from_dense(zeros) if each.sparse else zeros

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
