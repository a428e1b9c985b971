"""The layer that walks a forest."""

from typing import TYPE_CHECKING

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.internals.layers import all_layers

if TYPE_CHECKING:
    from runner.blending.forest import Forest


_WALKS = 2**14  # rows times trees at a time, whose arrays then stay in the processor's cache
_STEPS_BETWEEN_SIEVES = 4


class Walk(keras.Layer):
    """From [rows, features] to the values of the leaves that each row reaches, as [rows, trees, width].

    Unless it is to be `in_graph`, NumPy takes the steps, whose `take` is four times as quick as TensorFlow's `gather`.
    """

    def __init__(self, forest: "Forest", name: str, in_graph: bool) -> None:
        super().__init__(name=name, trainable=False)
        (self.trees, self._depth, _), self._width = forest.sizes.tolist(), forest.values.shape[1]
        self._features, self._children, self._leaves = (
            each.astype(np.intp) for each in (forest.features, forest.children, forest.leaves)
        )
        self._cuts, self._values, self._in_graph = forest.cuts, forest.values, in_graph

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.trees, self._width

    def call(self, x: Tensor) -> Tensor:
        found = (
            self._by_loop(x) if self._in_graph else tf.numpy_function(self._values_at, [x], tf.float32, stateful=False)
        )
        return tf.ensure_shape(found, self.compute_output_shape(x.shape))

    def _by_loop(self, x: Tensor) -> Tensor:
        features, children, leaves = (
            tf.constant(each.astype(np.int32)) for each in (self._features, self._children, self._leaves)
        )
        cuts, flat, firsts = (
            tf.constant(self._cuts),
            tf.reshape(x, [-1]),
            tf.range(tf.shape(x)[0])[:, None] * x.shape[1],
        )

        def step(count: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
            is_above = tf.gather(flat, firsts + tf.gather(features, nodes)) > tf.gather(cuts, nodes)
            return count + 1, tf.gather(children, nodes) + tf.cast(is_above, tf.int32)

        _, nodes = tf.while_loop(lambda count, _: count < self._depth, step, (0, firsts * 0 + tf.range(self.trees)))
        return tf.gather(self._values, tf.gather(leaves, nodes))

    def _values_at(self, x: Array) -> Array:
        parts = np.array_split(x, 1 + len(x) * self.trees // _WALKS)
        return self._values.take(self._leaves.take(np.concatenate([self._walk(each) for each in parts])), axis=0)

    def _walk(self, x: Array) -> Array:
        """Return the leaves, as [rows, trees]. Now and then, the walks that have ended are set aside."""
        flat, firsts = x.ravel(), np.repeat(np.arange(len(x)) * x.shape[1], self.trees)
        nodes = ends = np.tile(np.arange(self.trees), len(x))
        going = np.arange(len(nodes))
        for step in range(1, self._depth + 1):
            asked = flat.take(firsts + self._features.take(nodes, mode="wrap"), mode="wrap")
            before, nodes = (
                nodes,
                self._children.take(nodes, mode="wrap") + (asked > self._cuts.take(nodes, mode="wrap")),
            )
            if step % _STEPS_BETWEEN_SIEVES == 0 and 2 * _STEPS_BETWEEN_SIEVES <= step < self._depth:
                ends[going], has_moved = nodes, np.flatnonzero(nodes != before)
                going, nodes, firsts = going[has_moved], nodes[has_moved], firsts[has_moved]
        ends[going] = nodes
        return ends.reshape(len(x), self.trees)


def trees_in(model: keras.Model) -> int:
    """Return the number of trees in the largest of a model's forests."""
    return max((each.trees for each in all_layers(model) if isinstance(each, Walk)), default=0)
