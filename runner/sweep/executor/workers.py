"""Starting, watching and ending the processes that train."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from runner.pausing import SIGNALS
from runner.sweep.executor.worker_process import Setup, Task

# TensorFlow keeps some megabytes of every model that it has trained, XLA above all.
MAX_GROWTH = 300 * 2**20
_EXIT_SECONDS = 10
_PROGRAM = "from runner.sweep.executor.worker_process import main; main()"


class Worker:
    """Loads TensorFlow at once, and then waits for tasks."""

    def __init__(self, setup: Setup, show: Callable[[str], None]) -> None:
        self.setup = setup
        self.connection, theirs = Pipe()
        self._first_memory: int | None = None
        self._process = _spawn(theirs.fileno())
        theirs.close()
        self._relay = threading.Thread(target=self._pass_on_output, args=(show,), daemon=True)
        self._relay.start()
        self.send(setup)

    def send(self, message: Setup | Task | bool) -> None:
        with suppress(ConnectionError):  # `receive` tells of its death
            self.connection.send(message)

    def receive(self) -> tuple[Any, ...]:
        """The kind of the next message, and its content."""
        try:
            return tuple(self.connection.recv())
        except (EOFError, ConnectionError):
            return "died", self._cause_of_death()

    def has_grown(self, memory: int) -> bool:
        """Measured from the end of its first run, by when the data and TensorFlow's own buffers are in place."""
        self._first_memory = self._first_memory or memory
        return memory - self._first_memory > MAX_GROWTH

    def pause(self) -> None:
        self._process.terminate()

    def close(self, at_once: bool = False) -> None:
        """One that has trained gets time to end in order, for its plugins' sake."""
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if at_once or self._first_memory is None else _EXIT_SECONDS)
        self._process.kill()
        self._process.wait()
        self._relay.join(1)  # a process that a plugin started may still hold the pipe
        assert self._process.stdin
        self._process.stdin.close()

    def _cause_of_death(self) -> str:
        code = self._process.wait()
        return f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"

    def _pass_on_output(self, show: Callable[[str], None]) -> None:
        """What a plugin prints would tear the live display if it went to the terminal directly."""
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                show(line.decode(errors="replace").rstrip())


def _spawn(descriptor: int) -> subprocess.Popen[bytes]:
    environment = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    # The child inherits the mask, so a Ctrl-C during its imports waits instead of printing a traceback.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _PROGRAM, str(descriptor)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[descriptor],
            env=environment,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
