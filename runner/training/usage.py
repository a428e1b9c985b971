"""Measuring what a run uses of its machine. It goes to a file of its own, since none of it repeats."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from runner import machine
from runner.aliases import JsonObject
from runner.rundir.atomic import strict_json
from runner.rundir.folder import RunFolder
from runner.training.clock import Clock

_SHORTEST_SECONDS, _LONGEST_SECONDS = 1.0, 60.0
_SHARE_OF_RUN = 0.01  # the time between samples, so that a short run has a curve and a long one a small file

# What the runs before this one in the same process, such as a script's earlier stages, have been charged.
_charged = {"cpu_seconds": 0.0, "peak": 0.0}


class UsageMonitor:
    """Samples this process between the loop's calls, and hands each sample's values to `listener`.

    `cpu_started` is the process's time as the command began, and `gpus` the number that the run computes on.
    """

    def __init__(
        self,
        folder: RunFolder,
        clock: Clock,
        cpu_started: float,
        gpus: int,
        listener: Callable[[int, Mapping[str, float]], None],
    ) -> None:
        self._folder, self._clock, self._listener = folder, clock, listener
        self._process, self._gpus = psutil.Process(), _Gpus(gpus)
        _charged["cpu_seconds"] = max(_charged["cpu_seconds"], cpu_started)
        self._before = self._counters()
        self._due = time.monotonic() + _SHORTEST_SECONDS
        self.latest: dict[str, float] = {}

    def sample_if_due(self, step: int) -> None:
        """Take a sample unless the last one is recent."""
        if time.monotonic() >= self._due:
            self.sample(step)

    def sample(self, step: int) -> None:
        """Record the use since the last sample."""
        now, memory, peak = self._counters(), self._process.memory_info().rss, _peak_memory()
        seconds, cpu, waited = (one - other for one, other in zip(now, self._before, strict=True))
        values = {"cpu_cores": cpu / seconds, "memory_bytes": memory, "waiting_for_data": min(1.0, waited / seconds)}
        gpus = self._gpus.read()
        for index, gpu in enumerate(gpus):
            values |= {f"gpu{index}_busy": gpu["busy"], f"gpu{index}_memory_bytes": gpu["memory_bytes"]}
        row = {
            "step": step,
            "seconds": round(seconds, 4),
            "cpu_seconds": round(now[1] - _charged["cpu_seconds"], 4),  # the first has the start-up too
            "peak_memory_bytes": max(memory, peak if peak > _charged["peak"] else 0),
            "gpus": [gpu["name"] for gpu in gpus],
            "values": {name: round(value, 4) for name, value in values.items()},
        }
        _charged.update(cpu_seconds=now[1], peak=peak)
        self._before, self.latest = now, values
        self._due = now[0] + min(_LONGEST_SECONDS, max(_SHORTEST_SECONDS, _SHARE_OF_RUN * self._clock.seconds))
        self._folder.guard.check()
        with suppress(OSError), self._folder.machine_file.open("ab") as file:  # a full disk shows at the next save
            file.write(f"{strict_json(row)}\n".encode())
        self._listener(step, values)

    def _counters(self) -> tuple[float, float, float]:
        return time.monotonic(), time.process_time(), self._clock.spent.get("waiting for data", 0.0)


def _peak_memory() -> int:
    """Return the most that this process has had, also between samples, where the system tells."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return 1024 * int(found[1])
    return 0


class _Gpus:
    """The first `count` visible GPUs, through NVIDIA's bindings. Without the driver there are none."""

    def __init__(self, count: int) -> None:
        self._handles: list[Any] = []
        if not count:
            return
        import pynvml

        self._nvml = pynvml
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            by_index, by_uuid = pynvml.nvmlDeviceGetHandleByIndex, pynvml.nvmlDeviceGetHandleByUUID
            names = machine.gpu_ids()[:count] or [str(index) for index in range(count)]
            self._handles = [by_index(int(name)) if name.isdecimal() else by_uuid(name) for name in names]

    def read(self) -> list[JsonObject]:
        """Return each card's name, the share of the time that it has just been busy, and the bytes in use on it."""
        found = []
        for handle in self._handles:
            with suppress(self._nvml.NVMLError):  # a slice of a card reports no use
                busy = self._nvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
                used = self._nvml.nvmlDeviceGetMemoryInfo(handle).used
                found.append({"name": str(self._nvml.nvmlDeviceGetName(handle)), "busy": busy, "memory_bytes": used})
        return found
