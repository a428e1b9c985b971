"""The policy for a diverged run. The loop does the going back, since that replaces every hook's state too."""

from runner.config.schema import Count
from runner.hooks.base import Hook
from runner.hooks.builtin.lr_decay import Factor
from runner.plugins.registry import register_hook


@register_hook("recover_divergence")
class RecoverDivergence(Hook):
    """On a non-finite loss or weight, go back to the last regular checkpoint and multiply the rate by `factor`."""

    def __init__(self, factor: Factor = 0.5, retries: Count = 3) -> None:
        self.factor = factor
        self.retries = retries
