"""Steps as they would be traced on a GPU. `make test-gpu` runs the same jobs on a real one."""

from contextlib import nullcontext

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import runner
from runner.data.splits import Shard
from runner.data.splits.arrays import array_split
from runner.distributed.strategy import communication
from runner.engine import builder, feeds
from runner.engine.execution import devices
from runner.internals.tensorflow import is_deterministic
from runner.plugins.registry import MODELS
from tests.helpers import SMALL, assert_resumes_exactly, cli, dry_run, train
from tests.jobs import CONFIGS, JOBS
from tests.kernels import faults, tracing_for_a_gpu


def faults_of(job):
    arguments = JOBS[job]()
    with tracing_for_a_gpu() as graphs:
        dry_run(*arguments)
    assert graphs
    return faults(graphs)


def test_no_config_or_model_is_left_out():
    models = {name for name, each in MODELS.components.items() if each.built_in} - {
        "script",
        "pretrained",
        "languagemodel",
    }
    assert {file.name for file in CONFIGS.rglob("*.yaml")} | (models - {"mlp", "cnn"}) == JOBS.keys()


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.slow
def test_each_operation_runs_on_a_gpu_or_is_placed_on_the_cpu(job):
    assert faults_of(job) == set()


@pytest.mark.parametrize(
    ("owner", "name", "job", "fault"),
    [
        (devices, "holding", "fashion_mlp.yaml", "GatherV2 has no kernel for int32, int32, uint8"),
        (builder, "deterministic_operations", "digits.yaml", "SparseSoftmaxCrossEntropyWithLogits refuses determinism"),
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
        def after_epoch(self, _):
            seen.append(is_deterministic())

    runs = [train(SMALL, f"training={{epochs: 1, deterministic: {on}}}", hooks=[Watching()]) for on in (True, False)]
    assert seen == [True, False]
    assert [any("training.deterministic" in each for each in run.stats["inexact"]) for run in runs] == [False, True]


def test_a_script_whose_model_has_xla_from_keras_trains_as_a_graph_on_a_gpu():
    layers = [keras.layers.Conv2D(2, 3), keras.layers.MaxPooling2D(), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((6, 6, 1)), *layers])
    model.compile("sgd", "mse", jit_compile=True)  # what "auto" comes to beside a GPU
    with tracing_for_a_gpu() as graphs:
        runner.fit(model, np.ones((8, 6, 6, 1)), np.ones(8), run_dir="run", verbose=0)
    assert runner.load_run("run").stats["config"]["training"]["compile"] == "graph"
    assert faults(graphs) == set()


def noise(x):
    return x + tf.random.normal(tf.shape(x))


def unkeyed_noise(x):
    """In a layer, normal draws are keyed by the step, and so are exact."""
    return x + tf.random.gamma(tf.shape(x), 1.0)


def crop(x):
    boxes = tf.zeros((0, 0, 4))
    return x + tf.image.sample_distorted_bounding_box([8, 8, 3], boxes, use_image_if_no_bounding_boxes=True)[2][0, 0, 0]


def traced_before():
    return tf.function(noise).get_concrete_function(tf.TensorSpec((None, 4)))


@pytest.mark.parametrize("place", ["layer", "pipeline", "function", "crop"])
def test_random_numbers_without_a_seed_train_on_a_gpu_and_are_not_called_exact(place, monkeypatch):
    monkeypatch.setattr(context.context(), "_seed", None)
    rows = tf.data.Dataset.from_tensor_slices((tf.ones((16, 4)), tf.ones(16))).batch(8)
    rows = rows.map(lambda x, y: (noise(x), y)) if place == "pipeline" else rows
    function = {"layer": unkeyed_noise, "function": traced_before(), "crop": crop}.get(place, tf.identity)
    model = keras.Sequential(
        [keras.Input((4,)), keras.layers.Lambda(lambda x: function(x), (4,)), keras.layers.Dense(1)]
    )
    model.compile("sgd", "mse")
    with tracing_for_a_gpu():
        history = runner.fit(model, rows, epochs=2, run_dir="run", verbose=0)
    assert np.isfinite(history.history["loss"]).all() and runner.load_run("run").stats["inexact"]
    assert not is_deterministic() and context.global_seed() is None


@pytest.mark.slow
def test_a_config_from_init_gets_xla_on_a_cpu_and_a_graph_on_a_gpu():
    x = np.random.default_rng(0).normal(size=(4000, 2))
    pl.DataFrame({"a": x[:, 0], "y": x.sum(axis=1)}).write_csv("table.csv")
    assert cli("init", "table.csv", "--target", "y", "--effort", "best").exit_code == 0

    def mode():
        return dry_run("config.yaml", "cross_validation=false").config["training"]["compile"]

    assert mode() == "xla"
    with tracing_for_a_gpu():
        assert mode() == "graph"


def test_workers_with_gpus_use_nccl():
    kinds = tf.distribute.experimental.CommunicationImplementation
    assert [communication(has_gpus).implementation for has_gpus in (True, False)] == [kinds.NCCL, kinds.AUTO]
