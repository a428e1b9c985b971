"""The averaged weights that some optimizers keep for a model to be used with. Keras doesn't hand them out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import keras
import tensorflow as tf

from runner.internals.optimizers import plain_optimizers

_SWAPPED = "averages_are_swapped"


def moving_averages(optimizer: keras.Optimizer) -> list[tuple[keras.Variable, keras.Variable]]:
    """Return each weight with its average under `use_ema`."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if not inner.use_ema or not inner.built:
        return []
    pairs = zip(inner._trainable_variables, inner._model_variables_moving_average, strict=True)
    return [(weight, average) for weight, average in pairs if average is not None]


def implied_averages(optimizer: keras.Optimizer) -> Iterator[tuple[keras.Variable, tf.Tensor]]:
    """Yield each weight with its present average under a schedule-free optimizer.

    That has no variable for the average x. The weight is `beta_1 * x + (1 - beta_1) * momentum`.
    """
    for plain in plain_optimizers(optimizer):
        if isinstance(plain, keras.optimizers.ScheduleFreeAdamW) and plain.built and not plain.use_ema:
            for weight, momentum in zip(plain._trainable_variables, plain._momentums, strict=True):
                if momentum is not None:
                    yield weight, weight.value + (1 / plain.beta_1 - 1) * (weight.value - momentum.value)


def is_swapped(optimizer: keras.Optimizer) -> bool:
    """Whether the weights and their moving averages have changed places."""
    return bool(vars(optimizer).get(_SWAPPED))


def set_swapped(optimizer: keras.Optimizer, value: bool) -> None:
    """Record whether they have. `SwapEMAWeights` keeps that to itself."""
    vars(optimizer)[_SWAPPED] = value


def has_swapped(callback: keras.callbacks.SwapEMAWeights) -> bool:
    """Whether the callback has put the averages into the model."""
    return bool(callback._ema_weights_in_model)


@contextmanager
def averaged(optimizers: Iterable[keras.Optimizer]) -> Iterator[None]:
    """Give the weights their averages inside the block."""
    unswapped = [each for each in optimizers if not is_swapped(each)]
    pairs = [pair for each in unswapped for pair in (*moving_averages(each), *implied_averages(each))]
    before = [weight.value.read_value() for weight, _ in pairs]
    try:
        for weight, average in pairs:
            weight.value.assign(tf.convert_to_tensor(average), read_value=False)
        yield
    finally:
        for (weight, _), value in zip(pairs, before, strict=True):
            weight.value.assign(value, read_value=False)
