"""Sharing out a machine's GPUs, which are only named here."""

import os
from contextlib import closing
from dataclasses import dataclass

import pytest

from runner.display.console import progress_console
from runner.display.live.reporter import Reporter
from runner.errors import UsageError
from runner.extras import install_command
from runner.jobs import pool
from runner.jobs.capacity import capacity_for, gpu_slots
from runner.jobs.executor import WorkerDiedError, WorkerSettings
from runner.jobs.pool import Worker
from runner.training.launch import Jobs
from tests.helpers import cli
from tests.sweeps import RATE, config


@pytest.mark.parametrize(
    ("each", "slots"), [(None, "3 5 7"), (1, "3 5 7"), (0.5, "3 5 7 3 5 7"), (2, "3,5"), (0.33, "3 5 7 " * 3), (0, "")]
)
def test_slots(each, slots):
    assert gpu_slots(["3", "5", "7"], each) == (slots.split() or [""])


def test_more_than_there_is_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="has no GPU"):
        gpu_slots([], 0.5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    grid = config({"parameters": {RATE: [0.1, 0.2, 0.3]}})
    assert "room for 2" in cli("sweep", grid, "--jobs", 3, "--gpus-per-job", 0.5).stderr
    assert "--gpus-per-job doesn't apply to a single run" in cli("train", grid, "--gpus-per-job", 1).stderr


def test_ray_without_its_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("runner.extras.find_spec", lambda name: None)
    assert install_command("ray") in cli("sweep", config({"parameters": {RATE: [0.1]}}), "--ray", "auto").stderr


@dataclass
class Visible:
    dies_on: str = ""
    trains = False

    def __call__(self, context):
        if os.environ["CUDA_VISIBLE_DEVICES"] == self.dies_on:
            os._exit(1)
        return os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.slow
def test_each_process_sees_a_gpu_of_its_own_and_a_dead_ones_is_used_again(monkeypatch):
    monkeypatch.setattr(pool, "Worker", Worker)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "64,66")
    capacity = capacity_for(Jobs(2))

    def both(task):
        futures = [executor.submit(task) for _ in range(2)]
        while not all(each.done() for each in futures):
            executor.poll()
        return {"died" if isinstance(each.exception(), WorkerDiedError) else each.result() for each in futures}

    with closing(capacity.executor(2, WorkerSettings(1, "auto"), Reporter(progress_console()))) as executor:
        assert [both(Visible("64")), both(Visible())] == [{"died", "66"}, {"64", "66"}]
