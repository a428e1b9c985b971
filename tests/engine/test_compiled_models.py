"""A plugin whose model is compiled trains with its own optimizer, loss and metrics."""

import json

import keras
import numpy as np
import pytest

import runner
from tests.helpers import assert_resumes_exactly, blobs, cli, resume, train_on

X, Y = blobs(100)
DATA = runner.Data(train=(X, Y), validation=(X[:50], Y[:50]), test=(X[50:], Y[50:]))


def compiled(rate=0.05, loss="sparse_categorical_crossentropy"):
    def model(spec):
        layers = [keras.layers.Dense(6, "tanh"), keras.layers.Dropout(0.2), keras.layers.Dense(3, "softmax")]
        built = keras.Sequential([keras.Input((5,)), *layers])
        built.compile(keras.optimizers.SGD(rate, momentum=0.5), loss, metrics=["accuracy"])
        return built

    return model


def test_it_resumes_exactly_and_its_probabilities_get_no_second_softmax():
    overrides = ("training.epochs=3", "hooks.lr_decay={factor: 0.5}", "training.class_weights={'0': 2}")
    run = assert_resumes_exactly(lambda **options: train_on(DATA, compiled(), *overrides, **options), pause_at=6)
    assert [row["learning_rate"] for row in run.history] == [0.05, 0.025, 0.0125]
    np.save("x.npy", X)
    assert cli("predict", run.path, "x.npy", "-o", "p.npz").exit_code == 0
    unweighted = run.load_model()(X).numpy() / [2, 1, 1]
    np.testing.assert_allclose(np.load("p.npz")["probabilities"], unweighted / unweighted.sum(1)[:, None], atol=1e-6)
    assert json.loads(cli("evaluate", run.path, "--json").stdout) == pytest.approx(run.stats["test"])
    assert resume(run, "training.epochs=4", "optimizer.learning_rate=0.2").history[-1]["learning_rate"] == 0.2


def test_a_loss_for_one_hot_labels_gets_them():
    one_hot = train_on(runner.Data(train=(X, np.eye(3)[Y])), compiled(loss="categorical_crossentropy"))
    sparse = train_on(runner.Data(train=(X, Y)), compiled())
    assert one_hot.history[-1]["val_loss"] == pytest.approx(sparse.history[-1]["val_loss"], rel=1e-5)


def test_its_own_schedule_is_reported_and_cannot_be_overruled():
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    run = assert_resumes_exactly(lambda **options: train_on(DATA, compiled(schedule), **options), pause_at=5)
    assert [row["learning_rate"] for row in run.history] == pytest.approx([0.1 / 2**3, 0.1 / 2**7])
    with pytest.raises(runner.ConfigError, match="no rate here would apply"):
        train_on(DATA, compiled(schedule), "optimizer.learning_rate=0.5")
    with pytest.raises(runner.RunnerError, match="lr_decay can't change the learning rate"):
        train_on(DATA, compiled(schedule), "hooks.lr_decay=")


@pytest.mark.parametrize(
    "setting", ["optimizer=adam", "optimizer.momentum=0.9", "training.loss=mse", "training.metrics=f1"]
)
def test_a_setting_that_compile_has_decided_is_refused(setting):
    with pytest.raises(runner.ConfigError, match="compiles its model, so this would be ignored"):
        train_on(DATA, compiled(), setting)
