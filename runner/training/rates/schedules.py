"""The relative schedules. Each maps a step, counted from 0, to the share of the peak rate that the step uses.

`steps` is a schedule's length. It defaults to the run's, and then follows that when a resume changes it.
"""

import math
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from runner.config.schema import Count, Natural
from runner.plugins.registry import SCHEDULES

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
