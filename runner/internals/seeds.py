"""The generator behind `keras.random` calls that are given no seed. No public name leads to it."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras.src.backend.common import global_state
from keras.src.random import seed_generator
from keras.src.utils import rng_utils


def global_seed_generator() -> keras.random.SeedGenerator:
    """Return this thread's generator, which is made on first use."""
    return seed_generator.global_seed_generator()


def set_global_seed_generator(generator: keras.random.SeedGenerator) -> None:
    """Make this thread use `generator`. Keras keeps one for each thread, and a strategy traces in several."""
    global_state.set_global_attribute("global_seed_generator", generator)


def global_seed() -> int | None:
    """Return what `keras.utils.set_random_seed` was last given, if it was called."""
    seed: int | None = rng_utils.get_random_seed()
    return seed


@contextmanager
def fresh_keras(seed: int) -> Iterator[None]:
    """Give Keras and TensorFlow the global state of a new process with this seed. Their settings come back after."""
    config = keras.config
    before = (config.floatx(), config.dtype_policy(), config.image_data_format(), config.epsilon())
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        setters = (config.set_floatx, config.set_dtype_policy, config.set_image_data_format, config.set_epsilon)
        for setter, value in zip(setters, before, strict=True):
            setter(value)
