"""The mean of several trained models' predictions, in Keras's own operations so that it can be exported."""

from collections.abc import Sequence

import keras
from keras import ops

from runner.aliases import Tensor
from runner.data.spec import Target


def mean_output(outputs: Sequence[Tensor], targets: Sequence[Target], gives_logits: bool) -> Tensor:
    """Return the output, in the form of the first, that stands for the mean of the probabilities or of the values.

    Args:
        outputs: Each model's output for one target, [batch, ...].
        targets: That target as each model has learned it, with a mean and a deviation of its own.
        gives_logits: Whether a classifier's outputs are logits.
    """
    first = targets[0]
    if first.std:
        return first.standardised(mean([target.in_units(each) for target, each in zip(targets, outputs, strict=True)]))
    if not (first.activation and gives_logits):
        return mean(outputs)
    # In logarithms throughout, since a confident model's probabilities round to 0 and 1.
    stacked = ops.stack(outputs, axis=1)  # [batch, models, ...]
    if first.is_multiclass:
        return ops.logsumexp(ops.log_softmax(stacked, axis=-1), axis=1)
    return ops.logsumexp(ops.log_sigmoid(stacked), axis=1) - ops.logsumexp(ops.log_sigmoid(-stacked), axis=1)


def mean(tensors: Sequence[Tensor]) -> Tensor:
    """Return the mean of tensors of one shape."""
    return ops.mean(ops.stack(tensors, axis=1), axis=1)


class WithMeanPenalty(keras.Model):
    """A functional model of `members` models, whose loss holds the mean of their penalties and not the sum."""

    def __init__(self, inputs: object, outputs: object, members: int) -> None:
        super().__init__(inputs, outputs)
        self.members = members

    @property
    def losses(self) -> list[Tensor]:
        return [each / self.members for each in super().losses]
