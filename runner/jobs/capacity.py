"""What --jobs, --ray and --gpus-per-job come to: how many tasks fit at a time, and the executor that runs them."""

import itertools

from runner import machine
from runner.display.live.reporter import Reporter
from runner.errors import UsageError
from runner.extras import require_extra
from runner.jobs.executor import Capacity, Executor, WorkerSettings
from runner.jobs.pool import ProcessPool
from runner.training.launch import Jobs


class ThisMachine(Capacity):
    """Worker processes, each with its share of the cores, and with its own GPU if there are enough."""

    def __init__(self, asked: Jobs) -> None:
        self._is_share_given = asked.gpus_each is not None
        self._slots = gpu_slots(machine.gpu_ids(), asked.gpus_each)

    def room(self, threads: int) -> int:
        return len(self._slots) if any(self._slots) else max(1, machine.usable_cores() // threads)

    def threads_each(self, jobs: int) -> int:
        return max(1, machine.usable_cores() // jobs)

    def executor(self, jobs: int, settings: WorkerSettings, reporter: Reporter) -> Executor:
        if any(self._slots) and jobs > len(self._slots):
            if self._is_share_given:
                raise UsageError(f"--jobs {jobs}: the GPUs have room for {len(self._slots)} with this --gpus-per-job.")
            reporter.warn(f"{jobs} jobs share {len(self._slots)} GPUs. If memory runs out, use fewer.")
        if jobs > 1 and jobs * settings.threads > (cores := machine.usable_cores()):
            reporter.warn(
                f"{jobs} jobs need {jobs * settings.threads} cores, and there are {cores}. Fewer may be faster."
            )
        return ProcessPool(jobs, settings, reporter, list(itertools.islice(itertools.cycle(self._slots), jobs)))


def capacity_for(asked: Jobs) -> Capacity:
    """Return this machine, or else connect to the cluster."""
    if asked.gpus_each and asked.gpus_each > 1 and asked.gpus_each % 1:
        raise UsageError(f"--gpus-per-job {asked.gpus_each:g}: give a share of one GPU, or a whole number.")
    if asked.ray is None:
        return ThisMachine(asked)
    require_extra("ray", "--ray")
    from runner.jobs.ray_cluster import RayCluster

    return RayCluster(asked.ray, asked.gpus_each)


def gpu_slots(gpus: list[str], each: float | None) -> list[str]:
    """Return CUDA_VISIBLE_DEVICES for each job that fits. Shares come in turns, so that few jobs spread out."""
    if each is None:
        return gpus
    if each > len(gpus):
        raise UsageError(f"--gpus-per-job {each:g}: this machine has {len(gpus) or 'no'} GPU{'s' * (len(gpus) > 1)}.")
    if each < 1:
        return gpus * int(1 / each + 1e-9) if each else [""]
    return [",".join(gpus[start : start + int(each)]) for start in range(0, len(gpus) - int(each) + 1, int(each))]
