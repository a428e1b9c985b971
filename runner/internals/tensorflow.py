"""Questions that TensorFlow has no public function for."""

import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import keras
import tensorflow as tf
from tensorflow.python.distribute import distribute_utils
from tensorflow.python.eager import context
from tensorflow.python.framework import config
from tensorflow.python.ops import gen_resource_variable_ops
from tensorflow.python.util import _pywrap_util_port

from runner.aliases import Array
from runner.internals.patching import patched

Result = TypeVar("Result")


def uses_onednn() -> bool:
    """Whether TensorFlow was loaded with its oneDNN kernels."""
    return bool(_pywrap_util_port.IsMklEnabled())


def is_deterministic() -> bool:
    """Whether op determinism is on."""
    return bool(config.is_op_determinism_enabled())


@contextmanager
def deterministic_operations(enabled: bool = True) -> Iterator[None]:
    """Turn op determinism on or off inside the block. Only turning it on is public.

    Under it, `tf.random` refuses to draw without a global seed. So a program that has none gets a random one.
    """
    eager, was_on = context.context(), is_deterministic()
    with ExitStack() as undo:
        if enabled and context.global_seed() is None:
            vars(eager).setdefault("_rng", None)  # it has one only once it is seeded
            undo.enter_context(patched(eager, "_rng", random.Random()))
            undo.enter_context(patched(eager, "_seed", eager._rng.randrange(1, 2**31)))
        undo.callback(config.enable_op_determinism if was_on else config.disable_op_determinism)
        (config.enable_op_determinism if enabled else config.disable_op_determinism)()
        yield


@contextmanager
def without_native_output() -> Iterator[None]:
    """Drop what compiled code writes to standard error. LiteRT's heeds no log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def mirrored_variable(variable: tf.Variable) -> tf.Variable:
    """Return the mirrored variable that a replica's copy belongs to, or any other variable as it is."""
    return distribute_utils.value_container(variable)


def read_now(variable: keras.Variable | tf.Variable) -> Array:
    """Return a variable's value several times as fast as its `numpy` does, which matters once a step."""
    raw = variable if isinstance(variable, tf.Variable) else variable.value
    value: Array = gen_resource_variable_ops.read_variable_op(raw.handle, raw.dtype).numpy()
    return value


def assign_now(variable: keras.Variable, value: Array) -> None:
    """Assign a value of the variable's own type and shape, without the checks of its `assign`."""
    gen_resource_variable_ops.assign_variable_op(variable.value.handle, tf.constant(value))


def flat_caller(function: tf.types.experimental.ConcreteFunction) -> Callable[..., Any]:
    """Return the function for arguments that are known to fit. Binding and checking them takes longer than a step."""

    def call(*arguments: object) -> Any:
        return function._call_flat(tf.nest.flatten(arguments), function.captured_inputs)

    vars(call)["graph"] = function.graph
    return call


def shared_function(function: Callable[..., Result]) -> Callable[..., Result]:
    """Return a graph function that stays one, however often it is called. TensorFlow would copy it to each call."""
    shared: Callable[..., Result] = tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
    return shared
