"""Several optimizers under `optimizers`, and runs with `monitor: none`."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import runner
from tests.helpers import SMALL, assert_resumes_exactly, blobs, checkpoint, cli, resume, train, train_on, write

X, _ = blobs(64)
DATA = runner.Data(train=(X,), validation=(X,), task="custom")  # two steps an epoch
BOTH = "optimizers={a: {name: sgd, learning_rate: 0.1}, b: {name: sgd, learning_rate: 0.02, schedule: linear}}"


class Slopes(keras.Model):
    """Each weight has a gradient of -1, so under SGD it is the sum of its optimizer's rates."""

    def __init__(self, applied=("a", "b"), scales=True):
        super().__init__()
        self.sums = {name: self.add_weight((), "zeros", name=name) for name in "ab"}
        self.applied, self.scales = applied, scales

    def train_step(self, x):
        for name in self.applied:
            optimizer, weight = self.optimizers[name], self.sums[name]
            with tf.GradientTape() as tape:
                loss = optimizer.scale_loss(-weight.value) if self.scales else -weight.value
            optimizer.apply([tape.gradient(loss, weight)], [weight])
        return {f"{name}_loss": -weight.value for name, weight in self.sums.items()}

    def test_step(self, x):
        return {"loss": tf.cast(self.optimizers["b"].iterations, tf.float32)}


def slopes(*overrides, applied=("a", "b"), scales=True, **options):
    return train_on(DATA, lambda spec: Slopes(applied, scales), BOTH, *overrides, **options)


def sums(run):
    return [float(weight) for weight in run.load_model("last").get_weights()]


@pytest.mark.parametrize(
    ("setting", "distributed"),
    [("compile=graph", False), ("compile=xla", False), ("dtype_policy=mixed_float16", False), ("compile=graph", True)],
)
def test_each_has_its_own_rate_and_schedule_and_a_cut_reaches_all(setting, distributed):
    run = slopes(f"training.{setting}", "hooks.lr_decay.factor=0.5", distributed=distributed)
    assert sums(run) == pytest.approx([0.1 * (2 + 1), 0.02 * (1 + 0.75 + (0.5 + 0.25) / 2)])
    assert [(row["learning_rate"], row["b_learning_rate"]) for row in run.history] == [(0.1, 0.015), (0.05, 0.0025)]
    assert run.history[0]["loss"] == pytest.approx(run.history[0]["a_loss"] + run.history[0]["b_loss"])


def test_they_resume_exactly_and_evaluate_finds_their_step_counts():
    settings = "optimizers.a=adam", "optimizers.b={name: adam, use_ema: true}", "hooks.lr_decay.factor=0.7"
    run = assert_resumes_exactly(lambda **options: slopes(*settings, "training.epochs=3", **options), 3)
    scores = cli("evaluate", run.path, "--split", "validation", "--checkpoint", "last", "--json")
    assert json.loads(scores.stdout)["loss"] == run.history[-1]["val_loss"] == 6


@pytest.mark.parametrize(("name", "rates"), [("a", (0.3, 0.01)), ("b", (0.05, 0.3))])
def test_a_resume_sets_one_rate_and_keeps_the_other(name, rates):
    paused = slopes("optimizers.b.schedule=constant", "hooks.lr_decay.factor=0.5", pause_at_step=2)
    with pytest.raises(runner.ConfigError, match=r"optimizers\.a\.learning_rate"):
        resume(paused, "optimizer.learning_rate=0.3")
    last = resume(paused, f"optimizers.{name}.learning_rate=0.3").history[-1]
    assert (last["learning_rate"], last["b_learning_rate"]) == pytest.approx(rates)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (lambda: slopes(applied=("a",)), r"optimizers.b: the model's train_step never applies self.optimizers\['b'\]"),
        (lambda: slopes("training.dtype_policy=mixed_float16", scales=False), "scale_loss"),
        (lambda: slopes("optimizers.b.rate_factors={a: 2}"), "this optimizer trains none of the weights"),
        (lambda: slopes("optimizers.b.momentun=0.9"), "Did you mean 'momentum'"),
        (lambda: train(SMALL, BOTH), "only a model's own train_step"),
        (lambda: train(SMALL, "optimizers={name: adam}"), "can't be the name of an optimizer"),
        (lambda: train(SMALL, "training.monitor=none", "hooks.early_stopping="), "the run has none"),
        (lambda: train(SMALL, "training.monitor=none", "hooks.lr_decay.patience=2"), "the run has none"),
    ],
)
def test_what_would_be_ignored_is_refused(start, message):
    with pytest.raises(runner.ConfigError, match=message):
        start()


def test_without_a_monitor_the_last_checkpoint_is_the_best_and_the_only_one():
    settings = "training.monitor=none", "hooks.checkpoint={keep: 5, every_epochs: 100}", "hooks.lr_decay="
    run = train(SMALL, *settings, run_dir="runs/none")
    assert (run.best, [each["step"] for each in run.stats["checkpoints"]], run.stats["test_step"]) == (None, [30], 30)
    np.testing.assert_array_equal(run.load_model("best").get_weights()[0], checkpoint(run).arrays["model"][0])
    assert cli("stats", run.path, "--html", "run.html").exit_code == 0
    assert cli("compare", "runs", "--html", "all.html").exit_code == 0
    compared = json.loads(cli("compare", "runs", "--json").stdout)
    assert (compared["monitor"], compared["groups"][0]["best"]["mean"]) == ("val_loss", run.history[-1]["val_loss"])


@pytest.mark.slow
def test_a_sweep_varies_a_named_rate_and_without_a_monitor_ranks_by_the_last_value(workers):
    sweep = {"parameters": {"optimizers.only.learning_rate": [1e-5, 1e-2]}}
    config = SMALL | {"optimizers": {"only": "adam"}, "sweep": sweep}
    write("c.yaml", json.dumps(config))
    assert "name the metric" in cli("sweep", "c.yaml", "training.monitor=none").stderr
    cli("sweep", "c.yaml", "training.monitor=none", "sweep.objective=val_loss", "--run-dir", "s")
    best = json.loads(cli("stats", "s", "--json").stdout)["best"]
    assert best["value"] == runner.load_run("s/trials/001").history[-1]["val_loss"]
    assert "find-lr follows one loss" in cli("find-lr", "c.yaml", "optimizers.other=sgd").stderr


@pytest.mark.parametrize("mode", ["graph", "eager"])
def test_a_stream_gives_each_its_rate_too(mode):
    data = runner.Data(train=lambda seed: tf.data.Dataset.from_tensor_slices((X,)), task="custom")
    run = train_on(data, lambda spec: Slopes(), BOTH, "optimizers.b.schedule=constant", f"training.compile={mode}")
    assert sums(run) == pytest.approx([0.4, 0.08])
