"""Stopping when the monitor no longer improves."""

from typing import Any

from runner.config.schema import Count, NonNegative
from runner.hooks.base import Gauge, Hook
from runner.hooks.builtin.plateau import Plateau
from runner.hooks.cadence import Cadence
from runner.hooks.context import Context
from runner.plugins.registry import register_hook


@register_hook("early_stopping")
class EarlyStopping(Hook):
    """Stop after `patience` validations in a row without a better `monitor`."""

    cadence = Cadence("validation")

    def __init__(self, patience: Count = 10, min_delta: NonNegative = 0.0) -> None:
        self.patience = patience
        self.min_delta = min_delta
        self.plateau = Plateau()

    def before_train(self, context: Context) -> None:
        self.plateau.catch_up(context)

    def trigger(self, context: Context) -> None:
        waited = self.plateau.look(context, self.min_delta)
        if waited >= self.patience:
            context.request_stop(f"{context.monitor} did not improve in {waited} validation{'s' * (waited > 1)}")

    def gauge(self, context: Context) -> Gauge:
        return Gauge("patience", self.plateau.waited, self.patience)

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self.plateau))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plateau = Plateau(**state)
