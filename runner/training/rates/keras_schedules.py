"""Keras's schedules, with typed settings, so that a config is checked and `runner list` runs without TensorFlow."""

from itertools import pairwise

from runner.config.schema import Count, Natural, NonNegative, Positive
from runner.plugins.registry import register_schedule


@register_schedule("CosineDecay")
def cosine_decay(
    initial_learning_rate: NonNegative,
    decay_steps: Count,
    alpha: NonNegative = 0.0,
    warmup_target: Positive | None = None,
    warmup_steps: Natural = 0,
) -> object:
    """Keras's: an optional warm-up to `warmup_target`, then half a cosine down to `alpha` times the peak."""
    if warmup_steps and warmup_target is None:
        raise ValueError("warmup_steps has no effect without warmup_target.")
    return _from_keras("CosineDecay", **locals())


@register_schedule("CosineDecayRestarts")
def cosine_decay_restarts(
    initial_learning_rate: Positive,
    first_decay_steps: Count,
    t_mul: Positive = 2.0,
    m_mul: Positive = 1.0,
    alpha: NonNegative = 0.0,
) -> object:
    """Keras's: cosines, each `t_mul` times as long and `m_mul` times as high as the one before."""
    return _from_keras("CosineDecayRestarts", **locals())


@register_schedule("ExponentialDecay")
def exponential_decay(
    initial_learning_rate: Positive, decay_steps: Count, decay_rate: Positive, staircase: bool = False
) -> object:
    """Keras's: a factor of `decay_rate` every `decay_steps`."""
    return _from_keras("ExponentialDecay", **locals())


@register_schedule("InverseTimeDecay")
def inverse_time_decay(
    initial_learning_rate: Positive, decay_steps: Count, decay_rate: NonNegative, staircase: bool = False
) -> object:
    """Keras's: the rate divided by 1 + `decay_rate` × step / `decay_steps`."""
    return _from_keras("InverseTimeDecay", **locals())


@register_schedule("PiecewiseConstantDecay")
def piecewise_constant_decay(boundaries: list[Natural], values: list[NonNegative]) -> object:
    """Keras's: one of `values` up to and including each step of `boundaries`, and the last one after them."""
    if not boundaries or any(first >= second for first, second in pairwise(boundaries)):
        raise ValueError("boundaries must be one or more steps, in rising order.")
    return _from_keras("PiecewiseConstantDecay", boundaries=boundaries, values=values)


@register_schedule("PolynomialDecay")
def polynomial_decay(
    initial_learning_rate: NonNegative,
    decay_steps: Count,
    end_learning_rate: NonNegative = 0.0001,
    power: Positive = 1.0,
    cycle: bool = False,
) -> object:
    """Keras's: down to `end_learning_rate` over `decay_steps`, along a polynomial."""
    return _from_keras("PolynomialDecay", **locals())


def _from_keras(name: str, **settings: object) -> object:
    import keras

    return getattr(keras.optimizers.schedules, name)(**settings)
