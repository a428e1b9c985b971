"""Three devices in one process, under MirroredStrategy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import runner
from runner.data.splits import Shard
from runner.engine.replicas.strategies import copies
from tests.helpers import Recorder, assert_same_run, blobs, checkpoint, resume, timeless, train_on

X, Y = blobs(65)  # batches of 32, which three don't divide, and a last one of a single row
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.random(len(X)) * (np.arange(len(X)) % 4 > 0) + (np.arange(len(X)) % 4 == 0) * 0.01
SMALL = {"name": "mlp", "units": [4], "l2": 0.01}


def assert_like_one_device(data, model, *overrides, fetches=()):
    recorders = Recorder(*fetches), Recorder(*fetches)
    settings = ("optimizer={name: sgd, learning_rate: 0.1}", *overrides)
    one, three = (
        train_on(data, model, *settings, hooks=[recorder], distributed=distributed)
        for recorder, distributed in zip(recorders, (False, True), strict=True)
    )
    assert (one.stats["replicas"], three.stats["replicas"]) == (1, 3)
    for ours, theirs in zip(timeless(three.history), timeless(one.history), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    for name in ("loss", "rows", *fetches):
        for ours, theirs in zip(*(recorder.all(name) for recorder in recorders), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_uneven_and_short_batches_with_weights_clipping_and_metrics_give_the_values_of_one_device():
    data = runner.Data(train=(X, Y, WEIGHTS), validation=(X[:34], Y[:34], WEIGHTS[:34]))
    overrides = ("training.metrics=[accuracy, f1, auc]", "optimizer.global_clipnorm=0.5", "optimizer.use_ema=true")
    assert_like_one_device(data, SMALL, *overrides, fetches=("gradient_norm", "outputs"))


@pytest.mark.slow
def test_several_losses_with_their_own_weights_from_tf_data_and_with_accumulation():
    example = (X, {"kind": Y, "size": X.sum(1)}, {"size": WEIGHTS})

    def split(seed):
        return tf.data.Dataset.from_tensor_slices(example).shuffle(65, seed)

    overrides = (
        "optimizer.gradient_accumulation_steps=2",
        "optimizer.weight_decay=0.1",
        "training.metrics={kind: auc}",
    )
    assert_like_one_device(runner.Data(train=split, validation=split), SMALL, *overrides)


def test_an_embedding_under_adam_in_a_model_that_is_undefined_on_a_row_of_zeros():
    def model(spec):
        inputs = keras.Input((5,), dtype="int32")
        words = layers.Flatten()(layers.Embedding(4, 2)(inputs))
        return keras.Model(inputs, layers.Dense(3)(words / keras.ops.sum(keras.ops.cast(inputs, "float32"), 1, True)))

    def split(seed):
        return tf.data.Dataset.from_tensor_slices((tokens, Y)).shuffle(65, seed)

    tokens = RANDOM.integers(1, 4, size=(65, 5), dtype="int32")
    overrides = ("optimizer={name: adam, learning_rate: 0.05, clipnorm: 0.1}",)
    assert_like_one_device(runner.Data(train=split, validation=(tokens, Y)), model, *overrides)


def test_a_models_own_step_and_second_optimizer_get_the_whole_batchs_gradient():
    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second = (keras.Sequential([keras.Input((5,)), layers.Dense(1)]) for _ in range(2))
            self.other = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.05), initial_scale=1.0)
            self.tracker = keras.metrics.Mean(name="second")

        def train_step(self, x):
            for part, optimizer in ((self.second, self.other), (self.first, self.optimizer)):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean(part(x) ** 2)
                optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
            self.tracker.update_state(tf.reduce_mean(self.second(x) ** 2))
            return {"loss": loss, "second": self.tracker.result()}

    assert_like_one_device(runner.Data(train=(X,)), Pair, "data.validation_fraction=0", "data.test_fraction=0")


def test_replicas_draw_other_masks_agree_on_batch_norm_and_resume_exactly_or_with_a_note():
    class Look(runner.Hook):
        def before_validation(self, context):
            for variable in context.model.variables:
                different = len({copy.numpy().tobytes() for copy in copies(variable.value)})
                assert different == (3 if "seed" in variable.name else 1), variable.path

    def start(**options):
        model = {"name": "mlp", "units": [4], "dropout": 0.3, "batch_norm": True}
        data = runner.Data(train=(X, Y), validation=(X, Y))
        return train_on(data, model, "training.metrics=[f1]", hooks=[Look()], distributed=True, **options)

    whole, paused = start(), start(pause_at_step=4)
    assert {"replica-1", "replica-2"} < checkpoint(paused).arrays.keys()
    alone = resume(paused, into="alone")
    assert alone.status == "completed"
    assert any("replicas changed from 3 to 1" in cause for cause in alone.stats["inexact"])
    assert_same_run(resume(paused, hooks=[Look()], distributed=True), whole)
    assert whole.load_model()(X).shape == (65, 3)


@pytest.mark.parametrize(("override", "message"), [("batch_size=2", "all 3 replicas"), ("compile=xla", "only as a")])
def test_what_replicas_cannot_do_is_refused(override, message):
    with pytest.raises(runner.ConfigError, match=message):
        train_on(runner.Data(train=(X, Y)), SMALL, f"training.{override}", distributed=True)


@pytest.mark.parametrize("total", [1, 2, 3, 8])
def test_the_shares_hold_every_row_once_and_the_first_is_never_empty(total):
    for rows in range(1, 20):
        shares = [list(range(rows))[Shard(index, 1, total).of(rows)] for index in range(total)]
        assert [row for share in shares for row in share] == list(range(rows))
        assert len(shares[0]) >= max(1, *map(len, shares))
