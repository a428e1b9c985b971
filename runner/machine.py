"""What this machine offers, found without TensorFlow: cores, memory and NVIDIA's GPUs."""

import math
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_SMI_SECONDS = 20


def usable_cores() -> int:
    """Return how many cores this process may use, within its affinity mask and its container's CPU quota."""
    import joblib

    return min([int(joblib.cpu_count()), *_cpu_quotas()])


def usable_memory() -> int:
    """Return the most bytes that this process could get: the machine's memory or its container's limit, plus swap."""
    import psutil

    limits = [psutil.virtual_memory().total]  # the host's, also inside a container
    for folder in _cgroups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int((folder / name).read_text()))
    return min(limits) + psutil.swap_memory().total


def gpu_ids() -> list[str]:
    """Return the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [each.strip() for each in visible.partition("-1,")[0].split(",") if each.strip() not in ("", "-1")]
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=_SMI_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return re.findall(r"(?m)^GPU \d+:.*UUID: (GPU-[\w-]+)", listed.stdout)  # CUDA may number them in another order


def _cpu_quotas() -> Iterator[int]:
    """Yield the limit in cores of each cgroup around this process. joblib reads only the outermost."""
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of those above it, in either version's layout."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_CGROUPS / controllers / each for each in (own, *own.parents))
