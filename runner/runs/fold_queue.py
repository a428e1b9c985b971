"""Keeping an executor busy with a task for each of a run's folds."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from runner.errors import RunnerError
from runner.jobs.executor import MOST_DEATHS, Executor, Task, WorkerDiedError
from runner.rundir.folder import RunFolder
from runner.training.launch import Launch


class FoldQueue:
    """Runs `task` for each fold. The caller holds the folder's lock, and catches signals.

    A task whose process dies is run again. After an error or a request to pause, the others save their work and end.
    """

    def __init__(
        self, folder: RunFolder, executor: Executor, launch: Launch, task: Callable[[int], Task[None]]
    ) -> None:
        self._folder, self._executor, self._launch, self._task = folder, executor, launch, task
        self.running: dict[Future[None], int] = {}
        self._deaths: Counter[int] = Counter()
        self._error: Exception | None = None
        self._is_cancelled = False

    def run(
        self,
        numbers: Iterable[int],
        on_end: Callable[[int], None] = lambda number: None,
        on_poll: Callable[[], None] = lambda: None,
    ) -> None:
        """Return when no task is running any more, or raise the first error."""
        waiting = deque(numbers)
        while (waiting or self.running) and not self._must_stop():
            while waiting and len(self.running) < self._executor.size:
                self._submit(waiting.popleft())
            self._collect(on_end)
            on_poll()
        if self.running:
            self._launch.reporter.stage("Pausing")
            self._executor.pause()
        while self.running:
            self._collect(on_end)
            on_poll()
        if self._error:
            raise self._error

    def cancel(self) -> None:
        """Start no further task, and pause those that are running."""
        self._is_cancelled = True

    def _must_stop(self) -> bool:
        return self._launch.pause.is_urgent() or self._error is not None or self._is_cancelled

    def _submit(self, number: int) -> None:
        self.running[self._executor.submit(self._task(number))] = number

    def _collect(self, on_end: Callable[[int], None]) -> None:
        self._executor.poll()
        self._folder.guard.check()
        for future in [each for each in self.running if each.done()]:
            number = self.running.pop(future)
            try:
                future.result()
            except WorkerDiedError as error:
                self._record_death(number, str(error))
            except Exception as error:
                self._error = self._error or error
            else:
                on_end(number)

    def _record_death(self, number: int, cause: str) -> None:
        self._deaths[number] += 1
        if self._must_stop():
            return
        if self._deaths[number] < MOST_DEATHS:
            self._launch.reporter.warn(f"The process of fold {number} {cause}. A new one resumes the fold.")
            self._submit(number)
        else:
            fix = f"If memory ran out, go on with fewer at a time: runner resume {self._folder.shown} --jobs 1"
            self._error = RunnerError(f"The process of fold {number} {cause}. {fix}")
