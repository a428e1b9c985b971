"""Sweeps in processes of their own: killed, signalled, and joined."""

import fcntl
import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from runner import runtime
from tests.helpers import command, write
from tests.sweeps import RATE, TINY, config, run_sweep, runs_of, stats

pytestmark = pytest.mark.slow

# Logs each epoch. While the file `stall` exists, a run from the fifth on waits in its second epoch.
PLUGIN = """
    import fcntl, os, time
    from pathlib import Path
    import runner

    @runner.register_hook
    class Witness(runner.Hook):
        def __init__(self, stall_from: int = 4):
            self.stall_from = stall_from

        def before_epoch(self, context):
            number = int(context.run_dir.name)
            with open(f"{context.run_dir.parents[1].name}.epochs", "a") as log:
                print(number, context.epochs_completed, os.getppid(), file=log)
            if number >= self.stall_from and context.epochs_completed == 1 and Path("stall").exists():
                with open(f"stalled-{number}", "w") as mark:
                    fcntl.flock(mark, fcntl.LOCK_EX)
                    while Path("stall").exists():
                        time.sleep(0.01)
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_unlocked(path):
    with path.open() as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def stalled():
    return [mark for mark in Path().glob("stalled-*") if not is_unlocked(mark)]


@contextmanager
def started(*arguments):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen(command(*arguments), **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_killed_grid_that_two_processes_finish_equals_an_undisturbed_one():
    write("witness.py", PLUGIN)
    grid = {RATE: [0.001, 0.003, 0.01, 0.03], "optimizer.name": ["adam", "sgd"], "model.dropout": [0, 0.1, 0.2]}
    sections = {"model": {"name": "mlp", "units": [4]}, "hooks": {"witness": None}, "plugins": ["witness.py"]}
    training = TINY["training"] | {"threads": runtime.set_threads("auto")}
    file = config({"parameters": grid}, training=training, **sections)
    undisturbed = run_sweep(file, folder="undisturbed")[1]

    Path("stall").touch()
    with started("sweep", file, "--run-dir", "sweep", "--jobs", 2) as killed:
        wait_until(lambda: len(stalled()) == 2 and len(list(Path().glob("sweep/trials/00[45]/stats.json"))) == 2)
        assert stats()["status"] == "running"
        killed.kill()
        wait_until(lambda: not stalled())  # the workers are gone too
    assert [trial["status"] for trial in stats()["trials"]] == ["completed"] * 4 + ["crashed"] * 2
    assert stats()["status"] == "crashed"

    with (
        started("resume", "sweep", "--jobs", 1) as one,
        started("sweep", file, "--run-dir", "sweep", "--resume", "--jobs", 1) as other,
    ):
        wait_until(lambda: len(stalled()) == 2)
        Path("stall").unlink()
        for process in (one, other):
            assert "completed: 24 of 24 trials" in process.communicate(timeout=300)[0]
            assert process.returncode == 0

    found = stats()
    assert len({str(trial["parameters"]) for trial in found["trials"]}) == 24
    for ours, theirs in zip(found["trials"], undisturbed["trials"], strict=True):
        assert ours | {"seconds": 0} == theirs | {"seconds": 0}
        assert runs_of(ours)[0].stats["weights_sha256"] == runs_of(theirs, "undisturbed")[0].stats["weights_sha256"]
    epochs = [tuple(map(int, line.split())) for line in Path("sweep.epochs").read_text().splitlines()]
    times_begun = Counter(each[:2] for each in epochs)
    assert {epoch for epoch, times in times_begun.items() if times > 1} == {(4, 1), (5, 1)}
    assert {each[2] for each in epochs} == {killed.pid, one.pid, other.pid}


def test_signals_pause_the_sweep_and_its_trials():
    sweep = {"objective": "seconds_to_target", "parameters": {RATE: [1e-9, 2e-9]}}
    hooks = {"stop_at_target": {"metric": "val_accuracy", "target": 1}}
    file = config(sweep, hooks=hooks, training={"epochs": 10**6})
    with started("sweep", file, "--run-dir", "sweep", "--jobs", 2) as process:
        wait_until(lambda: len(list(Path().glob("sweep/trials/*/stats.json"))) == 2)
        process.terminate()
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 143
    assert all(text in output for text in ("slow each other down", "runner resume sweep"))
    assert "Traceback" not in output
    found = stats()
    runs = [run.stats for trial in found["trials"] for run in runs_of(trial)]
    assert [each["status"] for each in (found, *found["trials"], *runs)] == ["paused"] * 5
    assert {run["config"]["training"]["threads"] for run in runs} == {max(1, runtime.set_threads("auto") // 2)}

    with started("resume", "sweep") as process:
        wait_until(lambda: stats()["status"] == "running")
        os.killpg(
            process.pid, signal.SIGINT
        )  # like Ctrl-C, this reaches the workers too, in the midst of their imports
        output = process.communicate(timeout=120)[0]
    assert (process.returncode, "Traceback" in output, stats()["status"]) == (130, False, "paused")
