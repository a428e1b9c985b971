"""Steps as they would be traced on a GPU. `make test-gpu` runs the same jobs on a real one."""

from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf

import runner
from runner.compat.tensorflow import is_deterministic
from runner.data.splits import Shard
from runner.data.splits.arrays import array_split
from runner.display.console import progress_console
from runner.display.live.reporter import Reporter
from runner.distributed.strategy import communication
from runner.engine import feeds
from runner.engine.execution import devices, session
from runner.plugins.registry import MODELS
from runner.training import start
from runner.training.launch import Launch
from tests.helpers import SMALL, assert_resumes_exactly, train
from tests.jobs import CONFIGS, JOBS
from tests.kernels import faults, tracing_for_a_gpu


def faults_of(job):
    config, *overrides = JOBS[job]()
    with tracing_for_a_gpu() as graphs:
        start.dry_run(config, overrides, None, Launch(Reporter(progress_console()), []))
    assert graphs
    return faults(graphs)


def test_no_config_or_model_is_left_out():
    models = {name for name, each in MODELS.components.items() if each.built_in} - {"script", "pretrained"}
    assert {file.name for file in CONFIGS.rglob("*.yaml")} | (models - {"mlp", "cnn"}) == JOBS.keys()


@pytest.mark.parametrize("job", JOBS)
def test_each_operation_runs_on_a_gpu_or_is_placed_on_the_cpu(job):
    assert faults_of(job) == set()


@pytest.mark.parametrize(
    ("owner", "name", "job", "fault"),
    [
        (devices, "holding", "fashion_mlp.yaml", "GatherV2 has no kernel for int32, int32, uint8"),
        (session, "deterministic_operations", "digits.yaml", "SparseSoftmaxCrossEntropyWithLogits refuses determinism"),
        (devices, "placing_operations", "gcn.yaml", "SparseTensorDenseMatMul refuses determinism"),
    ],
)
def test_the_check_finds_a_fault_that_is_put_back(monkeypatch, owner, name, job, fault):
    monkeypatch.setattr(owner, name, lambda *_: nullcontext())
    assert fault in faults_of(job)


def test_a_run_with_operations_on_the_cpu_resumes_exactly_and_names_its_gpu(capsys):
    arguments = JOBS["sequential"]()
    with tracing_for_a_gpu():
        assert_resumes_exactly(lambda **options: train(*arguments, **options, quiet=False), 3)
    assert "device    GPU: a pretended GPU" in capsys.readouterr().err


def test_a_large_split_is_sent_to_a_gpu_in_blocks(monkeypatch):
    split = array_split((np.zeros((70, 2**20), "uint8"), np.zeros(70)), "train")
    assert type(feeds.make_feed(split, 8, None, Shard())) is feeds.ArrayFeed
    monkeypatch.setattr(devices, "accelerators", lambda: ["a GPU"])
    assert type(feeds.make_feed(split, 8, None, Shard())) is feeds.BlockFeed


def test_without_determinism_the_run_says_that_a_resume_is_not_exact(monkeypatch):
    seen = []
    monkeypatch.setattr(devices, "accelerators", lambda: ["a GPU"])

    class Watching(runner.Hook):
        def after_epoch(self, context):
            seen.append(is_deterministic())

    runs = [train(SMALL, f"training={{epochs: 1, deterministic: {on}}}", hooks=[Watching()]) for on in (True, False)]
    assert seen == [True, False]
    assert [any("training.deterministic" in each for each in run.stats["inexact"]) for run in runs] == [False, True]


def test_workers_with_gpus_use_nccl():
    kinds = tf.distribute.experimental.CommunicationImplementation
    assert [communication(has_gpus).implementation for has_gpus in (True, False)] == [kinds.NCCL, kinds.AUTO]
