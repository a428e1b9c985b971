"""The checkpoint policy. The loop does the saving, since that must come after every other hook."""

from runner.config.schema import Count, Positive
from runner.hooks.base import Hook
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
