"""The schedules: ours, which give a step's share of the peak rate, and Keras's, with typed settings.

`steps` is a schedule's length. It defaults to the run's, and then follows that when a resume changes it.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated

from pydantic import Field

from runner.config.schema import Count, Natural, NonNegative, Positive
from runner.plugins.registry import SCHEDULES, register_schedule

Schedule = Callable[[int], float]
Share = Annotated[float, Field(ge=0, le=1)]
Warmup = Natural | Annotated[float, Field(gt=0, lt=1)]  # steps, or a share of them all


@SCHEDULES.register
def constant(warmup_steps: Natural = 0) -> Schedule:
    """The same rate throughout."""
    return _after_warmup(warmup_steps, None, lambda done: 1.0)


@SCHEDULES.register
def cosine(warmup_steps: Warmup = 0, steps: Count | None = None, final_fraction: Share = 0.0) -> Schedule:
    """Half a cosine, down to `final_fraction` of the rate."""
    return _after_warmup(warmup_steps, steps, lambda done: _ease(1.0, final_fraction, done))


@SCHEDULES.register
def linear(warmup_steps: Warmup = 0, steps: Count | None = None, final_fraction: Share = 0.0) -> Schedule:
    """A straight line, down to `final_fraction` of the rate."""
    return _after_warmup(warmup_steps, steps, lambda done: 1.0 + (final_fraction - 1.0) * done)


@SCHEDULES.register
def exponential(
    warmup_steps: Warmup = 0, steps: Count | None = None, final_fraction: Annotated[float, Field(gt=0, le=1)] = 0.01
) -> Schedule:
    """The same factor at every step, down to `final_fraction` of the rate."""
    return _after_warmup(warmup_steps, steps, lambda done: math.pow(final_fraction, done))


@SCHEDULES.register
def one_cycle(
    warmup_steps: Warmup | None = None,
    steps: Count | None = None,
    initial_fraction: Share = 0.04,
    final_fraction: Share = 1e-4,
) -> Schedule:
    """A cosine up to the rate over `warmup_steps` (30% of the steps), and another one down."""
    rising = warmup_of(warmup_steps, steps)
    falling = cosine(rising, steps, final_fraction)
    return lambda step: _ease(initial_fraction, 1.0, step / rising) if step < rising else falling(step)


def warmup_of(warmup_steps: float | None, steps: int | None) -> int:
    """Return the length of a warm-up that may be a share or, as by default for one_cycle, left open."""
    given = 0.3 if warmup_steps is None else warmup_steps
    return int(given * (steps or 0) if given < 1 else given)


def _ease(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


def _after_warmup(warmup: float, steps: int | None, decay: Callable[[float], float]) -> Schedule:
    warmup_steps = warmup_of(warmup, steps)
    if steps is not None and warmup_steps >= steps:
        raise ValueError(f"a warm-up of {warmup_steps} steps leaves nothing of the schedule's {steps}.")
    length = (steps or math.inf) - warmup_steps

    def share(step: int) -> float:
        return (step + 1) / warmup_steps if step < warmup_steps else decay(min(1.0, (step - warmup_steps) / length))

    return share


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
