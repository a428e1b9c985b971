"""What a run records of its machine."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from runner.results.usage import summarize_usage
from runner.rundir.folder import RunFolder
from runner.training.clock import Clock
from runner.training.usage import UsageMonitor
from tests.helpers import SMALL, cli, resume, train


def test_the_use_is_summed_over_resumes_and_shown_everywhere():
    started = time.process_time()
    run = train(SMALL, "hooks.tensorboard=true", pause_at_step=15)
    first = run.stats["machine"]
    machine = resume(run).stats["machine"]
    assert 0 < first["cpu_seconds"] < machine["cpu_seconds"] <= time.process_time() - started
    assert machine["peak_memory_bytes"] >= machine["history"][-1]["memory_bytes"] > 10**8
    assert (machine["history"][-1]["step"], machine["gpus"]) == (30, [])
    assert "memory_bytes" not in run.history[-1]
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert board.Scalars("machine/memory_bytes")[-1].step == 30
    assert "waiting for data" in next(line for line in cli("stats", run.path).stdout.splitlines() if "CPU " in line)
    cli("stats", run.path, "--html", "page.html")
    assert "machine/cpu_cores" in Path("page.html").read_text()


def test_each_gpu_that_the_run_uses_is_read_through_the_bindings(monkeypatch):
    """There is no GPU here, so the driver's answers are given."""
    folder, clock = RunFolder(Path()), Clock()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-b,5")
    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByIndex": lambda index: f"card {index}",
        "nvmlDeviceGetHandleByUUID": lambda name: f"card {name}",
        "nvmlDeviceGetName": str,
        "nvmlDeviceGetUtilizationRates": lambda card: pynvml.c_nvmlUtilization_t(gpu=50),
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(used=len(card)),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monitor = UsageMonitor(folder, clock, 0.0, 2, lambda *_: None)
    clock.spent["waiting for data"] = 1e9
    monitor.sample(9)
    monitor.sample(5)  # as after a kill
    samples = [json.loads(line) | {"seconds": 10} for line in folder.machine_file.read_text().splitlines()]
    folder.machine_file.write_text("\n".join([*map(json.dumps, samples), '{"step": 6, "sec']))
    found = summarize_usage(folder)
    assert found["gpus"] == [
        {"name": "card 3", "peak_memory_bytes": 6, "gpu_seconds": 10},
        {"name": "card GPU-b", "peak_memory_bytes": 10, "gpu_seconds": 10},
    ]
    assert (found["waiting_for_data"], [row["step"] for row in found["history"]]) == (0.5, [5])
