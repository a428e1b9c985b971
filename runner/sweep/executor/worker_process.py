"""The program of a worker: it executes the tasks that its sweep sends, one at a time."""

import gc
import os
import resource
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from runner import runtime
from runner.display.console import progress_console
from runner.display.live.reporter import Reporter
from runner.errors import RunnerError, UsageError, first_lines
from runner.pausing import SIGNALS, Pause
from runner.plugins.user_code import is_users_fault, user_frames, user_traceback


@dataclass(frozen=True)
class Setup:
    """What a process can't change once TensorFlow is loaded."""

    threads: int
    onednn: Literal["auto"] | bool
    debug: bool = False


class Link(Reporter):
    """A task's line to the sweep, which shows each note and warning once, whichever trials give it."""

    def __init__(self, connection: Connection, debug: bool) -> None:
        super().__init__(progress_console())
        self.debug = debug
        self.pause = Pause(on_second_interrupt=lambda: None)  # a Ctrl-C comes twice: direct, and passed on
        self._connection = connection
        self._sending = threading.Lock()

    def send(self, kind: str, *content: Any) -> None:
        with self._sending:
            self._connection.send((kind, *content))

    def note(self, message: str) -> None:
        self.send("note", message)

    def warn(self, message: str) -> None:
        self.send("warn", message)

    def show_traceback(self) -> None:
        if self.debug:
            traceback.print_exc()

    def should_prune(self, validation: int, value: float) -> bool:
        self.send("report", validation, value)
        return bool(self._connection.recv())


Task = Callable[[Link], Any]


def serve(connection: Connection) -> None:
    """Returns when the sweep hangs up, or once a signal has paused a task."""
    setup: Setup = connection.recv()
    link = Link(connection, setup.debug)
    if setup.debug:
        runtime.show_tensorflow_logs()
    runtime.choose_onednn(setup.onednn)
    runtime.import_tensorflow()
    runtime.set_threads(setup.threads)
    while link.pause.received is None:
        task: Task = connection.recv()
        try:
            result = task(link)
        except Exception as error:
            link.show_traceback()
            link.send("error", portable(error))
        else:
            link.send("done", result, _memory())


def portable(error: Exception) -> RunnerError:
    """As a message, since neither a traceback nor a plugin's own class can be sent."""
    if isinstance(error, RunnerError):
        return (UsageError if isinstance(error, UsageError) else RunnerError)(str(error))
    return RunnerError(user_traceback(error) if is_users_fault(error) else describe(error))


def describe(error: Exception) -> str:
    """On one line, with the place in the user's own code."""
    if isinstance(error, RunnerError):
        return str(error)
    where = "".join(f" ({Path(frame.filename).name}:{frame.lineno})" for frame in user_frames(error)[-1:])
    return f"{type(error).__name__}: {first_lines(error)}{where}"


def _memory() -> int:
    """Resident bytes or, without /proc, their peak."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # in bytes on macOS


def _exit_with_parent() -> None:
    """Standard input is a pipe that only the sweep holds, so it closes however the sweep ends."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    _exit_with_parent()
    # Outside a run there is nothing to save, so a signal may simply end the process. They were blocked until here.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        serve(connection)
    except (EOFError, ConnectionError):
        gc.freeze()  # taking TensorFlow apart takes a second, and serves nobody
