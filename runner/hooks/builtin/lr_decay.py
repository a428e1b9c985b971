"""Lowering the learning rate."""

from typing import Annotated, Any

from pydantic import Field

from runner.config.schema import Count, NonNegative
from runner.hooks.base import Gauge, Hook
from runner.hooks.builtin.plateau import Plateau
from runner.hooks.cadence import Cadence
from runner.hooks.context import Context
from runner.plugins.registry import register_hook

Factor = Annotated[float, Field(gt=0, lt=1)]


@register_hook("lr_decay")
class LearningRateDecay(Hook):
    """Multiply the rate by `factor` (0.96) on the hook's cadence or, with `patience`, by 0.5 on a plateau."""

    def __init__(
        self, factor: Factor | None = None, patience: Count | None = None, min_delta: NonNegative = 0.0
    ) -> None:
        if min_delta and patience is None:
            raise ValueError("min_delta has no effect without patience.")
        self.factor = factor or (0.96 if patience is None else 0.5)
        self.patience = patience
        self.min_delta = min_delta
        self.plateau = Plateau()
        if patience is not None:
            self.cadence = Cadence("validation")

    def before_train(self, context: Context) -> None:
        if self.patience is not None:
            self.plateau.catch_up(context)

    def trigger(self, context: Context) -> None:
        if self.patience is None:
            context.scale_learning_rate(self.factor)
        elif self.plateau.look(context, self.min_delta) >= self.patience:
            self.plateau.waited = 0
            context.scale_learning_rate(self.factor)

    def gauge(self, context: Context) -> Gauge | None:
        return Gauge("rate cut", self.plateau.waited, self.patience) if self.patience else None

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self.plateau))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.plateau = Plateau(**state)
