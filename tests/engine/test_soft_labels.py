"""Soft labels, MixUp and CutMix."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

import runner
from runner.data.spec import DataSpec, Target
from runner.engine.objective.augmentation import augmented
from tests.helpers import assert_resumes_exactly, blobs, cli, train_on

X, Y = blobs(64)
SOFT = np.random.default_rng(0).dirichlet([0.3] * 3, 64)
FROZEN = ("optimizer={name: sgd, learning_rate: 1e-30}", "training.epochs=1")


def stream(y):
    return lambda seed: tf.data.Dataset.from_tensor_slices((X, y))


@pytest.mark.parametrize("as_split", [lambda y: (X, y), stream], ids=["arrays", "stream"])
@pytest.mark.parametrize("y", [SOFT, SOFT[:, 0]], ids=["three classes", "two"])
@pytest.mark.slow
def test_the_loss_uses_the_probabilities_and_accuracy_the_likeliest_class(as_split, y):
    data = runner.Data(train=as_split(y), validation=as_split(y), task="classification")
    run = train_on(data, "mlp", *FROZEN, "training.class_weights=balanced", "training.metrics=[accuracy, f1, auc]")
    logits = run.load_model()(X).numpy()
    if y.ndim == 1:
        y, logits = np.stack([1 - y, y], 1), np.hstack([0 * logits, logits])
    losses = -(y * log_softmax(logits, axis=1)).sum(axis=1)
    row = run.history[0]
    assert row["val_loss"] == pytest.approx(losses.mean(), rel=1e-5)
    assert row["loss"] == pytest.approx(np.average(losses, weights=y @ (1 / y.sum(axis=0))), rel=1e-5)
    assert row["val_accuracy"] == pytest.approx(np.mean(logits.argmax(1) == y.argmax(1)))
    assert cli("evaluate", run.path).exit_code == 0


def test_soft_labels_are_inferred_beside_plain_held_out_ones_and_resume_exactly():
    data = runner.Data(train=(X, SOFT), validation=(X, Y))
    run = assert_resumes_exactly(lambda **options: train_on(data, **options), pause_at=3)
    assert run.stats["config"]["data"]["task"] == "classification"


def test_fractions_that_are_no_probabilities_are_refused():
    with pytest.raises(runner.RunnerError, match="with a sum of 1"):
        train_on(runner.Data(train=(X, 2 * SOFT), task="classification"))


@pytest.mark.parametrize(("layer", "tolerance"), [(keras.layers.MixUp, 1e-6), (keras.layers.CutMix, 0.04)])
def test_labels_and_weights_are_mixed_as_the_pictures_are(layer, tolerance):
    labels = np.arange(16) % 3
    pictures = np.broadcast_to(np.eye(3, dtype="float32")[labels][:, None, None], (16, 64, 64, 3))  # a colour per class
    batch = {"x": {"": tf.constant(pictures)}, "y": {"": tf.constant(labels)}, "w": {"": tf.constant(labels + 1.0)}}
    spec = DataSpec({}, {"": Target("classification", (), 3, (0, 1, 2))})
    mixed = augmented(batch, [layer(1.0, seed=1)], spec)
    y = mixed["y"][""].numpy()
    assert y.max(axis=1).min() < 0.8
    assert y == pytest.approx(mixed["x"][""].numpy().mean(axis=(1, 2), dtype=float), abs=tolerance)
    assert mixed["w"][""].numpy() == pytest.approx(y @ [1, 2, 3], rel=1e-5)


@pytest.mark.parametrize(
    ("layer", "x", "y"), [("MixUp", X, Y % 2), ("CutMix", np.tile(X[:, None, :, None], (5, 1, 1)), Y)]
)
def test_mixing_resumes_exactly(layer, x, y):
    data = runner.Data(train=(x, y), validation=(x, y), augment=[layer])
    assert_resumes_exactly(lambda **options: train_on(data, "mlp", "training.class_weights=balanced", **options), 3)


def test_mixing_is_refused_where_it_cannot_mix_the_labels():
    data = runner.Data(train=(X, np.stack([Y, Y], 1)), task="classification", augment=["MixUp"])
    with pytest.raises(runner.ConfigError, match="mixes the targets too"):
        train_on(data)
