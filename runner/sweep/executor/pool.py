"""The executor that runs tasks in worker processes on this machine.

The pools of loky and `concurrent.futures` don't fit: one death fails every task that is running, a task can't ask a
question or be sent a signal, and their workers outlive a parent that is killed.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from multiprocessing.connection import wait
from typing import cast

from runner.display.live.reporter import Reporter
from runner.sweep.executor.base import Executor, Job, Result, ShouldPrune, Task, WorkerSettings
from runner.sweep.executor.messages import Done, Notice, Report
from runner.sweep.executor.workers import Worker

_POLL_SECONDS = 0.2


class ProcessPool(Executor):
    """Up to `size` workers with the same `settings`. What they say or print goes to `reporter`.

    If there are `seats`, each worker sees only the GPUs of one that no other has.
    """

    def __init__(self, size: int, settings: WorkerSettings, reporter: Reporter, seats: Sequence[str] = ()) -> None:
        self.size, self.settings, self.reporter = size, settings, reporter
        self._free_seats, self._seat_of = list(seats), dict[Worker, str]()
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
        if not self._free_seats:
            return Worker(self.settings, self.reporter.output)
        seat = self._free_seats.pop(0)
        worker = Worker(replace(self.settings, gpus=seat), self.reporter.output)
        self._seat_of[worker] = seat
        return worker

    def _stop_worker(self, worker: Worker) -> None:
        worker.close()
        if worker in self._seat_of:
            self._free_seats.insert(0, self._seat_of.pop(worker))

    def _receive(self, worker: Worker, job: Job) -> None:
        match worker.receive():
            case Notice(text, is_warning):
                (self.reporter.warn if is_warning else self.reporter.note)(text)
            case Report(validation, value):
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
