"""A model's predictions for rows that it was not trained on, and the file in which a run keeps them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from runner.aliases import Array
from runner.rundir import tensor_file
from runner.rundir.atomic import replacing
from runner.rundir.folder import RunFolder


@dataclass(frozen=True)
class HeldOut:
    """One target's held-out predictions, in a form that is the same for all the folds of a cross-validation.

    A classifier has a row for each position, if its target has positions.
    """

    predicted: Array  # [rows, ..., outputs]: logits, or values in the target's units
    actual: Array  # likewise: 1 for the right class and 0 for the others, or a soft label's shares, or the values
    weights: Array  # likewise; 0 for what doesn't count
    features: Array  # [rows, features]: for a regression, the inputs that the size of its errors may depend on

    def __len__(self) -> int:
        return len(self.predicted)

    @property
    def arrays(self) -> list[Array]:
        """The fields, in order."""
        return [getattr(self, each.name) for each in fields(self)]

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of several batches or folds together."""
        return cls(*map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))

    def without_features(self) -> Self:
        """Return the rows with no features, so that they can be pooled with those of another model."""
        return replace(self, features=self.features[:, :0])

    def take(self, rows: Array | slice) -> Self:
        """Return some of the rows."""
        return type(self)(*(array[rows] for array in self.arrays))


def write_held_out(folder: RunFolder, held_out: Mapping[str, HeldOut]) -> None:
    """Replace the run's held-out predictions."""
    with folder.guard.writing(folder.held_out_file), replacing(folder.held_out_file) as partial:
        tensor_file.write(partial, {name: each.arrays for name, each in held_out.items()}, {"format": "1"})


def read_held_out(folder: RunFolder) -> dict[str, HeldOut] | None:
    """Return the run's held-out predictions by target, or None if the file is missing or damaged."""
    try:
        groups = tensor_file.TensorFile(folder.held_out_file).groups()
    except (OSError, ValueError):
        return None
    return {name: HeldOut(*arrays) for name, arrays in groups.items()}
