"""Each speed-up computes what plain Keras does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import stats

import runner
from runner.data.splits import epoch_order
from runner.internals.dropout import hashed_dropout, hashed_uniform
from tests.helpers import assert_resumes_exactly, blobs, train_on

X, Y = blobs(100)


def small(spec=None):
    first, second = (keras.initializers.GlorotUniform(seed) for seed in (1, 2))
    hidden = layers.Dense(6, "tanh", kernel_initializer=first, kernel_regularizer="l2")
    return keras.Sequential([keras.Input((5,)), hidden, layers.Dense(3, kernel_initializer=second)])


@pytest.mark.parametrize(
    ("mode", "name", "settings"),
    [
        ("graph", "Adam", {"beta_1": 0.8, "epsilon": 1e-3, "global_clipnorm": 0.5}),
        ("graph", "AdamW", {"weight_decay": 0.3, "gradient_accumulation_steps": 2}),
        ("xla", "Adam", {}),
    ],
)
def test_the_weights_and_the_validation_loss_are_those_of_keras_on_the_same_batches(mode, name, settings):
    overrides = [f"optimizer.{key}={value}" for key, value in (settings | {"learning_rate": 0.05}).items()]
    data = runner.Data(train=(X, Y), validation=(X, Y))
    run = train_on(data, small, f"optimizer.name={name}", f"training.compile={mode}", *overrides)
    model = small()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(getattr(keras.optimizers, name)(0.05, **settings), loss)
    for order in (epoch_order(100, 0, epoch) for epoch in (1, 2)):
        model.fit(X[order], Y[order], batch_size=32, shuffle=False, verbose=0)
    for ours, theirs in zip(run.load_model("last").get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
    assert run.history[-1]["val_loss"] == pytest.approx(model.evaluate(X, Y, batch_size=100, verbose=0), rel=1e-4)


@pytest.mark.parametrize("make", [layers.Dropout, layers.SpatialDropout1D])
def test_hashed_dropout_drops_scales_and_advances_its_seed_like_keras(make):
    x, results = tf.ones((200, 3, 100)), []
    plain, hashed = make(0.3, seed=5), make(0.3, seed=5)
    with hashed_dropout():
        results.append(tf.function(lambda: hashed(x, training=True), jit_compile=True)().numpy())
    results.append(plain(x, training=True).numpy())
    ours, theirs = results
    assert np.unique(ours).tolist() == np.unique(theirs).tolist()
    assert (ours == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert (ours[:, 0] == ours[:, 1]).all() == (theirs[:, 0] == theirs[:, 1]).all()
    assert hashed.variables[0].numpy().tolist() == plain.variables[0].numpy().tolist() == [5, 1]


def test_hashed_numbers_are_uniform_and_unrelated_across_positions_steps_and_layers():
    seeds = [(layer, step) for layer in (0, 1, 2, 77777) for step in range(16)]
    draws = np.stack([hashed_uniform([64, 256], tf.constant(seed)).numpy() for seed in seeds])
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001
    between_seeds = np.corrcoef(draws.reshape(len(seeds), -1)) - np.eye(len(seeds))
    assert np.abs(between_seeds).max() < 5 / 128  # five standard errors
    for axis in (1, 2):
        assert abs(np.corrcoef(draws.ravel(), np.roll(draws, 1, axis).ravel())[0, 1]) < 5 / 1024


def test_auto_takes_xla_for_long_epochs_of_dense_layers_with_dropout_and_resumes_exactly():
    data, model = runner.Data(train=blobs(403), validation=(X, Y)), {"name": "mlp", "units": [8], "dropout": 0.2}
    run = assert_resumes_exactly(lambda **options: train_on(data, model, "training.batch_size=2", **options), 150)
    assert run.stats["config"]["training"]["compile"] == "xla"


def test_the_time_is_accounted_for_by_purpose():
    def examples(seed):
        return tf.data.Dataset.from_tensor_slices((X, Y))

    spent = train_on(runner.Data(train=examples, validation=(X, Y)), "mlp", "hooks.lr_decay=").stats["time_spent"]
    assert set(spent) == {"start-up", "compiling", "steps", "waiting for data", "validation", "hooks", "checkpoints"}
