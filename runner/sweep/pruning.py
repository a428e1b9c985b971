"""Stopping a trial that is behind the others."""

from runner.aliases import JsonObject
from runner.hooks.base import Hook
from runner.hooks.cadence import Cadence
from runner.hooks.context import Context
from runner.sweep.executor.base import ShouldPrune
from runner.training.hooks.setup import FROM_PYTHON


class Pruning(Hook):
    """Reports `objective` at each validation, and stops the run if `should_prune` says so.

    Trials are compared by the number of their validations, which doesn't depend on the batch size as steps do.
    """

    cadence = Cadence("validation")

    def __init__(self, objective: str, should_prune: ShouldPrune) -> None:
        self.objective = objective
        self.should_prune = should_prune
        self.validations = 0

    def trigger(self, context: Context) -> None:
        if (context.config.get("cross_validation") or {}).get("fold", 1) != 1:
            return  # once its first fold has passed, a trial needs the others in full
        self.validations += 1
        value = context.fresh_metrics.get(self.objective)
        if value is not None and self.should_prune(self.validations, value) and not _is_at_limit(context):
            context.request_stop(f"pruned: {self.objective} was behind the median at validation {self.validations}")

    def state_dict(self) -> JsonObject:
        return {"validations": self.validations}

    def load_state_dict(self, state: JsonObject) -> None:
        self.validations = state["validations"]


def was_pruned(stopped_by: str | None) -> bool:
    """Return whether `stopped_by`, the label of the hook that stopped a run, is that of `Pruning`."""
    return (stopped_by or "").startswith(FROM_PYTHON + Pruning.__name__)


def _is_at_limit(context: Context) -> bool:
    training = context.config["training"]
    return bool(training["epochs"] == context.epochs_completed or training["steps"] == context.global_step)
