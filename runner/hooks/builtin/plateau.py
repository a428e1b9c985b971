"""Counting validations without improvement, for the rules that have a patience."""

from dataclasses import dataclass

from runner.hooks.context import Context
from runner.rundir.training_stats import is_better


@dataclass
class Plateau:
    best: float | None = None
    waited: int = 0

    def look(self, context: Context, min_delta: float) -> int:
        """Take in this validation's `monitor`, and return how many in a row have not improved on it."""
        value = context.fresh_metrics.get(context.monitor)
        if value is not None:
            improved = is_better(value, self.best, context.stats.mode, min_delta)
            self.best, self.waited = (value, 0) if improved else (self.best, self.waited + 1)
        return self.waited

    def catch_up(self, context: Context) -> None:
        """A hook added on a resume starts from the run's best, not from nothing."""
        if self.best is None:
            self.best = context.stats.best_validation_metric_value
