"""What the loop works with, as opposed to the state that it works on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner.display.live.reporter import Reporter
from runner.pausing import Pause
from runner.training.checkpointer import Checkpointer
from runner.training.clock import Clock
from runner.training.hooks.runner import HookRunner
from runner.training.run_log import RunLog
from runner.training.usage import UsageMonitor

if TYPE_CHECKING:
    from runner.engine.interface import Trainer


@dataclass(frozen=True)
class Services:
    """The objects that the loop calls."""

    engine: Trainer
    hooks: HookRunner
    checkpointer: Checkpointer
    log: RunLog
    reporter: Reporter
    clock: Clock
    pause: Pause
    usage: UsageMonitor
