"""When a hook's `trigger` is called."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Cadence:
    """After every `every` steps or epochs, after each validation, or after each compiled call.

    Calls vary in length, so only a rule that reads the clock anyway should act after each.
    """

    unit: Literal["steps", "epochs", "validation", "call"] = "epochs"
    every: int = 1

    def is_due(self, step: int, epoch_just_ended: int | None) -> bool:
        """Whether a periodic cadence falls on this step."""
        if self.unit == "steps":
            return step % self.every == 0
        return self.unit == "epochs" and epoch_just_ended is not None and epoch_just_ended % self.every == 0
