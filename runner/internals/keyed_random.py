"""Making `tf.random` draw from a seed that is kept in a variable. Its own state lies in kernels, out of reach."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import keras
import tensorflow as tf
from tensorflow.python.ops import gen_random_ops

from runner.internals.patching import patched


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
