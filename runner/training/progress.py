"""Where a run stands. With `TrainingStats`, the variables and the hooks' states, this is all that a resume needs."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from runner.engine.step_results import Means
from runner.hooks.running_mean import RunningMean

Stage = Literal["record", "validate", "hooks", "validate_last", "conclude"]


@dataclass
class Stop:
    status: Literal["completed", "stopped"]
    reason: str | None = None
    hook: str | None = None


@dataclass
class Progress:
    # Position.
    epochs_completed: int = 0
    batch: int = 0  # trained in the current epoch
    epoch_begun: bool = False  # `before_epoch` has been called
    epoch_length: int | None = None
    stage: Stage | None = None  # the next thing to do at this step; None once all is done
    validating: bool = False  # `before_validation` has been called
    validated_step: int = 0
    seconds: float = 0.0
    stop: Stop | None = None

    # Measurements that aren't in the log yet.
    last_rate: float | None = None
    since_validation: Means = field(default_factory=dict)
    since_log: Means = field(default_factory=dict)
    logged: dict[str, float] = field(default_factory=dict)
    row: dict[str, float] | None = None  # the history row in the making
    latest: dict[str, float] = field(default_factory=dict)
    monitor_compared: bool = False

    # Results.
    best: dict[str, Any] | None = None
    best_training_step: int | None = None
    seconds_to_target: float | None = None
    steps_to_target: int | None = None

    # Checkpoints.
    wanted_save: Literal["regular", "best"] | None = None
    fallback_steps: list[int] = field(default_factory=list)  # the last regular checkpoint, then its two bests
    transient_steps: list[int] = field(default_factory=list)  # made by a pause or the clock
    changes_applied: int = 0
    recoveries: int = 0

    @property
    def epoch(self) -> int:
        """The epoch of the last step, counted from 1."""
        return max(1, self.epochs_completed + bool(self.batch))

    @property
    def epoch_just_ended(self) -> int | None:
        return None if self.batch else self.epochs_completed

    def best_steps(self) -> list[int]:
        steps = (self.best["step"] if self.best else None, self.best_training_step)
        return [step for step in steps if step is not None]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Progress":
        progress = cls(**saved)
        progress.stop = Stop(**saved["stop"]) if saved["stop"] else None
        for name in ("since_validation", "since_log"):
            setattr(progress, name, {key: RunningMean(**mean) for key, mean in saved[name].items()})
        return progress
