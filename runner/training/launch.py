"""What belongs to one call of `train` or `resume`, rather than to the run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.data.spec import LoadContext
from runner.display.live.reporter import Reporter
from runner.distributed.cluster import Cluster
from runner.errors import UsageError
from runner.hooks.base import Hook
from runner.pausing import Pause


@dataclass(frozen=True)
class Jobs:
    """Where folds or trials are to run, as far as the user has said."""

    count: int | None = None  # at a time
    ray: str | None = None  # a cluster's address
    gpus_each: float | None = None

    @property
    def given_flag(self) -> str | None:
        """The first of the flags that were given, if any was."""
        flags = {"--jobs": self.count, "--ray": self.ray, "--gpus-per-job": self.gpus_each}
        return next((flag for flag, value in flags.items() if value is not None), None)


@dataclass
class Launch:
    """The display, the requests to pause, and the processes of one call."""

    reporter: Reporter
    command: list[str]
    pause: Pause = field(default_factory=Pause)
    hooks: Sequence[Hook] = ()
    started: float = field(default_factory=time.monotonic)
    cpu_started: float = field(default_factory=time.process_time)
    cluster: Cluster = field(default_factory=Cluster)
    supervised: bool = False  # by a sweep or a cross-validation, which tells the user itself where its runs stand
    jobs: Jobs = field(default_factory=Jobs)  # where folds are to run
    may_spawn: bool = False  # whether folds may otherwise run in further processes, which a script's code can't reach
    debug: bool = False  # those processes print tracebacks
    data: LoadContext | None = None  # how the sweep that a new run belongs to reads its data

    def require_pause_ahead(self, step: int) -> None:
        """Refuse a --pause-at-step that the run has already passed."""
        if self.pause.at_step is not None and self.pause.at_step <= step:
            raise UsageError(f"--pause-at-step {self.pause.at_step}: the run is already at step {step}.")

    def note(self, message: str) -> None:
        """Tell the user where the run stands, unless its supervisor does."""
        if not self.supervised:
            self.reporter.note(message)

    def note_finished(self, status: str) -> None:
        """Say that a resume has found nothing to do."""
        self.note(f"Nothing was trained: the run has already {status}.")
