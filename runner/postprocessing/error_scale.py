"""How large a regression's error is likely to be, as arrays that a run can keep in place of its held-out inputs."""

from typing import NamedTuple, Self

import numpy as np

from runner.aliases import Array

DEPTH = 3


class ErrorTrees(NamedTuple):
    """Boosted trees that give the expected size of an error, as a multiple of the mean one."""

    columns: Array  # [trees, nodes]: the feature that each node asks about
    cuts: Array  # likewise: a value up to this goes to the first child
    children: Array  # [trees, nodes, 2]; a leaf is its own child
    values: Array  # [trees, nodes]: what a leaf adds to the logarithm

    @classmethod
    def none(cls) -> Self:
        """Return no trees, which expect the same size everywhere."""
        return cls(np.zeros((0, 1), int), np.zeros((0, 1)), np.zeros((0, 1, 2), int), np.zeros((0, 1)))

    def log_size(self, features: Array) -> Array:
        """Return the logarithm of the size for each of [rows, features]."""
        trees = np.arange(len(self.values))
        nodes = np.zeros((len(features), len(trees)), int)
        for _ in range(DEPTH):
            is_above = np.take_along_axis(features, self.columns[trees, nodes], axis=1) > self.cuts[trees, nodes]
            nodes = self.children[trees, nodes, is_above.astype(int)]
        return np.asarray(self.values[trees, nodes].sum(axis=1))


class ErrorScale(NamedTuple):
    """The trees of one model's target, with what they expect of its held-out errors."""

    positions: Array  # of the errors that were learned from, among all the held-out values in a row
    expected: Array  # the size of each, by trees that had not seen it
    trees: ErrorTrees

    @property
    def arrays(self) -> list[Array]:
        """What `from_arrays` takes."""
        return [self.positions, self.expected, *self.trees]

    @classmethod
    def from_arrays(cls, positions: Array, expected: Array, *trees: Array) -> Self:
        """Rebuild it from its `arrays`."""
        return cls(positions, expected, ErrorTrees(*trees))
