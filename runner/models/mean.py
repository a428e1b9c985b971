"""The weighted mean of several models' predictions, in Keras's own operations so that it can be exported.

Equal weights add no operation, so that a plain mean keeps its last bits.
"""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from runner.aliases import Tensor
from runner.data.spec import Target


def mean_output(
    outputs: Sequence[Tensor], targets: Sequence[Target], weights: Sequence[float], gives_logits: bool
) -> Tensor:
    """Return the output, in the form of the first, that stands for the mean of the probabilities or of the values.

    Args:
        outputs: Each model's output for one target, [batch, ...].
        targets: That target as each model has learned it, with a mean and a deviation of its own.
        weights: The models' weights, in proportion.
        gives_logits: Whether a classifier's outputs are logits.
    """
    first = targets[0]
    if first.std:
        values = [target.in_units(each) for target, each in zip(targets, outputs, strict=True)]
        return first.standardised(mean(values, weights))
    if not (first.activation and gives_logits):
        return mean(outputs, weights)
    # In logarithms throughout, since a confident model's probabilities round to 0 and 1.
    stacked = ops.stack(outputs, axis=1)  # [batch, models, ...]
    if first.is_multiclass:
        return _log_sum(ops.log_softmax(stacked, axis=-1), weights)
    return _log_sum(ops.log_sigmoid(stacked), weights) - _log_sum(ops.log_sigmoid(-stacked), weights)


def mean(tensors: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Return the weighted mean of tensors of one shape."""
    if len(set(weights)) > 1:
        tensors = [each * (weight * len(weights) / sum(weights)) for each, weight in zip(tensors, weights, strict=True)]
    return ops.mean(ops.stack(tensors, axis=1), axis=1)


def _log_sum(logs: Tensor, weights: Sequence[float]) -> Tensor:
    """Return the logarithm of the weighted sum over the models, given logarithms as [batch, models, ...]."""
    if len(set(weights)) > 1:
        logs = logs + np.log(weights).astype(logs.dtype).reshape(-1, *[1] * (len(logs.shape) - 2))
    return ops.logsumexp(logs, axis=1)


class WithMeanPenalty(keras.Model):
    """A functional model around `models`, whose loss holds the weighted mean of their penalties and not the sum."""

    def __init__(
        self, inputs: object, outputs: object, models: Sequence[keras.Model], weights: Sequence[float]
    ) -> None:
        super().__init__(inputs, outputs)
        self.models, self.shares = list(models), [each / sum(weights) for each in weights]

    @property
    def losses(self) -> list[Tensor]:
        if len(set(self.shares)) == 1:
            return [each / len(self.shares) for each in super().losses]
        return [each * share for model, share in zip(self.models, self.shares, strict=True) for each in model.losses]
