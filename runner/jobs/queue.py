"""Keeping an executor busy: with a run's folds, or with a sweep's trials."""

from abc import ABC, abstractmethod
from collections import Counter
from concurrent.futures import Future
from typing import ClassVar, Generic

from runner.display.live.reporter import Reporter
from runner.jobs.executor import Executor, Result, WorkerDiedError
from runner.pausing import Pause
from runner.rundir.guard import FolderGuard

_MOST_DEATHS = 2  # the first may be no fault of the task: the machine ran out of memory, or someone killed it


class JobQueue(ABC, Generic[Result]):
    """Runs numbered tasks. The caller catches signals, and holds the folder that `guard` watches.

    A task whose process dies is run again. After an error or a request to pause, the others save their work and end.
    """

    noun: ClassVar[str]  # what messages call a task

    def __init__(self, executor: Executor, reporter: Reporter, pause: Pause, guard: FolderGuard) -> None:
        self.executor, self.reporter, self.pause, self._guard = executor, reporter, pause, guard
        self.running: dict[Future[Result], int] = {}
        self.is_cancelled = False  # set to start no further task, and to pause those that are running
        self._deaths: Counter[int] = Counter()
        self._error: Exception | None = None

    @abstractmethod
    def take(self) -> int | None:
        """Return the number of the next task, or None if there is none for now."""

    @abstractmethod
    def submit(self, number: int) -> Future[Result]:
        """Hand a task to the executor, for the first time or again."""

    @abstractmethod
    def ended(self, number: int, result: Result) -> None:
        """Take a task's result."""

    @abstractmethod
    def lost(self, number: int, cause: str) -> None:
        """Give up a task whose process keeps dying."""

    def refresh(self) -> None:
        """Update the display."""

    def drain(self) -> None:
        """Return when no task is running any more, or raise the first error."""
        while not self._must_stop():
            if len(self.running) < self.executor.size and (number := self.take()) is not None:
                self.start(number)
            elif self.running:
                self.collect()
            else:
                break
        if self.running:
            self.reporter.stage("Pausing")
            self.executor.pause()
        while self.running:
            self.collect()
        if self._error:
            raise self._error

    def start(self, number: int) -> None:
        """Run a task, unless all are to stop."""
        if not self._must_stop():
            self.running[self.submit(number)] = number

    def collect(self) -> None:
        """Wait for a moment, and deal with the tasks that have ended."""
        self.executor.poll()
        self._guard.check()  # ends the workers too, before one starts a run at the old path
        for future in [each for each in self.running if each.done()]:
            try:
                self._conclude(self.running.pop(future), future)
            except Exception as error:
                self._error = self._error or error
        self.refresh()

    def _conclude(self, number: int, future: Future[Result]) -> None:
        if not isinstance(death := future.exception(), WorkerDiedError):
            self.ended(number, future.result())
        elif not self._must_stop():
            self._deaths[number] += 1
            if self._deaths[number] < _MOST_DEATHS:
                self.reporter.warn(f"The process of {self.noun} {number} {death}. A new one resumes the {self.noun}.")
                self.start(number)
            else:
                self.lost(number, str(death))

    def _must_stop(self) -> bool:
        return self.pause.is_urgent() or self._error is not None or self.is_cancelled
