"""The plan for fine-tuning. The loop does the unfreezing, since the step must be traced again in every worker."""

from collections.abc import Sequence
from typing import Annotated

from runner.config.schema import Count, one_or_many
from runner.hooks.base import Hook
from runner.plugins.registry import register_hook


@register_hook("unfreeze")
class Unfreeze(Hook):
    """Train frozen layers too, from the start of the epoch `at_epoch`.

    Args:
        at_epoch: The first epoch in which they train, counted from 1.
        layers: Patterns of their paths, such as `backbone/*`. By default, all frozen layers.
        batch_norm: If false, batch normalization layers stay frozen, and so keep their statistics.
    """

    def __init__(
        self, at_epoch: Count, layers: Annotated[Sequence[str], one_or_many] = ("*",), batch_norm: bool = True
    ) -> None:
        if not layers:
            raise ValueError("layers is empty. Leave it out to unfreeze all layers.")
        self.at_epoch = at_epoch
        self.layers = [layers] if isinstance(layers, str) else list(layers)
        self.batch_norm = batch_norm
