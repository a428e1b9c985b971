"""Starting or joining the cluster that a command's flags ask for, and leaving no process of it behind."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from runner.distributed import rendezvous
from runner.distributed.cluster import Cluster, ClusterSpec, WorkerError, find_cluster_spec
from runner.distributed.multi_worker import MultiWorkerCluster
from runner.errors import RunnerError, UsageError
from runner.pausing import Pause

_LOOPBACK = "127.0.0.1"
_LOCAL_WORKER = "RUNNER_LOCAL_WORKER"  # "index port", for a process that --processes has started
_EXIT_SECONDS = 5


@dataclass(frozen=True)
class ClusterOptions:
    """The flags --processes, --distributed and --wait."""

    processes: int | None = None
    distributed: bool = False
    wait_seconds: float = 300


@contextmanager
def start_cluster(options: ClusterOptions, pause: Pause, abort: Callable[[RunnerError], None]) -> Iterator[Cluster]:
    """Yield the cluster once all its workers are connected.

    `abort` must end the process. Another thread calls it if a worker is lost while this one waits in TensorFlow.
    """
    if options.processes and options.distributed:
        raise UsageError("Choose --processes for workers on this machine, or --distributed, not both.")
    spec = find_cluster_spec(os.environ) if options.distributed else None
    if spec is None and (options.processes or 1) == 1:
        yield Cluster(options.distributed)
        return
    listener, seconds = None, options.wait_seconds
    if spec is None and (place := os.environ.pop(_LOCAL_WORKER, None)):
        index, port = map(int, place.split())
        spec = ClusterSpec(index, options.processes or 1, (_LOOPBACK, port))
        seconds = 0  # the chief listens already, or is gone
    elif spec is None:
        listener = rendezvous.listen((_LOOPBACK, 0))
        spec = ClusterSpec(0, options.processes or 1, listener.getsockname())
    local_workers = LocalWorkers()

    def abort_all(error: RunnerError) -> None:
        local_workers.end(0)
        abort(error)

    cluster = MultiWorkerCluster(spec, pause, abort_all)
    if options.processes:
        cluster.own_gpus = slice(spec.index, None, spec.size)
        cluster.has_local_strategy = True  # TensorFlow's server would listen on every interface, whatever it is told
    try:
        if listener:
            local_workers.start(spec)
        if cluster.is_chief:
            rendezvous.wait_for_workers(
                cluster, spec, listener or rendezvous.listen(spec.chief), seconds, local_workers.require_alive
            )
        else:
            rendezvous.join(cluster, spec, seconds)
        yield cluster
    except BaseException as error:
        reported = cluster.fail(error)
        local_workers.end(0)
        if reported is error:
            raise
        raise reported from error
    local_workers.end(_EXIT_SECONDS)


class LocalWorkers:
    """The other workers of --processes. Should the chief be killed, they end on losing their connection."""

    def __init__(self) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []

    def start(self, spec: ClusterSpec) -> None:
        """Start this command again for each of the other workers."""
        for index in range(1, spec.size):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "runner", *sys.argv[1:]],
                env=os.environ | {_LOCAL_WORKER: f"{index} {spec.chief[1]}"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=None if "--debug" in sys.argv else subprocess.DEVNULL,  # the chief reports their errors
                start_new_session=True,  # Ctrl-C is for the chief
            )
            self.processes.append(process)

    def require_alive(self) -> None:
        """Raise an error if a worker has ended."""
        for index, process in enumerate(self.processes, start=1):
            if process.poll() is not None:
                raise WorkerError(f"Worker {index} ended with code {process.returncode} as it started. Try --debug.")

    def end(self, seconds: float) -> None:
        """Wait so long for each worker to end, and then kill it."""
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            process.kill()
            process.wait()
