"""Turning a config's schedule into a quick function from a step to a number."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import SupportsFloat

from runner.aliases import Tensor
from runner.config.schema import OptimizerChoice
from runner.errors import KeyPath, bad_setting, first_lines
from runner.training.rates.schedules import Schedule

_BLOCK_STEPS = 1024
_CACHED_BLOCKS = 3  # a call looks up to 1,000 steps ahead


def make_schedule(choice: OptimizerChoice) -> Schedule:
    """Return an optimizer's schedule, or refuse its settings."""
    component, parameters = choice.schedule.component, choice.schedule.parameters
    path = (*choice.path, "schedule")
    if component.supplied:
        made = partial(component.target, **parameters)
    else:
        try:
            made = component.target(**parameters)
        except ValueError as error:
            place = path if choice.schedule_gives_rate else (*path, "warmup_steps")
            raise bad_setting(place, first_lines(error)) from error
    if not callable(made):
        cause = "must take `step` as its first parameter, or return a function of the step or a LearningRateSchedule"
        raise bad_setting(path, f"{component.name} {cause}.")
    return _AbsoluteSchedule(made, path) if choice.schedule_gives_rate else made


class _AbsoluteSchedule:
    """A schedule whose value is the rate.

    One that computes with tensors would take longer for a step than a small model does, so it is evaluated for a block
    of steps at once. Blocks begin at fixed steps, so that no value depends on where a call or a resume begins.
    """

    def __init__(self, function: Callable[[object], SupportsFloat], path: KeyPath) -> None:
        import keras
        import tensorflow as tf

        self._function, self._path = function, path
        self._blocks: dict[int, list[float]] = {}
        self._takes_tensor = isinstance(function, keras.optimizers.schedules.LearningRateSchedule)
        self._traced = _trace(function) if self._takes_tensor or tf.is_tensor(function(0)) else None
        if self(0) < 0:
            raise bad_setting(path, f"the rate at step 0 is {self(0):g}, which is below 0.")

    def __call__(self, step: int) -> float:
        value = self._evaluate(step)
        try:
            if math.isfinite(rate := float(value)):
                return rate
        except (TypeError, ValueError):
            pass
        raise bad_setting(self._path, f"the rate at step {step} is {value!r}, which is not a finite number.")

    def __deepcopy__(self, memo: object) -> "_AbsoluteSchedule":
        return self

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self._function, self._path)

    def _evaluate(self, step: int) -> SupportsFloat:
        import tensorflow as tf

        if self._traced is None:
            return self._function(tf.constant(step, tf.int64) if self._takes_tensor else step)
        number, index = divmod(step, _BLOCK_STEPS)
        block = self._blocks.get(number) or self._traced(number * _BLOCK_STEPS)
        if number not in self._blocks:  # replaced, not changed: the thread that writes checkpoints reads it too
            self._blocks = dict([*self._blocks.items(), (number, block)][-_CACHED_BLOCKS:])
        return block[index]


def _trace(function: Callable[[object], SupportsFloat]) -> Callable[[int], list[float]] | None:
    """Return a function from a block's first step to its rates, or None if the schedule can't run as a graph."""
    import tensorflow as tf

    one = tf.function(lambda step: tf.reshape(tf.cast(function(step), tf.float64), ()))

    def all_at_once(first: tf.Tensor) -> tf.Tensor:
        return tf.vectorized_map(one, first + tf.range(_BLOCK_STEPS, dtype=tf.int64), fallback_to_while_loop=False)

    def one_by_one(first: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(one, first + tf.range(_BLOCK_STEPS, dtype=tf.int64), fn_output_signature=tf.float64)

    for block in (all_at_once, one_by_one):
        with suppress(Exception):  # whatever the user's code raises on a symbolic step; a real fault shows when called
            concrete = tf.function(block, autograph=False).get_concrete_function(tf.TensorSpec((), tf.int64))
            return partial(_run_block, concrete)
    return None


def _run_block(block: Callable[[Tensor], Tensor], first: int) -> list[float]:
    import tensorflow as tf

    return list(block(tf.constant(first, tf.int64)).numpy().tolist())
