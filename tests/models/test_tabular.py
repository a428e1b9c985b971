from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest
import yaml
from scipy import optimize, special

import runner
from runner.data.quantiles import BINS, Distribution, distributions
from runner.data.spec import DataSpec
from runner.rundir.folder import RunFolder
from tests.helpers import assert_resumes_exactly, blobs, cli, train, train_on


def spec_of(run):
    return DataSpec.from_json(RunFolder(run.path).read_record().data_spec)


def test_a_value_that_fills_a_column_leaves_the_bins_to_the_others():
    edges = Distribution.of(np.r_[np.zeros(9000), np.arange(1.0, 1001), np.nan]).edges
    assert (edges[0], edges[-1]) == (0, 1000)
    assert len(edges) >= BINS
    assert Distribution.of(np.array([3.0, 1, 2, 1])).edges == [1, 2, 3]


def test_it_learns_from_unscaled_arrays_resumes_exactly_and_exports_without_this_package():
    x, y = blobs()
    x = np.c_[x * 1000 + 5000, 7 * (y == 0)].astype("float32")
    data = runner.Data(train=(x[:90], y[:90]), validation=(x[90:] + np.float32(1), y[90:]))
    run = assert_resumes_exactly(
        lambda **options: train_on(
            data, "tabular", "model.units=16", "training.epochs=20", "optimizer.learning_rate=0.02", **options
        )
    )
    assert run.history[-1]["val_accuracy"] > 0.7
    *numbers, flag = distributions(spec_of(run))[""]
    assert flag.edges == [0, 7]
    assert [each.edges[-1] for each in numbers] == x[:90, :-1].max(0).tolist(), "of the training rows alone"
    assert cli("export", run.path, "model.keras").exit_code == 0
    exported = keras.saving.load_model("model.keras")
    assert all(type(each).__module__.startswith("keras.") for each in exported.operations)
    np.testing.assert_array_equal(exported(x), run.load_model()(x))


def test_it_refuses_images():
    with pytest.raises(runner.ConfigError, match=r"tabular takes a table.*\(4, 4\)"):
        train_on(runner.Data(train=(np.ones((20, 4, 4)), np.arange(20) % 2)), "tabular")


def test_sparsity_shuts_out_noise_and_is_no_part_of_the_scores():
    x = np.random.default_rng(0).normal(size=(600, 6)).astype("float32")
    data = runner.Data(train=(x[:500], x[:500, 0] > 0), validation=(x[500:], x[500:, 0] > 0))
    run = train_on(data, "tabular", "model.sparsity=0.02", "training.epochs=10", "optimizer.learning_rate=0.005")
    model = run.load_model("last")
    useful, *noise = np.abs(model.get_layer("number_gates").kernel[0])
    assert max(noise) < useful / 5
    log_loss = keras.losses.BinaryCrossentropy(from_logits=True)(x[500:, :1] > 0, model(x[500:]))
    assert run.history[-1]["val_loss"] == pytest.approx(float(log_loss), rel=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_calibrated_loss_is_the_log_loss_at_the_best_temperature(classes):
    x, y = blobs(300, classes, features=2)
    data = runner.Data(train=(x[:30], y[:30]), validation=(x[30:], y[30:]))
    run = train_on(data, "mlp", "training={epochs: 20, metrics: [calibrated_loss]}", "optimizer.learning_rate=0.01")
    logits = run.load_model("last")(x[30:]).numpy().astype(float)
    logits = logits if classes > 2 else np.c_[0 * logits, logits]
    least = optimize.minimize_scalar(
        lambda scale: -special.log_softmax(scale * logits, 1)[range(270), y[30:]].mean()
    ).fun
    assert run.history[-1]["val_calibrated_loss"] == pytest.approx(least, rel=0.01)
    assert least < 0.9 * run.history[-1]["val_loss"]


@pytest.mark.parametrize(("target", "monitor"), [("kind", "val_calibrated_loss"), ("size", "val_loss")])
def test_init_writes_folds_and_calibration_and_its_config_trains(target, monitor):
    x, y = blobs(200)
    pl.DataFrame({"a": x[:, 0], "size": x[:, 1], "kind": np.array(list("pqr"))[y]}).write_csv("t.csv")
    assert cli("init", "t.csv", "--target", target).exit_code == 0
    config = yaml.safe_load(Path("config.yaml").read_text())
    assert (config["model"]["name"], config["training"]["monitor"]) == ("tabular", monitor)
    assert config["training"].get("calibrate", False) == (target == "kind")
    assert config["cross_validation"]["folds"] > 1
    assert train("config.yaml", "cross_validation=false", "training.epochs=1").status == "completed"
