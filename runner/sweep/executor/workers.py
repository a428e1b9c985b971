"""Starting, watching and stopping one worker process."""

import multiprocessing
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection

from runner.aliases import Note
from runner.pausing import SIGNALS
from runner.sweep.executor.base import Task, WorkerDiedError, WorkerSettings
from runner.sweep.executor.messages import Message
from runner.sweep.executor.worker_process import main

# TensorFlow keeps some megabytes of every model that it has trained, XLA above all.
MAX_GROWTH = 300 * 2**20
_EXIT_SECONDS = 10


class Worker:
    """A process that loads TensorFlow at once, and then waits for tasks. Each line that it prints goes to `show`."""

    def __init__(self, settings: WorkerSettings, show: Note) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        output, their_output = multiprocessing.Pipe(duplex=False)
        self._first_memory: int | None = None
        self._process = multiprocessing.get_context("spawn").Process(target=main, args=(theirs, their_output, settings))
        with theirs, their_output, _signals_blocked():
            self._process.start()
        self._relay = threading.Thread(target=_relay_lines, args=(output, show), daemon=True)
        self._relay.start()

    def send(self, message: Task[object] | bool) -> None:
        """Send a task, or the answer to a report."""
        with suppress(ConnectionError):  # `receive` tells of its death
            self.connection.send(message)

    def receive(self) -> Message:
        """Return the next message, or a `WorkerDiedError` if the process has ended."""
        try:
            message: Message = self.connection.recv()
        except (EOFError, ConnectionError):
            return WorkerDiedError(self._cause_of_death())
        return message

    def has_grown(self, memory: int) -> bool:
        """Return whether `memory` is more than `MAX_GROWTH` above what the worker used after its first run.

        By then the data and TensorFlow's own buffers are in place.
        """
        self._first_memory = self._first_memory or memory
        return memory - self._first_memory > MAX_GROWTH

    def pause(self) -> None:
        """Send SIGTERM, which pauses a run and ends a worker that has none."""
        self._process.terminate()

    def close(self, at_once: bool = False) -> None:
        """Stop the process. Unless `at_once`, one that has trained gets time to run its plugins' exit handlers."""
        self.connection.close()
        self._process.join(0 if at_once or self._first_memory is None else _EXIT_SECONDS)
        self._process.kill()
        self._process.join()
        self._relay.join(1)  # a process that a plugin started may still hold the pipe

    def _cause_of_death(self) -> str:
        self._process.join()
        code = self._process.exitcode or 0
        return f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"


def _relay_lines(output: Connection, show: Note) -> None:
    """Pass on what a worker prints, which would tear the live display if it went to the terminal directly."""
    with output, open(output.fileno(), errors="replace", newline="\n", closefd=False) as lines:
        for line in lines:
            show(line.rstrip())


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """Block the pausing signals. A child inherits that, so a Ctrl-C during its imports prints no traceback."""
    resource_tracker.ensure_running()  # or the first `start` would do so, which unblocks them
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
