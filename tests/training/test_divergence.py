import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import runner
from tests.helpers import assert_same_run, blobs, checkpoint, cli, resume, train_on

X, Y = blobs(128)
DATA = runner.Data(train=(X, Y), validation=(X, Y))  # four steps an epoch


class Fuse(keras.layers.Layer):
    """Breaks at the given step, if the rate is still above a limit."""

    def __init__(self, step, limit, spoils):
        super().__init__()
        self.step, self.limit, self.spoils = step, limit, spoils
        self.count = self.add_weight((), "zeros", trainable=False)
        self.rate = self.add_weight((), "zeros", trainable=False)
        self.idle = self.add_weight((), "zeros")

    def call(self, x, training=False):
        if not training:
            return x
        self.count.assign_add(1)
        breaks = (self.count.value == self.step) & (self.rate.value > self.limit)
        if self.spoils == "loss":
            self.add_loss(tf.where(breaks, np.inf, 0.0) + 0 * self.idle)
        else:  # a finite loss with an infinite gradient
            self.add_loss(0 * self.idle + tf.sqrt(tf.where(breaks, 0.0, 1.0) + self.idle - tf.stop_gradient(self.idle)))
        return x


class TellRate(runner.Hook):
    def before_epoch(self, context):
        context.model.layers[0].rate.assign(context.learning_rate)


def fused(*overrides, step=7, limit=0.0, spoils="loss", **options):
    def model(spec):
        return keras.Sequential([keras.Input((5,)), Fuse(step, limit, spoils), keras.layers.Dense(3)])

    return train_on(DATA, model, "training.epochs=3", *overrides, hooks=[TellRate()], **options)


@pytest.mark.parametrize(
    ("spoils", "setting"),
    [("loss", "compile=graph"), ("weight", "compile=graph"), ("weight", "steps_per_call=1"), ("weight", "compile=xla")],
)
def test_divergence_is_caught_at_its_step_and_never_saved(spoils, setting):
    run = fused(f"training.{setting}", spoils=spoils)
    stats = run.stats
    assert (stats["status"], stats["diverged_at"]) == ("diverged", 7)
    assert f"{spoils} became non-finite at step 7" in stats["stop_reason"]
    assert re.search("the layer 'fuse' adds" if spoils == "loss" else "such a weight is 'fuse'", stats["stop_reason"])
    assert [each["step"] for each in stats["checkpoints"]] == [4]
    assert all(np.isfinite(array).all() for arrays in checkpoint(run).arrays.values() for array in arrays)


def test_a_diverged_run_exits_3_and_offers_a_lower_rate():
    np.savez("data.npz", x_train=X, y_train=X.sum(1))
    config = {
        "data": {"name": "arrays", "path": "data.npz"},
        "model": "mlp",
        "optimizer": {"name": "sgd", "learning_rate": 50},
    }
    runner.train(config, "run", quiet=True)
    again = cli("resume", "run")
    assert (again.exit_code, "runner resume run optimizer.learning_rate=5" in again.stdout) == (3, True)
    assert cli("train", "run/config.yaml").exit_code == 3


def test_a_bad_weight_that_no_step_has_seen_is_not_saved():
    class Spoil(runner.Hook):
        def after_epoch(self, context):
            context.model.weights[0].assign(context.model.weights[0] * (np.nan if context.global_step == 8 else 1))

    stats = train_on(DATA, "mlp", hooks=[Spoil()]).stats
    assert (stats["status"], [each["step"] for each in stats["checkpoints"]]) == ("diverged", [4])


@pytest.mark.parametrize(("step", "back_to"), [(7, 4), (3, 0)])
def test_recovery_goes_back_to_a_regular_checkpoint_lowers_the_rate_and_records_it(step, back_to):
    settings = {"step": step, "limit": 3e-4}
    whole = fused("hooks.recover_divergence=", **settings)
    assert (whole.status, whole.stats["learning_rate"]) == ("completed", 2.5e-4)
    assert [row["step"] for row in whole.history] == [4, 8, 12]
    assert [f"at step {step}; back to step {back_to}" in each["text"] for each in whole.stats["events"]] == [True, True]
    paused = fused("hooks.recover_divergence=", pause_at_step=step - 1, **settings)
    assert_same_run(resume(paused, hooks=[TellRate()]), whole)


def test_recovery_gives_up_after_its_retries():
    stats = fused("hooks.recover_divergence.retries=2").stats
    assert (stats["status"], len(stats["events"])) == ("diverged", 2)
