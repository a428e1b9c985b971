"""Where a run stands. With the engine's variables and the hooks' states, this is all that a resume needs."""

from dataclasses import asdict, dataclass, field
from typing import Literal, Self, get_args

from typing_extensions import TypedDict

from runner.aliases import JsonObject
from runner.engine.step_results import Means
from runner.rundir.training_stats import TrainingStats
from runner.training.hooks.observations import Observations
from runner.validation import adapter

# What happens after each compiled call, in this order. The names are stored in checkpoints.
Stage = Literal["record", "validate", "hooks", "validate_last", "conclude"]
_STAGES: tuple[Stage, ...] = get_args(Stage)


class Best(TypedDict):
    """The best value of the monitor so far, and when it was reached."""

    value: float
    epoch: int
    step: int


@dataclass
class Stop:
    """The decision to end a run."""

    status: Literal["completed", "stopped"]
    reason: str | None = None
    hook: str | None = None


@dataclass
class Progress:
    """The loop's position and bookkeeping. The field names are part of the checkpoint's format."""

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
    other_rates: dict[str, float] = field(default_factory=dict)  # of the last step, by their names in the history
    since_validation: Means = field(default_factory=dict)
    since_log: Means = field(default_factory=dict)
    logged: dict[str, float] = field(default_factory=dict)  # by hooks
    row: dict[str, float] | None = None  # the unfinished row of the history
    latest: dict[str, float] = field(default_factory=dict)
    monitor_compared: bool = False
    # Results.
    best: Best | None = None
    best_training_step: int | None = None
    seconds_to_target: float | None = None
    steps_to_target: int | None = None
    # Checkpoints.
    wanted_save: Literal["regular", "best"] | None = None
    fallback_steps: list[int] = field(default_factory=list)  # the last regular checkpoint, then its two bests
    transient_steps: list[int] = field(default_factory=list)  # made by a pause or the clock
    changes_applied: int = 0
    recoveries: int = 0
    # For each named optimizer but the first: a peak rate of its own, and the first one's at that time.
    rate_anchors: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def epoch(self) -> int:
        """The epoch of the last step, counted from 1."""
        return max(1, self.epochs_completed + bool(self.batch))

    @property
    def epoch_just_ended(self) -> int | None:
        """The epoch that the last step ended, if it ended one."""
        return None if self.batch else self.epochs_completed

    @property
    def fresh_metrics(self) -> dict[str, float]:
        """What the current validation has measured, and what hooks have logged since the last one."""
        return (self.row or {}) | self.logged

    def end_epoch(self) -> None:
        """Count the current epoch as completed."""
        self.epochs_completed += 1
        self.epoch_length, self.batch, self.epoch_begun = self.batch or self.epoch_length, 0, False

    def enter(self, stage: Stage) -> bool:
        """Move on to a stage. Returns False if it is already past, as after a pause in the middle of a validation."""
        if self.stage is None or _STAGES.index(stage) < _STAGES.index(self.stage):
            return False
        self.stage = stage
        return True

    def best_steps(self) -> list[int]:
        """Return the steps of the best monitor and of the best training loss."""
        steps = (self.best["step"] if self.best else None, self.best_training_step)
        return [step for step in steps if step is not None]

    def to_json(self) -> JsonObject:
        """Return the fields as plain data."""
        return asdict(self)

    @classmethod
    def from_json(cls, saved: JsonObject) -> Self:
        """Rebuild the progress from what `to_json` gave."""
        return adapter(cls).validate_python(saved)


@dataclass
class TrainState:
    """Everything that the loop changes, apart from the engine's variables and the hooks' own states."""

    stats: TrainingStats
    progress: Progress
    observations: Observations = field(default_factory=Observations)
    # The rest is never saved: it says what is going on right now.
    status: str = "running"
    split: str = "train"
    acting_hook: str | None = None
    test: dict[str, float] = field(default_factory=dict)
    examples: int = 0  # trained in this process

    @property
    def step(self) -> int:
        """The number of batches trained."""
        return self.stats.global_step
