"""Random state that no public name leads to: Keras's global generator, and that in the kernels of `tf.random`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.random import seed_generator
from keras.src.utils import rng_utils
from tensorflow.python.ops import gen_random_ops

from runner.internals.patching import patched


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


@contextmanager
def keyed_random(seeds: keras.random.SeedGenerator) -> Iterator[None]:
    """Give the normal, truncated and uniform numbers that the block draws or traces their seeds from `seeds`."""

    def replacing(name: str, stateless: object) -> object:
        original = getattr(gen_random_ops, name)

        def draw(shape: tf.Tensor, *arguments: object, **settings: object) -> tf.Tensor:
            graph = tf.compat.v1.get_default_graph() if not tf.executing_eagerly() else None
            if getattr(graph, "name", "").startswith("Dataset_"):  # its threads would draw in any order
                return original(shape, *arguments, **settings)
            return stateless(shape, tf.cast(seeds.next(), tf.int64), *arguments)  # type: ignore[operator]

        return draw

    ops = tf.raw_ops
    stateless = {
        "random_standard_normal": lambda shape, seed, dtype: tf.random.stateless_normal(shape, seed, dtype=dtype),
        "truncated_normal": lambda shape, seed, dtype: tf.random.stateless_truncated_normal(shape, seed, dtype=dtype),
        "random_uniform": lambda shape, seed, dtype: tf.random.stateless_uniform(shape, seed, dtype=dtype),
        "random_uniform_int": lambda shape, seed, low, high: ops.StatelessRandomUniformInt(
            shape=shape, seed=seed, minval=low, maxval=high
        ),
    }
    with ExitStack() as stack:
        for name, function in stateless.items():
            stack.enter_context(patched(gen_random_ops, name, replacing(name, function)))
        yield
