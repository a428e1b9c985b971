"""`training.calibrate` and `training.threshold` in whole runs, where every command must give the same answers."""

import contextlib
import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit
from sklearn import metrics

import runner
from tests.helpers import assert_resumes_exactly, blobs, cli, copy_of, resume, train, train_on

METRICS = ["accuracy", "f1", "false_positives", "auc", {"name": "recall", "threshold": 0.5, "label": "own"}]


def rare_positives(rows, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 3)).astype("float32")
    return x, (generator.uniform(size=rows) < expit(2 * x[:, 0] - 3)).astype(int)


X, Y = rare_positives(2000, 2)


def config_in(folder):
    arrays = {"train": rare_positives(1000, 0), "val": rare_positives(3000, 1), "test": (X, Y)}
    np.savez(
        folder / "data.npz",
        **{f"{part}_{name}": each[i] for name, each in arrays.items() for i, part in enumerate("xy")},
    )
    training = {
        "epochs": 6,
        "batch_size": 64,
        "monitor": "val_auc",
        "mode": "min",
        "class_weights": "balanced",
        "calibrate": True,
        "threshold": "F1",
        "metrics": METRICS,
    }
    return {
        "data": {"name": "arrays", "path": folder / "data.npz"},
        "model": {"name": "mlp", "units": [8]},
        "optimizer": {"name": "adam", "learning_rate": 0.1, "use_ema": True, "ema_momentum": 0.5},
        "training": training,
    }


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run that a resumed one equals. Its monitor is upside down, so that the best checkpoint isn't the last."""
    folder = tmp_path_factory.mktemp("classifier")
    with contextlib.chdir(folder):
        config = config_in(folder)
        run = assert_resumes_exactly(lambda **options: train(config, **options), pause_at=70)
    assert run.best["step"] < run.stats["step"]
    return run


def predicted(run, *options, x=X):
    np.save("new.npy", x)
    result = cli("predict", run.path, "new.npy", "-o", "p.npz", *options)
    assert result.exit_code == 0, result.output
    with np.load("p.npz") as arrays:
        return arrays["prediction"], arrays["probabilities"][:, 1]


@contextlib.contextmanager
def without_data(run):
    file = run.path.parent / "data.npz"
    moved = file.rename(Path("moved.npz").absolute())
    try:
        yield
    finally:
        moved.rename(file)


def test_calibration_undoes_the_class_weights(finished):
    raw = expit(finished.load_model()(X).numpy()[:, 0])
    assert raw.mean() > 1.7 * Y.mean()
    assert predicted(finished)[1].mean() == pytest.approx(Y.mean(), abs=0.02)
    assert finished.stats["test"]["loss"] < 0.8 * metrics.log_loss(Y, raw)


def test_the_test_score_predict_and_the_exports_agree_without_the_data(finished):
    with without_data(finished):
        labels, shares = predicted(finished)
        assert cli("export", finished.path, "m.keras").exit_code == cli("export", finished.path, "m").exit_code == 0
    threshold = finished.stats["threshold"]
    assert (labels != (shares > 0.5)).any()
    assert (labels == (shares > threshold)).all()
    assert finished.stats["test"] == pytest.approx(
        {
            "loss": metrics.log_loss(Y, shares),
            "accuracy": (labels == Y).mean(),
            "f1": metrics.f1_score(Y, labels),
            "false_positives": (labels > Y).sum(),
            "auc": metrics.roc_auc_score(Y, shares),
            "own": metrics.recall_score(Y, shares > 0.5),
        },
        rel=1e-5,
    )
    served = tf.saved_model.load("m")
    for outputs in (keras.saving.load_model("m.keras")(X), served.serve(X)):
        assert (outputs["prediction"].numpy() == labels).all()
        np.testing.assert_allclose(outputs["probabilities"][:, 1], shares, atol=1e-6)


def test_no_threshold_has_a_better_f1_on_the_validation_rows(finished):
    x, y = rare_positives(3000, 1)
    labels, shares = predicted(finished, x=x)
    precision, recall, _ = metrics.precision_recall_curve(y, shares)
    assert metrics.f1_score(y, labels) == pytest.approx((2 * precision * recall / (precision + recall + 1e-12)).max())


def test_evaluate_gives_the_test_score_and_counts_at_the_threshold(finished):
    assert json.loads(cli("evaluate", finished.path, "--json").stdout) == finished.stats["test"]
    assert f" {finished.stats['test']['false_positives']:.0f}" in cli("evaluate", finished.path).stdout.splitlines()[-2]


