"""Forming the team that a command's flags ask for, and leaving none of it behind."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from runner.distributed import rendezvous
from runner.distributed.cluster import Cluster
from runner.distributed.cluster_spec import ClusterSpec, find_cluster_spec
from runner.distributed.multi_worker import MultiWorkerCluster
from runner.errors import RunnerError, UsageError
from runner.pausing import Pause

_LOOPBACK = "127.0.0.1"
_PLACE = "RUNNER_LOCAL_WORKER"  # "index port", for a process that --processes has started
_EXIT_SECONDS = 5


@dataclass(frozen=True)
class ClusterOptions:
    processes: int | None = None
    distributed: bool = False
    wait_seconds: float = 300


@contextmanager
def start_cluster(wish: ClusterOptions, pause: Pause, abort: Callable[[RunnerError], None]) -> Iterator[Cluster]:
    """`abort` must end the process. Another thread calls it if a worker is lost while this one waits in TensorFlow."""
    if wish.processes and wish.distributed:
        raise UsageError("Choose --processes for workers on this machine, or --distributed, not both.")
    cluster = find_cluster_spec(os.environ) if wish.distributed else None
    if cluster is None and (wish.processes or 1) == 1:
        yield Cluster(wish.distributed)
        return
    listener, seconds = None, wish.wait_seconds
    if cluster is None and (place := os.environ.pop(_PLACE, None)):
        index, port = map(int, place.split())
        cluster, seconds = (
            ClusterSpec(index, wish.processes or 1, (_LOOPBACK, port)),
            0,
        )  # it listens already, or is gone
    elif cluster is None:
        listener = rendezvous.listen((_LOOPBACK, 0))
        cluster = ClusterSpec(0, wish.processes or 1, listener.getsockname())
    children = Children()

    def abort_all(error: RunnerError) -> None:
        children.end(0)
        abort(error)

    team = MultiWorkerCluster(cluster, pause, abort_all)
    if wish.processes:
        team.own_gpus = slice(cluster.index, None, cluster.size)
    try:
        if listener:
            children.start(cluster)
        if team.is_chief:
            rendezvous.welcome(
                team, cluster, listener or rendezvous.listen(cluster.chief), seconds, children.require_alive
            )
        else:
            rendezvous.join(team, cluster, seconds)
        yield team
    except BaseException as error:
        reported = team.fail(error)
        children.end(0)
        if reported is error:
            raise
        raise reported from error
    children.end(_EXIT_SECONDS)


class Children:
    """The other workers of --processes. Should the chief be killed, they end on losing their link to it."""

    def __init__(self) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []

    def start(self, cluster: ClusterSpec) -> None:
        for index in range(1, cluster.size):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "runner", *sys.argv[1:]],
                env=os.environ | {_PLACE: f"{index} {cluster.chief[1]}"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=None if "--debug" in sys.argv else subprocess.DEVNULL,  # the chief reports their errors
                start_new_session=True,  # Ctrl-C is for the chief
            )
            self.processes.append(process)

    def require_alive(self) -> None:
        for index, process in enumerate(self.processes, start=1):
            if process.poll() is not None:
                raise RunnerError(f"Worker {index} ended with code {process.returncode} as it started. Try --debug.")

    def end(self, seconds: float) -> None:
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            process.kill()
            process.wait()
