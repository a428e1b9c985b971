"""The workers of one launch."""

from collections.abc import Callable, Iterator
from multiprocessing.connection import wait
from typing import Any

from runner.display.live.sweep import SweepReporter
from runner.errors import RunnerError
from runner.sweep.executor.worker_process import Setup, Task
from runner.sweep.executor.workers import Worker

_POLL_SECONDS = 0.2


class Pool:
    def __init__(self, size: int, setup: Setup, reporter: SweepReporter) -> None:
        self.size, self.setup, self.reporter = size, setup, reporter
        self.idle: list[Worker] = []
        self.busy: list[Worker] = []

    @property
    def has_room(self) -> bool:
        return len(self.busy) < self.size

    def warm_up(self, count: int) -> None:
        """Let them load TensorFlow side by side, while the sweep is still being checked."""
        self.idle += [Worker(self.setup, self.reporter.output) for _ in range(min(count, self.size) - len(self.idle))]

    def submit(self, task: Task) -> Worker:
        self.warm_up(1)
        worker = self.idle.pop(0)
        self.busy.append(worker)
        worker.send(task)
        return worker

    def call(self, task: Task, interrupted: Callable[[], bool] = lambda: False) -> Any:
        """Execute a task while no other is under way. Gives its result or, if interrupted, None."""
        worker = self.submit(task)
        while not interrupted():
            for _, (kind, result, *_) in self.messages():
                if kind == "died" and not interrupted():
                    raise RunnerError(f"The process that checks the sweep {result}.")
                self.release(worker, keep=kind == "done")
                return result
        self.release(worker, keep=False)
        return None

    def messages(self) -> Iterator[tuple[Worker, tuple[Any, ...]]]:
        """What the busy workers report, have done or have died of. Notes are shown and errors raised on the way."""
        ready = wait([worker.connection for worker in self.busy], _POLL_SECONDS)
        for worker in [worker for worker in self.busy if worker.connection in ready]:
            kind, content, *rest = worker.receive()
            if kind == "error":
                raise content
            if kind in ("note", "warn"):
                getattr(self.reporter, kind)(content)
            else:
                yield worker, (kind, content, *rest)

    def release(self, worker: Worker, keep: bool) -> None:
        self.busy.remove(worker)
        if keep:
            self.idle.insert(0, worker)
        else:
            worker.close()

    def dismiss_idle(self) -> None:
        for worker in self.idle:
            worker.connection.close()  # all first, so that they end side by side
        while self.idle:
            self.idle.pop().close()

    def close(self) -> None:
        """A worker is still busy only after an error. Its run is left as after a kill."""
        while self.busy:
            self.busy.pop().close(at_once=True)
        self.dismiss_idle()
