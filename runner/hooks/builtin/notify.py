"""The settings of notifications. The command acts on them, so that a sweep sends one message, not one for each run."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from runner.config.schema import one_or_many
from runner.hooks.base import Hook
from runner.plugins.registry import register_hook

Event = Literal["finished", "failed", "diverged", "paused"]


@register_hook("notify")
class Notify(Hook):
    """Send one message to Apprise's `urls` when the run or the sweep ends. Needs the extra `notify`."""

    def __init__(
        self,
        urls: Annotated[list[str], Field(min_length=1), one_or_many],
        events: Annotated[Sequence[Event], Field(min_length=1), one_or_many] = ("finished", "failed", "diverged"),
    ) -> None:
        self.urls, self.events = urls, events
