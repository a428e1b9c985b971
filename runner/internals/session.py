"""Keras's and TensorFlow's global state: using a fresh one for a while, and giving the caller's back."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras.src.backend.common import global_state
from keras.src.utils import rng_utils
from tensorflow.python.eager import context

from runner.internals.patching import patched

_EPSILON = 1e-7
_CUSTOM_OBJECTS = "custom_objects_scope_dict"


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
def separate_session(seed: int) -> Iterator[None]:
    """Use a new Keras session inside the block, and restore the caller's names, policy and seeds afterwards.

    `clear_session` can't be undone. Nor can `tf.random.set_seed`, which restarts every random operation's sequence.
    """
    eager = context.context()
    vars(eager).setdefault("_rng", None)  # it has one only once it is seeded
    custom_objects = global_state.get_global_attribute(_CUSTOM_OBJECTS)
    with (
        patched(global_state, "GLOBAL_STATE_TRACKER", threading.local()),
        patched(eager, "_seed", seed),
        patched(eager, "_rng", random.Random(seed)),
    ):
        global_state.set_global_attribute(rng_utils.GLOBAL_RANDOM_SEED, seed)
        global_state.set_global_attribute(_CUSTOM_OBJECTS, custom_objects)
        yield
