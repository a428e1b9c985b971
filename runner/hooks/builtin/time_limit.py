"""Stopping after a budget of training time."""

from runner.config.schema import Positive
from runner.hooks.base import Gauge, Hook
from runner.hooks.cadence import Cadence
from runner.hooks.context import Context
from runner.plugins.registry import register_hook


@register_hook("time_limit")
class TimeLimit(Hook):
    """Stop for good after `seconds` of training, summed over resumes."""

    cadence = Cadence("call")

    def __init__(self, seconds: Positive) -> None:
        self.seconds = seconds

    def trigger(self, context: Context) -> None:
        if context.seconds >= self.seconds:
            context.request_stop(f"the time limit of {self.seconds:g} s was reached")

    def gauge(self, context: Context) -> Gauge:
        return Gauge("seconds", int(context.seconds), self.seconds)
