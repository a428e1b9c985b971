"""From a vector of numbers and flags to features that dense layers learn from as easily as trees do."""

from collections.abc import Sequence

import numpy as np
from keras import initializers, layers, ops

from runner.aliases import Tensor
from runner.data.quantiles import Distribution

_WIDTH = 8  # of each number's embedding


def embed_vector(x: Tensor, vector: Sequence[Distribution], prefix: str) -> list[Tensor]:
    """Return blocks of the shape [rows, features] for `x`. The layers' names begin with `prefix`."""
    flags = {position: each for position, each in enumerate(vector) if each.is_flag}
    numbers = {position: each for position, each in enumerate(vector) if not each.is_flag}
    blocks = [_zero_or_one(x, flags)] if flags else []
    return [*blocks, _standardised(x, numbers), _piecewise_linear(x, numbers, prefix)] if numbers else blocks


def _zero_or_one(x: Tensor, flags: dict[int, Distribution]) -> Tensor:
    low, span = np.transpose([(each.edges[0], np.ptp(each.edges) or 1) for each in flags.values()])
    return ops.clip(_rescaled(ops.take(x, list(flags), axis=1), low, span), 0, 1)


def _standardised(x: Tensor, numbers: dict[int, Distribution]) -> Tensor:
    mean, std = np.transpose([(each.mean, each.std) for each in numbers.values()])
    return _rescaled(ops.take(x, list(numbers), axis=1), mean, std)


def _piecewise_linear(x: Tensor, numbers: dict[int, Distribution], prefix: str) -> Tensor:
    """Embed each number by how far it fills each of its bins (Gorishniy, Rubachev and Babenko, 2022)."""
    bins = max(len(each.edges) for each in numbers.values()) - 1
    low, span = np.zeros((len(numbers), bins)), np.full((len(numbers), bins), np.inf)  # a spare bin stays empty
    for row, each in enumerate(numbers.values()):
        low[row, : len(each.edges) - 1], span[row, : len(each.edges) - 1] = each.edges[:-1], np.diff(each.edges)
    values = ops.expand_dims(ops.take(x, list(numbers), axis=1), -1)  # [rows, numbers, 1]
    filled = ops.clip(_rescaled(values, low, span), 0, 1)  # [rows, numbers, bins]
    embed = layers.EinsumDense(
        "rnb,nbe->rne", (len(numbers), _WIDTH), kernel_initializer=initializers.Zeros(), name=f"{prefix}bins"
    )
    return layers.Flatten()(embed(filled))


def _rescaled(x: Tensor, origin: np.ndarray, unit: np.ndarray) -> Tensor:
    return (x - origin.astype("float32")) * (1 / unit).astype("float32")
