"""Keras's and TensorFlow's global state: using a fresh one for a while, and giving the caller's back."""

import copy
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras.src.backend.common import global_state
from keras.src.utils import rng_utils
from tensorflow.python.eager import context

from runner.compat.patching import patched

_EPSILON = 1e-7


@contextmanager
def standard_settings(floatx: str = "float32") -> Iterator[None]:
    """Use Keras's default settings inside the block, whatever keras.json says."""
    config = keras.config
    before = config.floatx(), config.image_data_format(), config.epsilon()

    def apply(floats: str, data_format: str, epsilon: float) -> None:
        config.set_floatx(floats)
        config.set_image_data_format(data_format)
        config.set_epsilon(epsilon)

    apply(floatx, "channels_last", _EPSILON)
    try:
        yield
    finally:
        apply(*before)


@contextmanager
def separate_session(seed: int | None = None) -> Iterator[None]:
    """Use a new Keras session inside the block, and restore the caller's names, policy and seeds afterwards.

    `clear_session` can't be undone. Nor can `tf.random.set_seed`, which restarts every random operation's sequence.
    Without a `seed`, TensorFlow's goes on from the caller's.
    """
    eager = context.context()
    vars(eager).setdefault("_rng", None)  # it has one only once it is seeded
    operation_seeds = copy.copy(eager._rng) if seed is None else random.Random(seed)
    with (
        patched(global_state, "GLOBAL_STATE_TRACKER", threading.local()),
        patched(eager, "_seed", eager._seed if seed is None else seed),
        patched(eager, "_rng", operation_seeds),
    ):
        global_state.set_global_attribute(rng_utils.GLOBAL_RANDOM_SEED, seed)
        yield
