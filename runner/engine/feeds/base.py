"""What every feed does: give a split to a step, many batches per compiled call."""

from abc import ABC, abstractmethod

from runner.config.schema import MAX_STEPS_PER_CALL
from runner.data.splits import Batch
from runner.engine.step_results import Rates, StepResults
from runner.engine.steps.traced_step import TracedStep


class Feed(ABC):
    """Gives a split's batches to a step, many in each compiled call."""

    batch_spec: Batch
    length: int | None  # in batches
    step: TracedStep
    waited: float = 0.0  # seconds that steps have stood still for want of data

    @abstractmethod
    def attach(self, step: TracedStep, mode: str, most_steps: int = MAX_STEPS_PER_CALL) -> None:
        """Compile the loop that runs the step, as `graph`, `xla` or `eager`, for up to `most_steps` in a call."""

    @abstractmethod
    def warm_up(self) -> None:
        """Compile, by a call of no steps."""

    @abstractmethod
    def seek(self, epoch: int, batch: int) -> None:
        """Go to a batch, counted from 0, of an epoch, counted from 1."""

    @abstractmethod
    def run(self, rates: Rates) -> StepResults:
        """Run a step for each rate. It may run fewer, but at least one."""

    @abstractmethod
    def peek(self) -> Batch:
        """Return one batch, without moving."""

    @property
    @abstractmethod
    def exhausted(self) -> bool:
        """Whether the epoch's last batch has been run."""

    def close(self) -> None:
        """Stop any threads that read ahead."""
        return
