"""The layer by which a run itself walks a forest. An export has Keras's own layers in its place."""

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

    NumPy takes the steps, since its `take` is five times as quick as TensorFlow's `gather`.
    """

    def __init__(self, forest: "Forest", name: str) -> None:
        super().__init__(name=name, trainable=False)
        (self.trees, self._depth, _), self._width = forest.sizes.tolist(), forest.values.shape[1]
        self._features, self._children, self._leaves = (
            each.astype(np.intp) for each in (forest.features, forest.children, forest.leaves)
        )
        self._cuts, self._values = forest.cuts, forest.values

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.trees, self._width

    def call(self, x: Tensor) -> Tensor:
        found = tf.numpy_function(self._values_at, [x], tf.float32, stateful=False)
        return tf.ensure_shape(found, self.compute_output_shape(x.shape))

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
