"""Questions that TensorFlow has no public function for."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf
from tensorflow.python.distribute import distribute_utils
from tensorflow.python.framework import config
from tensorflow.python.util import _pywrap_util_port


def uses_onednn() -> bool:
    """Whether TensorFlow was loaded with its oneDNN kernels."""
    return bool(_pywrap_util_port.IsMklEnabled())


def is_deterministic() -> bool:
    """Whether op determinism is on."""
    return bool(config.is_op_determinism_enabled())


@contextmanager
def deterministic_operations() -> Iterator[None]:
    """Turn op determinism on inside the block. Only turning it on is public."""
    was_on = is_deterministic()
    tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        if not was_on:
            config.disable_op_determinism()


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
