"""Stopping when the monitor no longer improves."""

from runner.config.schema import Count, NonNegative
from runner.hooks.base import Gauge
from runner.hooks.builtin.patience import PatienceHook
from runner.hooks.cadence import Cadence
from runner.hooks.context import Context
from runner.plugins.registry import register_hook


@register_hook("early_stopping")
class EarlyStopping(PatienceHook):
    """Stop after `patience` validations in a row without a better `monitor`."""

    cadence = Cadence("validation")
    patience: int

    def __init__(self, patience: Count = 10, min_delta: NonNegative = 0.0) -> None:
        self.patience = patience
        super().__init__(min_delta)

    def trigger(self, context: Context) -> None:
        waited = self.count_validation(context)
        if waited >= self.patience:
            context.request_stop(f"{context.monitor} did not improve in {waited} validation{'s' * (waited > 1)}")

    def gauge(self, context: Context) -> Gauge:
        return Gauge("patience", self.plateau.waited, self.patience)
