"""The settings of saving checkpoints, and of going back to one. The loop acts on them."""

from runner.config.schema import Count, Positive
from runner.hooks.base import Hook
from runner.hooks.builtin.rules import Factor
from runner.hooks.context import Context
from runner.plugins.registry import register_hook


@register_hook("checkpoint")
class CheckpointPolicy(Hook):
    """Always on. Saves on its cadence, every `every_seconds`, on a new best, on a pause and at the end."""

    def __init__(self, keep: Count = 5, every_seconds: Positive = 600.0) -> None:
        self.keep = keep
        self.every_seconds = every_seconds

    def trigger(self, context: Context) -> None:
        context.request_checkpoint()


@register_hook("recover_divergence")
class RecoverDivergence(Hook):
    """On a non-finite loss or weight, go back to the last regular checkpoint and multiply the rate by `factor`."""

    def __init__(self, factor: Factor = 0.5, retries: Count = 3) -> None:
        self.factor = factor
        self.retries = retries
