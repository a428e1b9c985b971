"""When `runner.fit` compiles its steps with XLA."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import runner
from runner.engine.feeds.arrays import ArrayFeed

X = np.random.default_rng(0).normal(size=(603, 4)).astype("float32")
Y = (X.sum(1) > 0).astype("float32")
DATA = {"x": X[:400], "y": Y[:400], "validation_data": (X[400:], Y[400:]), "batch_size": 2, "epochs": 2, "verbose": 0}


class PythonWhenScored(keras.layers.Layer):
    def call(self, x, training=False):
        return x if training else tf.ensure_shape(tf.numpy_function(np.negative, [x], x.dtype), x.shape)


def compiled(*layers):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.2), *layers, keras.layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    return model


@pytest.fixture
def modes(monkeypatch):
    """The latest mode of each split, by its rows."""

    def attach(feed, step, mode, *others):
        found[len(feed.split)] = mode
        original(feed, step, mode, *others)

    found, original = {}, ArrayFeed.attach
    monkeypatch.setattr(ArrayFeed, "attach", attach)
    return found


def assert_validated_as_by_keras(history):
    scores = history.model.evaluate(*DATA["validation_data"], verbose=0)
    assert [history.history[name][-1] for name in ("val_loss", "val_accuracy")] == pytest.approx(scores, rel=1e-5)


def test_long_epochs_and_validations_use_xla_and_resume_exactly(modes):
    whole = runner.fit(compiled(), **DATA)
    assert modes == {400: "xla", 203: "xla"}
    assert_validated_as_by_keras(whole)
    runner.fit(compiled(), **DATA, run_dir="run", pause_at_step=250)
    again = runner.fit(compiled(), **DATA, run_dir="run")
    np.testing.assert_equal((again.history, again.model.get_weights()), (whole.history, whole.model.get_weights()))


def test_without_shuffling_dropout_stays_on_the_graph_where_it_drops_what_fit_drops(modes):
    runner.fit(compiled(), **DATA, shuffle=False)
    assert modes == {400: "graph", 203: "graph"}


def test_a_validation_that_xla_cannot_compile_runs_as_a_graph(modes):
    history = runner.fit(compiled(PythonWhenScored()), **DATA)
    assert modes == {400: "xla", 203: "graph"}
    assert_validated_as_by_keras(history)
