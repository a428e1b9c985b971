"""The interface between code that submits tasks and the workers that run them."""

import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

from runner import runtime, secrets
from runner.display.console import progress_console
from runner.display.live.reporter import Reporter
from runner.errors import RunnerError
from runner.pausing import Pause

Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)
ShouldPrune: TypeAlias = Callable[[int, float], bool]  # takes the number of a validation, and the objective's value


class WorkerDiedError(RunnerError):
    """A task's process ended without a result. The message says how, as in "exited with code 1"."""


@dataclass(frozen=True)
class WorkerSettings:
    """The settings that a process can't change once it has loaded TensorFlow."""

    threads: int
    onednn: Literal["auto"] | bool
    debug: bool = False
    gpus: str | None = None  # its CUDA_VISIBLE_DEVICES, in place of the one that it would inherit
    variables: dict[str, str] = field(default_factory=secrets.variables)  # which a Ray node wouldn't inherit

    def apply(self) -> None:
        """Load TensorFlow into this process, with these settings."""
        secrets.adopt(self.variables)
        if self.gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus
        if self.debug:
            runtime.show_tensorflow_logs()
        runtime.choose_onednn(self.onednn)
        runtime.import_tensorflow()
        runtime.set_threads(self.threads)


class TaskContext(Reporter, ABC):
    """What a task gets from its worker. Its notes and warnings go to the process that submitted the task."""

    def __init__(self, debug: bool) -> None:
        super().__init__(progress_console())
        self.debug = debug
        self.pause = Pause(on_second_interrupt=lambda: None)  # a Ctrl-C comes twice: direct, and passed on
        self.tells_of_data = True  # False where another task has said what there is to say about the same data

    def tell(self, notes: Sequence[str], warnings: Sequence[str]) -> None:
        if self.tells_of_data:
            super().tell(notes, warnings)

    @abstractmethod
    def should_prune(self, validation: int, value: float) -> bool:
        """Report the objective's `value` at a `validation`, and return the submitter's decision."""

    def show_traceback(self) -> None:
        """Print the exception that is being handled, with --debug only."""
        if self.debug:
            traceback.print_exc()


class Task(Protocol[Result_co]):
    """A piece of work that can be pickled, as can its result."""

    trains: ClassVar[bool]  # False for a check, whose worker may be ended at any moment

    def __call__(self, context: TaskContext) -> Result_co: ...


@runtime_checkable
class TrainingTask(Protocol):
    """A task that trains in a folder, and goes on from its checkpoint if it is run again."""

    @property
    def run_folder(self) -> Path: ...


@dataclass(frozen=True)
class Job:
    """A task that has been submitted."""

    task: Task[object]
    should_prune: ShouldPrune | None
    future: Future[object]

    def prunes(self, validation: int, value: float) -> bool:
        """Return the submitter's answer to a report."""
        return self.should_prune is not None and self.should_prune(validation, value)


class Executor(ABC):
    """Runs up to `size` tasks at a time. It has no queue, and its futures complete only within `poll`."""

    size: int
    on_progress: Callable[[], None]  # called while a task runs, by an executor whose `poll` lasts that long

    @abstractmethod
    def submit(self, task: Task[Result], should_prune: ShouldPrune | None = None) -> Future[Result]:
        """Start `task`, whose reports `should_prune` answers.

        The future gets its result, its error (from another process, as a `RunnerError`), or `WorkerDiedError`.
        """

    @abstractmethod
    def poll(self) -> None:
        """Let the running tasks get on, mostly for a fraction of a second, and handle what they have sent."""

    @abstractmethod
    def pause(self) -> None:
        """Ask each running task to save its work and end."""

    @abstractmethod
    def keep_ready(self, count: int) -> None:
        """Start or stop idle workers so that there are `count`, or `size` if that is less."""

    @abstractmethod
    def close(self) -> None:
        """Stop every worker. A run that is still training is left as after a kill."""

    def call(self, task: Task[Result], activity: str, interrupted: Callable[[], bool] = lambda: False) -> Result | None:
        """Run `task` and return its result, or None as soon as `interrupted` returns True.

        `activity`, such as "checking the data", is for the message if its process dies.
        """
        future = self.submit(task)
        while not future.done() and not interrupted():
            self.poll()
        try:
            return None if interrupted() else future.result()
        except WorkerDiedError as error:
            raise RunnerError(f"The process that was {activity} {error}.") from error


class Capacity(ABC):
    """The cores and GPUs of a machine or a cluster."""

    @abstractmethod
    def room(self, threads: int) -> int:
        """Return how many tasks of so many threads fit at a time."""

    @abstractmethod
    def threads_each(self, jobs: int) -> int:
        """Return the threads of a task whose config leaves them open."""

    @abstractmethod
    def executor(self, jobs: int, settings: WorkerSettings, reporter: Reporter) -> Executor:
        """Return an executor for so many tasks at a time."""
