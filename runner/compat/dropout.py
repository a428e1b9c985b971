"""Quicker ways to the mathematics of Keras's Adam and dropout."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def fuse_update(optimizer: Any) -> None:
    """TensorFlow has one kernel for the formula that Keras spells out in some 30 operations for each weight."""
    if type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not optimizer.amsgrad:
        vars(optimizer)["update_step"] = partial(_adam_update, optimizer, optimizer.update_step)


def _adam_update(adam: Any, spelled_out: Any, gradient: Any, variable: Any, rate: Any) -> None:
    if isinstance(gradient, tf.IndexedSlices) or tf.as_dtype(variable.dtype) != tf.float32:
        spelled_out(gradient, variable, rate)
        return
    index, step = adam._get_variable_index(variable), tf.cast(adam.iterations, tf.float32) + 1
    beta_1, beta_2 = float(adam.beta_1), float(adam.beta_2)
    tf.raw_ops.ResourceApplyAdam(
        var=(variable.value if isinstance(variable, keras.Variable) else variable).handle,
        m=adam._momentums[index].value.handle,
        v=adam._velocities[index].value.handle,
        beta1_power=tf.pow(beta_1, step),
        beta2_power=tf.pow(beta_2, step),
        lr=tf.cast(rate, tf.float32),
        beta1=beta_1,
        beta2=beta_2,
        epsilon=float(adam.epsilon),
        grad=tf.cast(gradient, tf.float32),
    )


@contextmanager
def hashed_dropout() -> Iterator[None]:
    """While a step is traced for XLA, whose own random numbers take a CPU several times as long as a small step.

    The seeds, the share that is dropped and the scaling stay Keras's. Only the source of the random bits differs, as
    it does between TensorFlow's kernels and XLA anyway.
    """

    def dropout(x: Any, rate: Any, seed: Any, noise_shape: Any = None, **others: Any) -> Any:
        if others:  # as with a generator that the caller has chosen
            return original(x, rate, seed, noise_shape=noise_shape, **others)
        dtype = tf.convert_to_tensor(x).dtype

        def sampler(shape: Any, **_: Any) -> Any:
            return tf.cast(hashed_uniform(shape, seed), dtype)

        return tf.nn.experimental.general_dropout(x, rate, sampler, noise_shape)

    original, tf.nn.experimental.stateless_dropout = tf.nn.experimental.stateless_dropout, dropout
    try:
        yield
    finally:
        tf.nn.experimental.stateless_dropout = original


def hashed_uniform(shape: Any, seed: Any) -> Any:
    """A number from 0 to 1 for each position: its index, mixed twice, each time with a key made from the seed."""
    first, second = tf.unstack(tf.cast(seed, tf.uint32), 2)
    inner, outer = _mixed(_mixed(first) + second), _mixed(_mixed(second ^ np.uint32(0x9E3779B9)) ^ first)
    positions = tf.cast(tf.reshape(tf.range(tf.reduce_prod(shape)), shape), tf.uint32)
    bits = _shifted(_mixed(_mixed(positions ^ inner) + outer), 8)
    return tf.cast(tf.cast(bits, tf.int32), tf.float32) * 2.0**-24


def _mixed(x: Any) -> Any:
    """A bijection in which each bit of the input flips each bit of the output half of the time."""
    x = (x ^ _shifted(x, 16)) * np.uint32(0x21F0AAAD)
    x = (x ^ _shifted(x, 15)) * np.uint32(0x735A2D97)
    return x ^ _shifted(x, 15)


def _shifted(x: Any, bits: int) -> Any:
    return tf.bitwise.right_shift(x, np.uint32(bits))