def test_stats_says_what_was_fitted(finished):
    stats, shown = finished.stats, cli("stats", finished.path).stdout
    assert f"temperature {stats['calibration']['temperature']:.2f}, bias -" in shown
    assert "for the best f1 on 3,000 held-out rows" in shown


def test_another_checkpoint_is_fitted_from_the_data_or_refused(finished):
    assert cli("export", finished.path, "m", "--checkpoint", "last").exit_code == 0
    labels, shares = predicted(finished, "--checkpoint", "last")
    assert shares.mean() == pytest.approx(Y.mean(), abs=0.02)
    assert (labels > (shares > 0.5)).any()
    served = tf.saved_model.load("m")
    assert (served.serve(X)["prediction"].numpy() == labels).all()
    with without_data(finished):
        refused = cli("predict", finished.path, "new.npy", "--checkpoint", "last")
        moved = cli("evaluate", finished.path, "data.path=moved.npz", "--checkpoint", "last", "--json")
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "need the run's validation rows" in refused.stderr
    assert json.loads(moved.stdout)["f1"] == pytest.approx(metrics.f1_score(Y, labels))


def test_an_unfinished_run_answers_as_the_finished_one_and_a_resume_refits(finished):
    copy = copy_of(finished)
    resume(copy, "training.epochs=7", pause_at_step=finished.stats["step"] + 1)
    assert copy.stats["calibration"] is copy.stats["threshold"] is None
    for ours, theirs in zip(predicted(copy), predicted(finished), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    resume(copy, "training.threshold=0.8", "training.calibrate=false")
    labels, shares = predicted(copy)
    assert (copy.stats["calibration"]["temperature"], copy.stats["threshold"]) == (1.0, 0.8)
    assert (labels == (shares > 0.8)).all()
    assert copy.stats["test"]["f1"] == pytest.approx(metrics.f1_score(Y, labels))


def test_each_target_is_calibrated_in_the_form_that_the_model_gives():
    x, classes = blobs(402)  # the last batch of each split is short
    y = {"kind": classes, "first": (classes == 0).astype(int), "tags": (x[:, :2] > 0).astype(int), "size": x[:, 0]}

    def model(spec):
        inputs = keras.Input((5,))
        outputs = {
            name: keras.layers.Dense(each.outputs, each.activation)(inputs) for name, each in spec.targets.items()
        }
        return keras.Model(inputs, outputs)

    settings = "model.output=probabilities", "training.calibrate=true", "training.threshold=0.3"
    run = train_on(runner.Data((x, y), (x, y), (x, y)), model, *settings, "training.dtype_policy=float64")
    stats = run.stats
    assert (set(stats["calibration"]), stats["threshold"]) == ({"kind", "first", "tags"}, {"first": 0.3})
    assert all(
        stats["test"][f"{name}_loss"] < stats["history"][-1][f"val_{name}_loss"] for name in stats["calibration"]
    )
    assert "first: 0.3" in cli("stats", run.path).stdout
    assert cli("export", run.path, "m.keras").exit_code == 0
    outputs = keras.saving.load_model("m.keras")(x)
    assert set(outputs) == {"kind", "first_prediction", "first_probabilities", "tags", "size"}
    assert metrics.log_loss(classes, outputs["kind"]) == pytest.approx(stats["test"]["kind_loss"], rel=1e-9)
    assert np.mean(outputs["first_prediction"].numpy() == y["first"]) == pytest.approx(stats["test"]["first_accuracy"])


def compiled(spec):
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(spec.outputs)])
    model.compile("adam", "mse")
    return model


@pytest.mark.parametrize(
    ("classes", "model", "settings", "message"),
    [
        (0, "mlp", ["training.calibrate=true"], "is for a classifier's probabilities, but the task is regression"),
        (3, "mlp", ["training.calibrate=true", "data.validation_fraction=0"], "no validation split to fit it on"),
        (2, "mlp", ["training.threshold=f1", "data.validation_fraction=0"], "or give the threshold as a number"),
        (3, "mlp", ["training.threshold=0.3"], "between two classes, but the task is classification, 3 classes"),
        (2, "mlp", ["training.threshold=30"], "less than 1"),
        (2, "mlp", ["training.threshold=recall"], "balanced_accuracy"),
        (2, compiled, ["training.calibrate=true"], "the model is compiled"),
    ],
)
def test_what_cannot_apply_is_refused(classes, model, settings, message):
    x, y = blobs(classes=classes or 2)
    with pytest.raises(runner.ConfigError, match=message):
        train_on(runner.Data((x, y if classes else x[:, 0])), model, *settings)
