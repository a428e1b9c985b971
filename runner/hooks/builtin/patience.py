"""The base of the hooks that act when the monitor stops improving."""

from dataclasses import asdict

from runner.aliases import JsonObject
from runner.hooks.base import Hook
from runner.hooks.context import Context
from runner.rundir.training_stats import Plateau


class PatienceHook(Hook):
    """Owns one count of validations without improvement, which its own `min_delta` defines."""

    patience: int | None

    def __init__(self, min_delta: float) -> None:
        self.min_delta = min_delta
        self.plateau = Plateau()

    def before_train(self, context: Context) -> None:
        if self.plateau.best is None:  # a hook that is added on a resume starts from the run's best
            self.plateau.best = context.stats.best_validation_metric_value

    def count_validation(self, context: Context) -> int:
        """Take in this validation's monitor, and return how many in a row have not improved."""
        if (value := context.fresh_metrics.get(context.monitor)) is not None:
            self.plateau.update(value, context.stats.mode, self.min_delta)
        return self.plateau.waited

    def state_dict(self) -> JsonObject:
        return asdict(self.plateau)

    def load_state_dict(self, state: JsonObject) -> None:
        self.plateau = Plateau(**state)
