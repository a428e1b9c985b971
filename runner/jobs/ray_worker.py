"""What runs on a Ray cluster's nodes: a task, and the mailbox between the tasks and their executor."""

import asyncio
import io
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import ray

from runner.errors import RunnerError, UsageError
from runner.jobs.executor import Task, TaskContext, TrainingTask, WorkerDiedError, WorkerSettings
from runner.jobs.worker import Done, Notice, PruneQuestion, picklable
from runner.plugins import trust
from runner.rundir.lock import STALE_SECONDS, is_held

_PAUSE_SECONDS = 0.5  # between a task's questions whether to pause
_ANSWER_SECONDS = 0.02


@dataclass(frozen=True)
class Started:
    """A task has begun, for the first time or again."""

    host: str


@dataclass(frozen=True)
class Printed:
    """A line that a task's code has printed."""

    line: str


Post: TypeAlias = Started | Printed | Notice | PruneQuestion


class Mailbox:
    """A Ray actor. Tasks post to it, and their executor takes the posts and leaves its answers."""

    def __init__(self) -> None:
        self._posts: list[tuple[int, Post]] = []
        self._answers: dict[tuple[int, int], bool] = {}
        self._is_paused = False

    async def post(self, job: int, message: Post) -> None:
        """Leave a message from a task."""
        self._posts.append((job, message))

    async def take(self) -> list[tuple[int, Post]]:
        """Return the messages since the last call."""
        posts, self._posts = self._posts, []
        return posts

    async def ask(self, job: int, report: PruneQuestion) -> bool:
        """Leave a report, and wait to hear whether its trial is pruned."""
        self._posts.append((job, report))
        while (job, report.validation) not in self._answers:
            await asyncio.sleep(_ANSWER_SECONDS)
        return self._answers.pop((job, report.validation))

    async def answer(self, job: int, validation: int, is_pruned: bool) -> None:
        """Answer a report."""
        self._answers[job, validation] = is_pruned

    async def pause(self) -> None:
        """Ask all tasks to pause."""
        self._is_paused = True

    async def is_paused(self) -> bool:
        """Whether the tasks are to pause."""
        return self._is_paused

    async def rest(self, seconds: float) -> None:
        """Return after a while, for an executor that has no task to wait for."""
        await asyncio.sleep(seconds)


@dataclass(frozen=True)
class Assignment:
    """A task, with all that it needs on another machine."""

    number: int
    task: Task[object]
    settings: WorkerSettings
    folder: Path  # the submitter's working directory
    mailbox: ray.actor.ActorHandle


class _RayContext(TaskContext):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment.settings.debug)
        self._number, self._mailbox = assignment.number, assignment.mailbox

    def post(self, message: Post) -> None:
        ray.get(self._mailbox.post.remote(self._number, message))

    def note(self, message: str) -> None:
        self.post(Notice(message, is_warning=False))

    def warn(self, message: str) -> None:
        self.post(Notice(message, is_warning=True))

    def should_prune(self, validation: int, value: float) -> bool:
        return bool(ray.get(self._mailbox.ask.remote(self._number, PruneQuestion(validation, value))))

    def is_asked_to_pause(self) -> bool:
        return bool(ray.get(self._mailbox.is_paused.remote()))


class _Lines(io.TextIOBase):
    """A stream that passes on each whole line."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self._rest = show, ""

    def write(self, text: str) -> int:
        *lines, self._rest = (self._rest + text).split("\n")
        for line in lines:
            self._show(line)
        return len(text)


def run(assignment: Assignment) -> Done | RunnerError:
    """Run a task, and return its result or its error."""
    context, task = _RayContext(assignment), assignment.task
    context.post(Started(socket.gethostname()))
    printed = _Lines(lambda line: context.post(Printed(line)))
    with _passing_on_pause(context), redirect_stdout(printed), redirect_stderr(printed):
        try:
            _enter(assignment.folder, task)
            trust.leave_to_submitter()
            assignment.settings.apply()
            if isinstance(task, TrainingTask):
                _wait_until_free(task.run_folder, context)
            if context.pause.is_urgent():
                return WorkerDiedError("was paused before it began")
            result = task(context)
        except Exception as error:
            context.show_traceback()
            return picklable(error)
    if context.pause.received and not context.is_asked_to_pause():
        os._exit(1)  # only this node was told to stop. The run is saved, and Ray takes it elsewhere
    return Done(result, 0, is_exiting=False)


@contextmanager
def _passing_on_pause(context: _RayContext) -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_PAUSE_SECONDS):
            try:
                if context.is_asked_to_pause():
                    context.pause.relay(signal.SIGTERM)
            except ray.exceptions.RayError:  # the coordinator is dead, and its successor needs this run's lock
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _enter(folder: Path, task: Task[object]) -> None:
    """Take the submitter's working directory, and refuse a node that doesn't see its files."""
    records = [folder]
    if isinstance(task, TrainingTask):
        records = [each / name for each in task.run_folder.parents[:3] for name in ("run.json", "sweep.json")]
    if not (folder.is_dir() and any(map(Path.exists, records))):
        unseen = task.run_folder if isinstance(task, TrainingTask) and folder.is_dir() else folder
        raise UsageError(f"The node {socket.gethostname()} doesn't see {unseen}. All nodes need one file system.")
    os.chdir(folder)


def _wait_until_free(run_folder: Path, context: TaskContext) -> None:
    """Wait out the lease of a dead node, which takes a while to be known for dead."""
    deadline = time.monotonic() + 2 * STALE_SECONDS
    while is_held(run_folder) and time.monotonic() < deadline and not context.pause.is_urgent():
        time.sleep(_PAUSE_SECONDS)
