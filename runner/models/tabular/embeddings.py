"""From a vector of numbers and flags to features that dense layers learn from as easily as trees do."""

import math
from collections.abc import Sequence

import numpy as np
from keras import initializers, layers, ops

from runner.aliases import Array, Tensor
from runner.data.quantiles import Distribution
from runner.models.building import penalise_in_training

_WIDTH = 4  # of each number's embedding
_WAVES, _FREQUENCY = 8, 0.3  # how many, and how many periods they start with to a standard deviation, typically
# A weight that is multiplied by a constant learns so much faster under Adam. Gates must shut before noise is memorised.
_GATE_PACE, _EMBEDDING_PACE = 5.0, 0.5
_LEAST_UNIT = 1e-30  # whose inverse is still a float32


def embed_vector(x: Tensor, vector: Sequence[Distribution], sparsity: float, prefix: str) -> list[Tensor]:
    """Return blocks of the shape [rows, features] for `x`. The layers' names begin with `prefix`."""
    flags = {position: each for position, each in enumerate(vector) if each.is_flag}
    numbers = {position: each for position, each in enumerate(vector) if not each.is_flag}
    blocks = []
    if flags:
        centred = _centred_flags(ops.take(x, list(flags), axis=1), list(flags.values()))  # [rows, flags]
        blocks.append(centred * _gates(x, len(flags), sparsity, f"{prefix}flag_gates"))
    if numbers:
        values = ops.expand_dims(ops.take(x, list(numbers), axis=1), -1)  # [rows, numbers, 1]
        embedded = _embedded_numbers(values, list(numbers.values()), prefix)  # [rows, numbers, 1 + width]
        gates = _gates(x, len(numbers), sparsity, f"{prefix}number_gates")
        blocks.append(layers.Flatten()(embedded * ops.expand_dims(gates, -1)))
    return blocks


def _gates(x: Tensor, count: int, sparsity: float, name: str) -> Tensor:
    """Return a learned factor for each input, as [rows, count]. It starts at 1, and an L1 penalty pulls it to 0.

    Trees pass over columns that say nothing. Without this, a network uses them to learn the rows by heart.
    """
    start = initializers.Constant(1 / _GATE_PACE)
    gates = layers.Dense(count, use_bias=False, kernel_initializer=start, name=name)
    penalise_in_training(gates, l1=sparsity * _GATE_PACE)
    return gates(ops.ones_like(x[:, :1]) * _GATE_PACE)


def _centred_flags(values: Tensor, flags: Sequence[Distribution]) -> Tensor:
    low, span, mean = np.transpose([(each.edges[0], np.ptp(each.edges) or 1, sum(each.filled)) for each in flags])
    return _filled(values, low, span, mean)


def _embedded_numbers(values: Tensor, numbers: Sequence[Distribution], prefix: str) -> Tensor:
    """Return each number's standard score, and the sum of two embeddings (Gorishniy, Rubachev and Babenko, 2022)."""
    scores = _rescaled(values, np.array([[each.mean] for each in numbers]), np.array([[each.std] for each in numbers]))
    embedding = _piecewise_linear(values, numbers, f"{prefix}bins") + _periodic(scores, f"{prefix}waves")
    return ops.concatenate([scores, embedding * _EMBEDDING_PACE], axis=-1)


def _piecewise_linear(values: Tensor, numbers: Sequence[Distribution], name: str) -> Tensor:
    """Embed each number by how far it fills its bins. Starting at zero, it gains only the steps that the data has."""
    bins = max(len(each.filled) for each in numbers)
    low, span, mean = np.zeros((3, len(numbers), bins))
    span += np.inf  # a spare bin stays empty
    for row, each in enumerate(numbers):
        used = slice(len(each.filled))
        low[row, used], span[row, used], mean[row, used] = each.edges[:-1], np.diff(each.edges), each.filled
    embed = layers.EinsumDense("rnb,nbe->rne", (len(numbers), _WIDTH), kernel_initializer="zeros", name=name)
    return embed(_filled(values, low, span, mean))  # [rows, numbers, bins] to [rows, numbers, width]


def _periodic(scores: Tensor, name: str) -> Tensor:
    """Embed each number by waves of learned frequency and phase, which tell near values apart where bins are wide."""
    count, limit = scores.shape[1], 1 / math.sqrt(_WAVES)
    angles = layers.EinsumDense(
        "rni,niw->rnw",
        (count, _WAVES),
        bias_axes="nw",
        kernel_initializer=initializers.RandomNormal(stddev=2 * math.pi * _FREQUENCY),
        bias_initializer=initializers.RandomUniform(-math.pi, math.pi),
        name=f"{name}_angles",
    )(scores)  # [rows, numbers, waves]
    start = initializers.RandomUniform(-limit, limit)
    return layers.EinsumDense("rnw,nwe->rne", (count, _WIDTH), kernel_initializer=start, name=name)(ops.cos(angles))


def _filled(values: Tensor, low: Array, span: Array, mean: Array) -> Tensor:
    """Return how far the values fill their bins, from 0 to 1, less the mean of that."""
    return ops.clip(_rescaled(values, low, span), 0, 1) - mean.astype("float32")


def _rescaled(values: Tensor, origin: Array, unit: Array) -> Tensor:
    return (values - origin.astype("float32")) * (1 / np.maximum(unit, _LEAST_UNIT)).astype("float32")
