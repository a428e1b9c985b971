"""Trees as a few arrays, which Keras's own layers can walk."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from runner.aliases import Array, Tensor
from runner.blending.layers import Use, frozen

NEXT_TO_ZERO = 1e-9  # as sin(π) is. An export has other last bits, so no cut may tell such a value from 0


class Link(enum.IntEnum):
    """What turns the sum of the leaves into a model's outputs."""

    NONE = 0
    LOG = 1
    LOGIT = 2


class Tree(NamedTuple):
    """An entry for each split, of which the first is the root. As a child, the leaf `n` is written `~n`."""

    features: Array
    cuts: Array
    left: Array
    right: Array
    values: Array  # [leaves, width]


class Forest(NamedTuple):
    """Trees whose roots are the first nodes. Where each gives one output, those of the outputs take turns."""

    features: Array  # [nodes]: the one that a node asks about
    cuts: Array  # [nodes]: a value up to this goes to the first child
    children: Array  # [nodes]: the first of two, which the second follows. A leaf is its own
    leaves: Array  # [nodes]: a leaf's row of `values`
    values: Array  # [distinct leaves, 1 or outputs]
    start: Array  # [outputs], to which the leaves add
    sizes: Array  # the number of trees, the steps to the deepest leaf, and the `Link`

    @classmethod
    def of(cls, trees: Sequence[Tree], start: Array, link: Link = Link.NONE) -> Forest:
        """Lay trees out side by side."""
        size = len(trees) + 2 * sum(len(tree.cuts) for tree in trees)
        features, values = np.zeros(size), np.zeros((size, trees[0].values.shape[1]), np.float32)
        cuts, children, free = np.full(size, np.finfo(np.float32).max, float), np.arange(size), len(trees)
        for root, tree in enumerate(trees):
            count = len(tree.cuts)
            # By the tree's own numbers, where negative ones count from the end: the splits, then the leaves backwards.
            places, firsts = np.full(2 * count + 1, root), free + 2 * np.arange(count)
            places[tree.left.astype(int)], places[tree.right.astype(int)] = firsts, firsts + 1
            splits, free = places[:count], free + 2 * count
            features[splits], cuts[splits], children[splits] = tree.features, tree.cuts, firsts
            values[places[count:][::-1]] = tree.values
        _, first, leaves = np.unique(values.view(f"V{values[0].nbytes}").ravel(), True, True)
        arrays = (features, _in_single_precision(cuts), children, leaves, values[first], start)
        sizes = np.array([len(trees), _depth(children, len(trees)), link])
        return cls(*(each.astype(np.float32) for each in arrays), sizes)  # type: ignore[call-arg]

    def layers(self, x: Tensor, name: str, use: Use) -> Tensor:
        """Return [rows, outputs]. Keras's own layers take long to trace, and so are used only where they are needed."""
        from keras import ops

        from runner.blending.walk import Walk

        (trees, _, link), outputs = self.sizes.tolist(), len(self.start)
        found = (
            self._in_keras(x, name) if use == "keras" else Walk(self, name, use == "graph")(x)
        )  # [rows, trees, width]
        total = ops.sum(ops.reshape(found, (-1, trees * self.values.shape[1] // outputs, outputs)), axis=1) + self.start
        if link == Link.LOGIT:
            return ops.log(total) - ops.log(1 - total)
        return ops.log(total) if link == Link.LOG else total

    def _in_keras(self, x: Tensor, name: str) -> Tensor:
        """Return the values of the leaves that each row reaches. All the trees take each step together."""
        from keras import layers, ops

        trees, depth, _ = self.sizes.tolist()
        tables = {key: each.reshape(len(each), -1) for key, each in zip(self._fields[:5], self, strict=False)}
        features, cuts, children, leaves, values = (
            frozen(layers.Embedding(*table.shape, name=f"{name}_forest_{key}"), [table])
            for key, table in tables.items()
        )

        def look_up(table: Callable[[Tensor], Tensor], nodes: Tensor) -> Tensor:
            return ops.reshape(table(nodes), (-1, trees))

        nodes = ops.zeros_like(x[:, :1], "int32") + np.arange(trees, dtype="int32")  # [rows, trees]
        for _ in range(depth):
            asked = ops.take_along_axis(x, ops.cast(look_up(features, nodes), "int32"), axis=1)
            is_above = ops.cast(asked > look_up(cuts, nodes), "float32")
            nodes = ops.cast(look_up(children, nodes) + is_above, "int32")
        return values(ops.cast(look_up(leaves, nodes), "int32"))


def _depth(children: Array, roots: int) -> int:
    nodes, depth = np.arange(roots), 0
    while len(firsts := children[nodes][children[nodes] != nodes]):
        nodes, depth = np.r_[firsts, firsts + 1], depth + 1
    return depth


def _in_single_precision(cuts: Array) -> Array:
    """Round down, so that every value of single precision stays on its side."""
    cuts = np.where(np.abs(cuts) < NEXT_TO_ZERO, np.copysign(NEXT_TO_ZERO, cuts), cuts)
    single = cuts.astype(np.float32)
    return np.where(single > cuts, np.nextafter(single, np.float32(-np.inf)), single)
