"""Lowering the learning rate."""

from typing import Annotated

from pydantic import Field

from runner.config.schema import Count, NonNegative
from runner.hooks.base import Cadence, Gauge
from runner.hooks.builtin.stopping import PatienceHook
from runner.hooks.context import Context
from runner.plugins.registry import register_hook

Factor = Annotated[float, Field(gt=0, lt=1)]


@register_hook("lr_decay")
class LearningRateDecay(PatienceHook):
    """Multiply the rate by `factor` (0.96) on the hook's cadence or, with `patience`, by 0.5 on a plateau."""

    def __init__(
        self, factor: Factor | None = None, patience: Count | None = None, min_delta: NonNegative = 0.0
    ) -> None:
        if min_delta and patience is None:
            raise ValueError("min_delta has no effect without patience.")
        self.factor = factor or (0.96 if patience is None else 0.5)
        self.patience = patience
        super().__init__(min_delta)
        if patience is not None:
            self.cadence = Cadence("validation")

    def before_train(self, context: Context) -> None:
        if self.patience is not None:
            super().before_train(context)

    def trigger(self, context: Context) -> None:
        if self.patience is None:
            context.scale_learning_rate(self.factor)
        elif self.count_validation(context) >= self.patience:
            self.plateau.waited = 0
            context.scale_learning_rate(self.factor)

    def gauge(self, context: Context) -> Gauge | None:
        return Gauge("rate cut", self.plateau.waited, self.patience) if self.patience else None
