"""Hooks that hand the steps' values to plain functions."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from runner.aliases import JsonObject
from runner.hooks.base import Hook, Values
from runner.hooks.context import Context
from runner.hooks.running_mean import RunningMean
from runner.rundir.run_record import FINISHED


class CallbackHook(Hook):
    """Calls `after_step` with each step's values of `metrics`, and `at_end` with the last step's.

    The values come as arguments, in the order of `metrics`. The calls come in bursts, so they don't slow training.
    `at_end` is called when the run finishes, not on a pause, and not if no step was seen.
    """

    calls_user_code = True

    def __init__(
        self,
        metrics: str | Sequence[str] = "loss",
        after_step: Callable[..., object] | None = None,
        at_end: Callable[..., object] | None = None,
    ) -> None:
        self.fetches = (metrics,) if isinstance(metrics, str) else tuple(metrics)
        if "outputs" in self.fetches:
            raise ValueError("a callback takes numbers. For the outputs, override `observe` in a runner.Hook.")
        self._after_step = after_step
        self._at_end = at_end
        self.last: list[float] | None = None

    def observe(self, context: Context, values: Values) -> None:
        for step in range(len(values["step"])):
            readings = [values[name][step].item() for name in self.fetches]
            if not any(map(math.isnan, readings)):
                self.last = readings
                if self._after_step:
                    self._after_step(*readings)

    def after_train(self, context: Context) -> None:
        if self._at_end and self.last is not None and context.status in FINISHED:
            self._at_end(*self.last)

    def state_dict(self) -> JsonObject:
        return {"last": self.last}

    def load_state_dict(self, state: JsonObject) -> None:
        self.last = state["last"]


class LastMetricHook(CallbackHook):
    """Calls `callback` with the last step's value of `metric` when the run finishes."""

    def __init__(self, metric: str, callback: Callable[[float], object]) -> None:
        super().__init__([metric], at_end=callback)


class MetricHook(Hook):
    """Calls `callback` with the mean of all steps' values of `metric` when the run finishes. Each step counts once."""

    calls_user_code = True

    def __init__(self, metric: str, callback: Callable[[float], object]) -> None:
        self.fetches = (metric,)
        self._callback = callback
        self._mean = RunningMean()

    def observe(self, context: Context, values: Values) -> None:
        readings = values[self.fetches[0]]
        self._mean.add(readings, ~np.isnan(readings))

    def after_train(self, context: Context) -> None:
        if self._mean.value is not None and context.status in FINISHED:
            self._callback(self._mean.value)

    def state_dict(self) -> JsonObject:
        return dict(vars(self._mean))

    def load_state_dict(self, state: JsonObject) -> None:
        self._mean = RunningMean(**state)
