"""The program of a worker process, which runs the tasks that its pool sends, and the messages that it sends back."""

import gc
import io
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeAlias

import psutil

from runner.errors import RunnerError, UsageError, first_lines
from runner.jobs.executor import Task, TaskContext, WorkerSettings
from runner.pausing import SIGNALS
from runner.plugins import trust
from runner.plugins.user_code import is_users_fault, user_frames, user_traceback
from runner.rundir.atomic import DiskFullError, is_disk_full


@dataclass(frozen=True)
class Notice:
    """A line for the user."""

    text: str
    is_warning: bool


@dataclass(frozen=True)
class PruneQuestion:
    """The objective's value at a validation. The worker waits to hear whether its trial is pruned."""

    validation: int
    value: float


@dataclass(frozen=True)
class Done:
    """A task's result, and the state of the worker that ran it."""

    result: object
    memory: int  # resident bytes
    is_exiting: bool  # after a signal


Message: TypeAlias = Notice | PruneQuestion | Done | RunnerError


def picklable(error: Exception) -> RunnerError:
    """Return `error` as one of our own types, since neither a traceback nor a plugin's class can be sent."""
    if is_disk_full(error):
        return error if isinstance(error, DiskFullError) else DiskFullError(f"{describe(error)}.")
    if isinstance(error, RunnerError):
        return (UsageError if isinstance(error, UsageError) else RunnerError)(str(error))
    return RunnerError(user_traceback(error) if is_users_fault(error) else describe(error))


def describe(error: Exception) -> str:
    """Return `error` on one line, with its place in the user's code."""
    if isinstance(error, RunnerError):
        return str(error)
    where = "".join(f" ({Path(frame.filename).name}:{frame.lineno})" for frame in user_frames(error)[-1:])
    return f"{type(error).__name__}: {first_lines(error)}{where}"


class _PipeContext(TaskContext):
    def __init__(self, connection: Connection, debug: bool) -> None:
        super().__init__(debug)
        self._connection = connection
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        with self._sending:
            self._connection.send(message)

    def note(self, message: str) -> None:
        self.send(Notice(message, is_warning=False))

    def warn(self, message: str) -> None:
        self.send(Notice(message, is_warning=True))

    def should_prune(self, validation: int, value: float) -> bool:
        self.send(PruneQuestion(validation, value))
        return bool(self._connection.recv())


def main(connection: Connection, output: Connection, settings: WorkerSettings) -> None:
    """Set the process up, and run tasks from `connection`. All that it prints goes to `output`."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _redirect_streams(output)
    trust.leave_to_submitter()
    # Outside a run there is nothing to save, so a signal may simply end the process. They were blocked until here.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    os.set_inheritable(connection.fileno(), False)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    multiprocessing.set_start_method(None, force=True)  # a plugin's own processes start as in `runner train`
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        serve(connection, settings)
    except (EOFError, ConnectionError):
        gc.freeze()  # collecting TensorFlow's objects at exit would take a second


def serve(connection: Connection, settings: WorkerSettings) -> None:
    """Load TensorFlow and run tasks until a signal pauses one. Raises `EOFError` when the pool disconnects."""
    context = _PipeContext(connection, settings.debug)
    settings.apply()
    while context.pause.received is None:
        task: Task[object] = connection.recv()
        try:
            result = task(context)
        except Exception as error:
            context.show_traceback()
            context.send(picklable(error))
        else:
            context.send(Done(result, psutil.Process().memory_info().rss, context.pause.received is not None))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _redirect_streams(output: Connection) -> None:
    """Redirect the descriptors rather than `sys.stdout`, since TensorFlow's C++ code writes to them too."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
