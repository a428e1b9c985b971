"""A model's predictions for rows that it was not trained on, and the file in which a run keeps them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from runner.aliases import Array, Tensor
from runner.data.spec import DataSpec, Target
from runner.data.splits import ArraySplit, sampled
from runner.postprocessing.error_scale import ErrorScale
from runner.postprocessing.forecast_intervals import forecast_features, is_forecast
from runner.rundir import tensor_file
from runner.rundir.atomic import replacing
from runner.rundir.folder import RunFolder

_SCALE = "error_scale:"  # before a target's name, the group of its `ErrorScale`
_MOST_LOGITS = 2**21
_MOST_REGRESSION_ROWS, _MOST_REGRESSION_VALUES = 10_000, 2**20
_WIDEST_VECTOR = 2048
_PARTS = 8  # of a sequence or a picture, along its first axis
_MOST_CHANNELS = 32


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
        """Return the rows with no features, to store them or to pool them with another model's."""
        return replace(self, features=self.features[:, :0])

    def take(self, rows: Array | slice) -> Self:
        """Return some of the rows."""
        return type(self)(*(array[rows] for array in self.arrays))


class Validation(NamedTuple):
    """What is known of a model's validation rows, by target."""

    held_out: dict[str, HeldOut]
    error_scales: dict[str, ErrorScale]


def most_rows(target: Target) -> int:
    """Return how many held-out rows are kept. More would cost time and space, and change little."""
    values = int(np.prod([size or 1 for size in target.shape])) * (target.outputs if target.is_multiclass else 1)
    for_values = min(_MOST_REGRESSION_ROWS, _MOST_REGRESSION_VALUES // values)
    return max(1, _MOST_LOGITS // values if target.activation else for_values)


def kept_rows(split: ArraySplit, most: int) -> ArraySplit:
    """Return the split, or a sample of a large one. It is the same for every model, so that they can be blended."""
    return split if len(split) <= most else split.subset(sampled(len(split), most))


def write_validation(folder: RunFolder, validation: Validation) -> None:
    """Replace the run's file. The features stay out of it, since the user's rows can be read from them."""
    groups: tensor_file.Arrays = {name: each.without_features().arrays for name, each in validation.held_out.items()}
    groups |= {_SCALE + name: each.arrays for name, each in validation.error_scales.items()}
    with folder.guard.writing(folder.held_out_file), replacing(folder.held_out_file) as partial:
        tensor_file.write(partial, groups, {"format": "2"})


def read_validation(folder: RunFolder) -> Validation | None:
    """Return what the run has kept, or None if the file is missing or damaged."""
    try:
        groups = tensor_file.TensorFile(folder.held_out_file).groups()
    except (OSError, ValueError):
        return None
    scales = {name.removeprefix(_SCALE): groups.pop(name) for name in list(groups) if name.startswith(_SCALE)}
    return Validation(
        {name: HeldOut(*arrays) for name, arrays in groups.items()},
        {name: ErrorScale.from_arrays(*arrays) for name, arrays in scales.items()},
    )


def features_of(inputs: Mapping[str, Tensor], spec: DataSpec, rows: int) -> Array:
    """Return [rows, features]: vectors as they are, a summary of anything larger, and no text or sparse input."""
    if is_forecast(spec):
        return forecast_features(np.asarray(next(iter(inputs.values())), np.float32), spec)
    blocks = [np.zeros((rows, 0), np.float32)]
    for name, x in inputs.items():
        each = spec.inputs[name]
        if each.dtype != "string" and not each.sparse:
            values = np.asarray(x, np.float32)
            is_short = values.ndim <= 2 and None not in each.shape and values[:1].size <= _WIDEST_VECTOR
            block = values.reshape(len(values), -1) if is_short else _summary(values, each.shape)
            # A source's own batch may hold what has no row for each target, such as a graph's edges.
            blocks.append(block if len(block) == rows else np.zeros((rows, block.shape[1]), np.float32))
    return np.nan_to_num(np.concatenate(blocks, axis=1))


def _summary(values: Array, shape: tuple[int | None, ...]) -> Array:
    """Return each channel's last value, and its mean and deviation as a whole and in each of a few parts."""
    channels = shape[-1] if len(shape) > 1 and shape[-1] and shape[-1] <= _MOST_CHANNELS else 1
    steps = values.reshape(len(values), -1, channels)  # [rows, steps, channels]
    parts = [steps, *(np.array_split(steps, min(_PARTS, steps.shape[1]), axis=1) if None not in shape else ())]
    return np.concatenate([steps[:, -1], *(each for part in parts for each in (part.mean(1), part.std(1)))], axis=1)
