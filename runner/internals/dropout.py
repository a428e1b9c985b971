"""Dropout with cheap random numbers, for steps that XLA compiles for a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from runner.internals.patching import patched


@contextmanager
def hashed_dropout() -> Iterator[None]:
    """Make dropout draw from a hash of its seed, in steps that are traced inside the block.

    XLA's own random numbers take a CPU several times as long as a small step.
    The seeds, the share that is dropped and the scaling stay Keras's. Only the source of the random bits differs, as
    it does between TensorFlow's kernels and XLA anyway.
    """

    def dropout(
        x: tf.Tensor, rate: float, seed: tf.Tensor, noise_shape: tf.Tensor | None = None, **others: object
    ) -> tf.Tensor:
        if others:  # as with a generator that the caller has chosen
            return original(x, rate, seed, noise_shape=noise_shape, **others)
        dtype = tf.convert_to_tensor(x).dtype

        def sampler(shape: tf.Tensor, **_: object) -> tf.Tensor:
            return tf.cast(hashed_uniform(shape, seed), dtype)

        return tf.nn.experimental.general_dropout(x, rate, sampler, noise_shape)

    original = tf.nn.experimental.stateless_dropout
    with patched(tf.nn.experimental, "stateless_dropout", dropout):
        yield


def hashed_uniform(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Return a number from 0 to 1 for each position: its index, mixed twice with keys made from the seed."""
    first, second = tf.unstack(tf.cast(seed, tf.uint32), 2)
    inner, outer = _mixed(_mixed(first) + second), _mixed(_mixed(second ^ np.uint32(0x9E3779B9)) ^ first)
    positions = tf.cast(tf.reshape(tf.range(tf.reduce_prod(shape)), shape), tf.uint32)
    bits = _shifted(_mixed(_mixed(positions ^ inner) + outer), 8)
    return tf.cast(tf.cast(bits, tf.int32), tf.float32) * 2.0**-24


def _mixed(x: tf.Tensor) -> tf.Tensor:
    """Apply a bijection in which each input bit flips each output bit half of the time."""
    x = (x ^ _shifted(x, 16)) * np.uint32(0x21F0AAAD)
    x = (x ^ _shifted(x, 15)) * np.uint32(0x735A2D97)
    return x ^ _shifted(x, 15)


def _shifted(x: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.bitwise.right_shift(x, np.uint32(bits))
