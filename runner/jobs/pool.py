"""The executor that runs tasks in worker processes on this machine.

The pools of loky and `concurrent.futures` don't fit: one death fails every task that is running, a task can't ask a
question or be sent a signal, and their workers outlive a parent that is killed.
"""

import multiprocessing
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import cast

from runner.aliases import Note
from runner.display.live.reporter import Reporter
from runner.jobs.executor import Executor, Job, Result, ShouldPrune, Task, WorkerDiedError, WorkerSettings
from runner.jobs.worker import Done, Message, Notice, PruneQuestion, main
from runner.pausing import SIGNALS

# TensorFlow keeps some megabytes of every model that it has trained, XLA above all.
MAX_GROWTH = 300 * 2**20
_EXIT_SECONDS = 10
_POLL_SECONDS = 0.2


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


class ProcessPool(Executor):
    """Up to `size` workers with the same `settings`. What they say or print goes to `reporter`.

    If there are `slots`, each worker sees only the GPUs of one that no other has.
    """

    def __init__(self, size: int, settings: WorkerSettings, reporter: Reporter, slots: Sequence[str] = ()) -> None:
        self.size, self.settings, self.reporter = size, settings, reporter
        self._free_slots, self._slot_of = list(slots), dict[Worker, str]()
        self._idle: list[Worker] = []
        self._busy: dict[Worker, Job] = {}

    def submit(self, task: Task[Result], should_prune: ShouldPrune | None = None) -> Future[Result]:
        worker = self._idle.pop(0) if self._idle else self._start_worker()
        job = self._busy[worker] = Job(task, should_prune, Future())
        worker.send(task)
        return cast(Future[Result], job.future)

    def poll(self) -> None:
        ready = wait([worker.connection for worker in self._busy], _POLL_SECONDS)
        for worker in [worker for worker in self._busy if worker.connection in ready]:
            self._receive(worker, self._busy[worker])

    def pause(self) -> None:
        for worker in self._busy:
            worker.pause()

    def keep_ready(self, count: int) -> None:
        count = max(0, min(count, self.size))
        self._idle, spare = self._idle[:count], self._idle[count:]
        self._idle += [self._start_worker() for _ in range(min(count, self.size - len(self._busy)) - len(self._idle))]
        for worker in spare:
            worker.connection.close()  # all first, so that they exit side by side
        for worker in spare:
            self._stop_worker(worker)

    def close(self) -> None:
        while self._busy:
            self._busy.popitem()[0].close(at_once=True)
        self.keep_ready(0)

    def _start_worker(self) -> Worker:
        if not self._free_slots:
            return Worker(self.settings, self.reporter.output)
        slot = self._free_slots.pop(0)
        worker = Worker(replace(self.settings, gpus=slot), self.reporter.output)
        self._slot_of[worker] = slot
        return worker

    def _stop_worker(self, worker: Worker) -> None:
        worker.close()
        if worker in self._slot_of:
            self._free_slots.insert(0, self._slot_of.pop(worker))

    def _receive(self, worker: Worker, job: Job) -> None:
        match worker.receive():
            case Notice(text, is_warning):
                (self.reporter.warn if is_warning else self.reporter.note)(text)
            case PruneQuestion(validation, value):
                worker.send(job.prunes(validation, value))
            case Done(result, memory, is_exiting):
                has_grown = job.task.trains and worker.has_grown(memory)
                self._release(worker, keep=not (has_grown or is_exiting))
                job.future.set_result(result)
            case error:
                self._release(worker, keep=False)
                job.future.set_exception(error)

    def _release(self, worker: Worker, keep: bool) -> None:
        del self._busy[worker]
        if keep:
            self._idle.insert(0, worker)
        else:
            self._stop_worker(worker)
