"""The machine's limits, from made-up cgroup files and a made-up nvidia-smi."""

import os
from pathlib import Path

import psutil
import pytest

from runner import machine
from tests.helpers import SMALL, train, write


@pytest.fixture
def cgroups(monkeypatch):
    monkeypatch.setattr(machine, "_CGROUPS", Path("cgroup"))
    monkeypatch.setattr(machine, "_OWN_CGROUPS", write("own", "0::/jobs/17\n4:cpu,cpuacct:/docker/a\n"))
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)


@pytest.mark.parametrize(("limit", "expected"), [("1000000\n", 1_000_000), ("max\n", psutil.virtual_memory().total)])
@pytest.mark.parametrize("folder", ["cgroup", "cgroup/jobs"])
def test_usable_memory_is_within_the_containers_limit(cgroups, folder, limit, expected):
    write(f"{folder}/memory.max", limit)
    assert machine.usable_memory() == expected + psutil.swap_memory().total


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"jobs/17/cpu.max": "max 100000", "jobs/cpu.max": "250000 100000"}, 3),
        ({"cpu,cpuacct/docker/a/cpu.cfs_quota_us": "400000", "cpu,cpuacct/docker/a/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000", "other/cpu.max": "1 1"}, 64),
    ],
    ids=["nested", "version 1", "none"],
)
def test_usable_cores_are_within_every_cgroup_around_the_process(cgroups, files, cores):
    for name, text in files.items():
        write(f"cgroup/{name}", text)
    assert machine.usable_cores() == cores


def test_a_gpu_that_tensorflow_cannot_use_gets_a_warning_and_the_device_is_shown(monkeypatch, capsys):
    write("bin/nvidia-smi", "#!/bin/sh\necho 'GPU 0: Tesla T4 (UUID: GPU-1a-2b)'").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("tensorflow.config.list_physical_devices", lambda *kind: [])
    monkeypatch.setattr("runner.engine.execution.devices.accelerators", list)
    assert machine.gpu_ids() == ["GPU-1a-2b"]
    train(SMALL, "training.epochs=1", quiet=False)
    shown = capsys.readouterr().err
    assert "TensorFlow can't use this machine's GPU" in shown
    assert "device    CPU" in shown
    for visible, ids in (("2, 0,-1,1", ["2", "0"]), ("-1", []), ("", [])):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert machine.gpu_ids() == ids
