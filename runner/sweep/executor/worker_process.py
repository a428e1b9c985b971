"""The program of a worker process: it runs the tasks that its pool sends, one at a time."""

import gc
import io
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from multiprocessing.connection import Connection

import psutil

from runner.pausing import SIGNALS
from runner.sweep.executor.base import Task, TaskContext, WorkerSettings
from runner.sweep.executor.messages import Done, Message, Notice, Report, picklable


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
        self.send(Report(validation, value))
        return bool(self._connection.recv())


def main(connection: Connection, output: Connection, settings: WorkerSettings) -> None:
    """Set the process up, and run tasks from `connection`. All that it prints goes to `output`."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _redirect_streams(output)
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
