"""Class weights move the decision, and leave the probabilities true, in every command."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn import metrics

from tests.helpers import assert_resumes_exactly, cli, train, write

COMPILED = """
    import keras, runner

    @runner.register_model("compiled_line")
    def compiled_line(spec):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, "sigmoid")])
        model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
        return model
"""


def examples(rows, classes, seed):
    """The first class is common, and the others are rare."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 3)).astype("float32")
    logits = np.c_[np.zeros(rows), 1.5 * x[:, : classes - 1] - 3]
    return x, (generator.uniform(size=(rows, 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1)


def config(classes, weights="balanced"):
    (x, y), (x_test, y_test) = examples(3000, classes, 0), examples(3000, classes, 1)
    np.savez("data.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    return {
        "data": {"name": "arrays", "path": "data.npz"},
        "model": {"name": "mlp", "units": []},
        "optimizer": {"learning_rate": 0.1, "schedule": "cosine"},
        "training": {"epochs": 6, "batch_size": 128, "class_weights": weights, "monitor": "none"},
    }


def answers(run, classes):
    """Return the test rows and their labels, with the classes and the probabilities that `predict` gives."""
    x, y = examples(3000, classes, 1)
    np.save("new.npy", x)
    result = cli("predict", run.path, "new.npy", "-o", f"{run.path.name}.npz")
    assert result.exit_code == 0, result.output
    with np.load(f"{run.path.name}.npz") as arrays:
        return x, y, arrays["prediction"], arrays["probabilities"]


def assert_true_and_moved(run, classes):
    """Returns the `answers`."""
    x, y, chosen, shares = answers(run, classes)
    rates = np.bincount(y) / len(y)
    np.testing.assert_allclose(shares.mean(axis=0), rates, atol=0.025)
    assert metrics.balanced_accuracy_score(y, chosen) > metrics.balanced_accuracy_score(y, shares.argmax(1)) + 0.1
    report = json.loads(cli("evaluate", run.path, "--json", "--intervals").stdout)
    assert run.stats["test"]["accuracy"] == pytest.approx(np.mean(chosen == y), abs=1e-3)
    low, high = report["intervals"]["accuracy"]
    assert low < np.mean(chosen == y) < high
    return x, y, chosen, shares


@pytest.mark.parametrize(("classes", "weights"), [(2, "balanced"), (3, {"1": 8, "2": 12})])
def test_the_test_score_predict_and_the_exports_have_true_probabilities_and_a_moved_decision(classes, weights):
    settings = config(classes, weights)
    run = assert_resumes_exactly(lambda **options: train(settings, **options))
    x, y, chosen, shares = assert_true_and_moved(run, classes)
    assert run.stats["test"]["loss"] == pytest.approx(metrics.log_loss(y, shares), rel=1e-4)
    assert "by the class weights" in cli("stats", run.path).stdout
    assert cli("export", run.path, "m.keras").exit_code == cli("export", run.path, "m").exit_code == 0
    served = tf.saved_model.load("m")
    for outputs in (keras.saving.load_model("m.keras")(x), served.serve(x)):
        assert (outputs["prediction"].numpy() == chosen).all()
        np.testing.assert_allclose(outputs["probabilities"], shares, atol=1e-6)


@pytest.mark.parametrize("override", ["cross_validation=2", "data.validation_fraction=0", "training.calibrate=true"])
def test_it_holds_with_folds_without_validation_rows_and_with_calibration(override):
    assert_true_and_moved(train(config(3), override), 3)


def test_an_unfinished_run_has_true_probabilities():
    _, y, chosen, shares = answers(train(config(2), pause_at_step=70), 2)
    assert shares[:, 1].mean() == pytest.approx(y.mean(), abs=0.025) and chosen.mean() > 2 * y.mean()


@pytest.mark.parametrize("overrides", [[], ["cross_validation=2"]])
@pytest.mark.slow
def test_a_compiled_model_has_true_probabilities_and_the_decisions_that_it_scores(overrides):
    own = {"plugins": [str(write("line.py", COMPILED))], "model": "compiled_line", "optimizer": {}}
    assert_true_and_moved(train(config(2) | own, *overrides), 2)


def test_a_threshold_decides_in_place_of_the_weights():
    _, _, chosen, shares = answers(train(config(2), "training.threshold=0.4"), 2)
    assert (chosen == (shares[:, 1] > 0.4)).all()


def test_the_weighting_can_be_left_in():
    run = train(config(2), "training.undo_class_weights=false")
    x, _, _, shares = answers(run, 2)
    np.testing.assert_allclose(shares[:, 1:], keras.ops.sigmoid(run.load_model()(x)), atol=1e-6)
