"""The workers of a run as training sees them, and which of them this process is, by TF_CONFIG or SLURM's variables."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from runner.engine.peers import Peers
from runner.errors import RunnerError, UsageError
from runner.rundir.tensor_file import Arrays

Address = tuple[str, int]

_SLURM_PORTS = range(20000, 30000)  # below those that Linux hands out by itself


class ChiefFinished(Exception):
    """Raised in another worker once the chief has ended the run."""


class WorkerError(RunnerError):
    """A failure whose message names the worker that it concerns."""


class WorkerMismatchError(WorkerError, UsageError):
    """Bad usage, config or data on one of the workers."""


class Cluster(Peers):
    """A cluster of this process alone, which may still have several devices. `MultiWorkerCluster` has more."""

    addresses: tuple[str, ...] = ()  # for TensorFlow's own connections
    local_workers = 1  # on this machine
    own_gpus = slice(None)

    def __init__(self, distributed: bool = False) -> None:
        self.distributed = distributed  # whether to use every device

    def require_same(self, subject: str, facts: Mapping[str, object]) -> None:
        """End the run on every worker unless they all give the same facts."""

    def send_call(self, method: str, *arguments: object, arrays: Arrays | None = None) -> None:
        """On the chief, make the other workers call a method of their engines."""

    def receive_call(self) -> tuple[str, list[object]]:
        """On another worker, wait for the chief's next call. Raises `ChiefFinished` if there is none."""
        raise ChiefFinished

    def end(self, exit_code: int) -> int:
        """Leave the cluster, and return the code that this process is to exit with."""
        return exit_code


@dataclass(frozen=True)
class ClusterSpec:
    """This process's place among the workers."""

    index: int  # 0 is the chief
    size: int
    chief: Address
    own: Address | None = None  # None: any free port


def find_cluster_spec(environment: Mapping[str, str]) -> ClusterSpec | None:
    """Return the cluster that the environment describes, or None if there is only this process."""
    text = environment.get("TF_CONFIG", "").strip()
    cluster = _from_tf_config(text) if text not in ("", "{}") else _from_slurm(environment)
    return cluster if cluster and cluster.size > 1 else None


def _from_tf_config(text: str) -> ClusterSpec:
    try:
        config = json.loads(text)
        jobs, task = dict(config["cluster"]), (config["task"]["type"], int(config["task"]["index"]))
        tasks = {(job, i): each for job in ("chief", "worker") for i, each in enumerate(jobs.get(job, []))}
    except (ValueError, KeyError, TypeError) as error:
        form = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        raise UsageError(f"TF_CONFIG can't be read ({type(error).__name__}: {error}). Write it as {form}.") from None
    if others := set(jobs) - {"chief", "worker"}:
        raise UsageError(f"TF_CONFIG has {min(others)!r} tasks, but only a chief and workers take part in training.")
    if task not in tasks:
        raise UsageError(f"TF_CONFIG: this task is {task[0]} {task[1]}, which its cluster doesn't list.")
    addresses, index = list(map(_address, tasks.values())), list(tasks).index(task)
    if len(set(addresses)) < len(addresses):
        raise UsageError("TF_CONFIG gives two tasks the same host and port.")
    return ClusterSpec(index, len(addresses), addresses[0], addresses[index])


def _address(text: object) -> Address:
    match = re.fullmatch(r"\[?(.+?)\]?:(\d+)", str(text))
    if not match or not 0 < int(match[2]) < 2**16:
        raise UsageError(f"TF_CONFIG: {text!r} is not HOST:PORT.")
    return match[1], int(match[2])


def _from_slurm(environment: Mapping[str, str]) -> ClusterSpec | None:
    """Read the variables of an srun step. A batch script sees the job's task count too, but is a single process."""
    if "SLURM_STEP_NUM_TASKS" not in environment:
        return None
    try:
        index, size, job, step = (
            int(environment[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS", "JOB_ID", "STEP_ID")
        )
        nodes = environment["SLURM_STEP_NODELIST"]
    except (KeyError, ValueError) as error:
        raise UsageError(f"SLURM's variables are incomplete ({error}). Start the tasks with srun.") from None
    first = re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]  # gpu[03-05,09],big1 begins with gpu03
    return ClusterSpec(index, size, (first, _SLURM_PORTS[(job * 31 + step) % len(_SLURM_PORTS)]))
