"""Who this process is among several, from TF_CONFIG or from SLURM's variables."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from runner.errors import UsageError

Address = tuple[str, int]

_SLURM_PORTS = range(20000, 30000)  # below those that Linux hands out by itself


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
