"""What every feed does: give a split to a step, many batches per compiled call."""

from abc import ABC, abstractmethod

from runner.config.schema import MAX_STEPS_PER_CALL
from runner.data.splits import Tree
from runner.engine.step_results import Rates, StepResults
from runner.engine.steps.traced_step import TracedStep


class Feed(ABC):
    """`seed` is None for a split that is scored, and so read in the same order every time."""

    batch_spec: Tree
    length: int | None  # in batches
    step: TracedStep
    waited: float = 0.0  # seconds that steps have stood still for want of data

    @abstractmethod
    def attach(self, step: TracedStep, mode: str, most_steps: int = MAX_STEPS_PER_CALL) -> None: ...

    @abstractmethod
    def warm_up(self) -> None:
        """Compile, by a call of no steps."""

    @abstractmethod
    def seek(self, epoch: int, batch: int) -> None: ...

    @abstractmethod
    def run(self, rates: Rates) -> StepResults:
        """A step for each rate. It may run fewer, but at least one."""

    @abstractmethod
    def peek(self) -> Tree:
        """Some batch."""

    @property
    @abstractmethod
    def exhausted(self) -> bool:
        """True right after the epoch's last batch."""

    def close(self) -> None:
        return
