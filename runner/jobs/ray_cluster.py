"""The executor that hands tasks to a Ray cluster. Ray places them, and runs one again if its process or node dies."""

import itertools
import logging
import os
import socket
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import cast

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from runner.display.live.reporter import Reporter
from runner.errors import RunnerError, UsageError, first_lines
from runner.jobs import ray_worker
from runner.jobs.executor import Capacity, Executor, Job, Result, ShouldPrune, Task, WorkerDiedError, WorkerSettings
from runner.jobs.ray_worker import Assignment, Mailbox, Printed, Started
from runner.jobs.worker import Done, Notice, PruneQuestion

_POLL_SECONDS = 0.2
_CONNECT_SECONDS = 10
_RETRIES = 3
_TASKS_PER_PROCESS = 25  # TensorFlow keeps some megabytes of every model that it has trained


class RayCluster(Capacity):
    """The cluster at `address`, which this machine is a node of. A task takes one GPU by default, if there are any."""

    def __init__(self, address: str, gpus_each: float | None) -> None:
        _connect(address)
        self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        has_gpus = any(node.get("GPU") for node in self._nodes)
        self._gpus_each = float(has_gpus) if gpus_each is None else gpus_each

    def room(self, threads: int) -> int:
        return max(1, self._fitting(threads))

    def threads_each(self, jobs: int) -> int:
        """Return 1, so that results don't depend on which nodes there happen to be."""
        return 1

    def executor(self, jobs: int, settings: WorkerSettings, reporter: Reporter) -> Executor:
        if not self._fitting(settings.threads):
            needs = f"{settings.threads} CPUs" + (f" and {self._gpus_each:g} GPUs" if self._gpus_each else "")
            reporter.warn(f"No node of the cluster has the {needs} of a job. Waiting for one to join.")
        return RayExecutor(jobs, settings, self._gpus_each, reporter)

    def _fitting(self, threads: int) -> int:
        needs = {name: amount for name, amount in (("CPU", threads), ("GPU", self._gpus_each)) if amount}
        return sum(min(int(node.get(name, 0) / amount) for name, amount in needs.items()) for node in self._nodes)


class RayExecutor(Executor):
    """Keeps up to `size` tasks with Ray. They talk to it through a mailbox on this node, which outlives theirs."""

    def __init__(self, size: int, settings: WorkerSettings, gpus_each: float, reporter: Reporter) -> None:
        self.size, self._reporter = size, reporter
        self._settings = settings if gpus_each else replace(settings, gpus="")  # Ray would leave them all in sight
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._mailbox = ray.remote(num_cpus=0, scheduling_strategy=here)(Mailbox).remote()
        self._run = ray.remote(
            num_cpus=settings.threads,
            num_gpus=gpus_each,
            max_retries=_RETRIES,
            max_calls=1 if gpus_each else _TASKS_PER_PROCESS,
        )(ray_worker.run)
        self._numbers = itertools.count()
        self._jobs: dict[int, tuple[Job, ray.ObjectRef]] = {}
        self._started: set[int] = set()

    def submit(self, task: Task[Result], should_prune: ShouldPrune | None = None) -> Future[Result]:
        number, job = next(self._numbers), Job(task, should_prune, Future())
        self._jobs[number] = job, self._run.remote(Assignment(number, task, self._settings, Path.cwd(), self._mailbox))
        return cast(Future[Result], job.future)

    def poll(self) -> None:
        references = [reference for _, reference in self._jobs.values()]
        ray.wait(references or [self._mailbox.rest.remote(_POLL_SECONDS)], timeout=_POLL_SECONDS)
        ready = ray.wait(references, num_returns=len(references), timeout=0)[0] if references else []
        for number, message in self._ask("take"):  # first, since a task's last notes come before its result
            self._receive(number, message)
        for number in [number for number, (_, reference) in self._jobs.items() if reference in ready]:
            self._started.discard(number)
            _conclude(*self._jobs.pop(number))

    def pause(self) -> None:
        self._ask("pause")
        self.poll()
        for number in self._jobs.keys() - self._started:
            ray.cancel(self._jobs[number][1])

    def keep_ready(self, count: int) -> None:
        """Do nothing: Ray starts and stops its own processes."""

    def close(self) -> None:
        ray.shutdown()

    def _receive(self, number: int, message: ray_worker.Post) -> None:
        match message:
            case Started(host):
                if number in self._started:
                    self._reporter.warn(
                        f"A job has lost its process or node. It goes on from its checkpoint on {host}."
                    )
                self._started.add(number)
            case Printed(line):
                self._reporter.output(line)
            case Notice(text, is_warning):
                (self._reporter.warn if is_warning else self._reporter.note)(text)
            case PruneQuestion(validation, value) if number in self._jobs:
                self._ask("answer", number, validation, self._jobs[number][0].prunes(validation, value))

    def _ask(self, method: str, *arguments: object) -> list[tuple[int, ray_worker.Post]]:
        try:
            return ray.get(getattr(self._mailbox, method).remote(*arguments)) or []
        except ray.exceptions.RayError as error:
            raise RunnerError(
                f"The Ray cluster is lost: {first_lines(error)[:200]} `runner resume` goes on."
            ) from error


def _conclude(job: Job, reference: ray.ObjectRef) -> None:
    try:
        outcome = ray.get(reference)
    except ray.exceptions.RayTaskError as error:  # such as a node without this package
        outcome = UsageError(
            f"A node can't run the job: {str(error).splitlines()[-1]}. Install the same packages on all."
        )
    except ray.exceptions.OutOfMemoryError:
        outcome = WorkerDiedError("ran out of memory")
    except ray.exceptions.RayError as error:
        outcome = WorkerDiedError(f"was lost to Ray ({type(error).__name__})")
    if isinstance(outcome, Done):
        job.future.set_result(outcome.result)
    else:
        job.future.set_exception(outcome)


def _connect(address: str) -> None:
    host, _, port = address.rpartition(":")
    if "://" in address or not (address == "auto" or (host and port.isdecimal())):
        raise UsageError(f"--ray {address}: give the head's HOST:PORT, or auto, and run this on a node of the cluster.")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Ray retries for ever what it has ended for lack of memory. The coordinator's own second try is enough.
    os.environ["RAY_task_oom_retries"] = "0"  # noqa: SIM112
    try:
        if host:  # Ray would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, ignore_reinit_error=True)
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        fix = "`ray start --head` starts one, and `ray start --address` adds this machine to it"
        raise UsageError(f"--ray {address}: no cluster answers ({first_lines(error)[:200]}). {fix}.") from error
