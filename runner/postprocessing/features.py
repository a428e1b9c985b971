"""A batch's inputs as one short vector a row, from which to learn where a regression's errors are large."""

from collections.abc import Mapping

import numpy as np

from runner.aliases import Array, Tensor
from runner.data.spec import DataSpec

_WIDEST_VECTOR = 2048
_PARTS = 8  # of a sequence or a picture, along its first axis
_MOST_CHANNELS = 32


def features_of(inputs: Mapping[str, Tensor], spec: DataSpec, rows: int) -> Array:
    """Return [rows, features]: vectors as they are, a summary of anything larger, and no text or sparse input."""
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
