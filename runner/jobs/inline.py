"""The executor that runs each task in this very process, where all that a script has registered is at hand."""

from collections import deque
from concurrent.futures import Future
from typing import cast

from runner.display.live.reporter import Position, Reporter
from runner.jobs.executor import Executor, Job, Result, ShouldPrune, Task, TaskContext
from runner.pausing import Pause


class InlineExecutor(Executor):
    """Runs one task at a time, inside `poll`. Meanwhile `on_progress` is called whenever `reporter` wants news."""

    size = 1

    def __init__(self, reporter: Reporter, pause: Pause) -> None:
        self.reporter, self._pause = reporter, pause
        self.on_progress = lambda: None
        self._waiting: deque[Job] = deque()

    def submit(self, task: Task[Result], should_prune: ShouldPrune | None = None) -> Future[Result]:
        self._waiting.append(Job(task, should_prune, Future()))
        return cast(Future[Result], self._waiting[-1].future)

    def poll(self) -> None:
        if self._waiting:
            job = self._waiting.popleft()
            try:
                job.future.set_result(job.task(_Context(self, job, self._pause)))
            except Exception as error:
                job.future.set_exception(error)

    def pause(self) -> None:
        """Do nothing: a task shares its `Pause` with the submitter."""

    def keep_ready(self, count: int) -> None:
        """Do nothing: there are no workers."""

    def close(self) -> None:
        self._waiting.clear()


class _Context(TaskContext):
    def __init__(self, executor: InlineExecutor, job: Job, pause: Pause) -> None:
        super().__init__(debug=False)
        self._executor, self._job, self.pause = executor, job, pause

    def note(self, message: str) -> None:
        self._executor.reporter.note(message)

    def warn(self, message: str) -> None:
        self._executor.reporter.warn(message)

    def wants_position(self) -> bool:
        return self._executor.reporter.wants_position()

    def advance(self, position: Position) -> None:
        if not position.final:
            self._executor.on_progress()

    def should_prune(self, validation: int, value: float) -> bool:
        return self._job.prunes(validation, value)
