"""`data.target_transform` and `predict --interval` in whole runs."""

import contextlib
import json
from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import runner
from tests.helpers import assert_resumes_exactly, cli, prepare, train


def prices(rows, seed):
    """A price that is known to a few percent for some goods, and only roughly for others."""
    generator = np.random.default_rng(seed)
    size, kind = generator.normal(size=rows), generator.choice(["steady", "wild"], rows)
    noise = np.where(kind == "wild", 0.5, 0.05) * generator.normal(size=rows)
    return pl.DataFrame({"size": size, "kind": kind, "price": np.exp(5 + size + noise)})


NEW = prices(3000, 1)


def config(folder, **data):
    prices(3000, 0).write_csv(folder / "prices.csv")
    return {
        "data": {"name": "table", "path": folder / "prices.csv", "target": "price", "target_transform": "LOG"} | data,
        "model": {"name": "mlp", "units": []},
        "optimizer": {"learning_rate": 0.05, "schedule": "cosine"},
        "training": {"epochs": 8, "batch_size": 128},
    }


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regression")
    with contextlib.chdir(folder):
        settings = config(folder, validation_fraction=0.4)
        run = assert_resumes_exactly(lambda **options: train(settings, **options), pause_at=30)
    (folder / "prices.csv").unlink()
    return run


def predicted(run, *options):
    NEW.write_csv("new.csv")
    result = cli("predict", run.path, "new.csv", "--output", "found.parquet", *options)
    assert result.exit_code == 0, result.output
    return pl.read_parquet("found.parquet")


def assert_good_intervals(found):
    assert found.columns == ["prediction", "lower", "upper"]
    assert 0.87 <= NEW["price"].is_between(found["lower"], found["upper"]).mean() <= 0.93
    ratios, is_wild = found["upper"] / found["lower"], NEW["kind"] == "wild"
    assert found["lower"].min() > 0 and ratios.filter(is_wild).min() > ratios.filter(~is_wild).max()


def test_the_logarithm_is_learned_and_all_results_are_in_the_targets_units(logged):
    found = predicted(logged)["prediction"].to_numpy()
    np.testing.assert_allclose(found, np.exp(5 + NEW["size"].to_numpy()), rtol=0.1)
    scores = json.loads(cli("evaluate", logged.path, "new.csv", "--json").stdout)
    assert scores["mae"] == pytest.approx(np.abs(found - NEW["price"].to_numpy()).mean(), rel=1e-4)
    assert logged.history[-1]["val_mae"] == pytest.approx(scores["mae"], rel=0.3)
    assert cli("export", logged.path, "m.keras").exit_code == 0
    raw = {"size": tf.constant(NEW["size"].to_numpy()), "kind": tf.constant(NEW["kind"].to_list())}
    np.testing.assert_allclose(keras.saving.load_model("m.keras")(raw)[:, 0], found, rtol=1e-5)


def test_intervals_cover_new_rows_without_the_runs_data(logged):
    found = predicted(logged, "--interval", 0.9)
    assert_good_intervals(found)
    assert cli("predict", logged.path, "new.csv", "--interval", 0.9, "-o", "found.npz").exit_code == 0
    with np.load("found.npz") as arrays:
        np.testing.assert_equal(dict(arrays), {each.name: each.to_numpy() for each in found})


def test_quantiles_are_columns_in_rising_order_in_python_too(logged):
    found = predicted(logged, "--quantiles", "0.9,0.025", "--quantiles", "0.5")
    assert found.columns == ["prediction", "quantile_0.025", "quantile_0.5", "quantile_0.9"]
    assert [(NEW["price"] < each).mean() for each in found[:, 1:]] == pytest.approx([0.025, 0.5, 0.9], abs=0.04)
    assert (np.diff(found[:, 1:].to_numpy()) > 0).all()
    assert logged.predict(NEW, quantiles=[0.025, 0.5, 0.9]).equals(found)


@pytest.mark.parametrize(
    ("levels", "message"),
    [("10,90", "and not 10"), ("0.1;0.9", "between commas"), ("0.5,0.9999", "The quantile 0.9999 needs 9,999")],
)
def test_a_quantile_that_cannot_be_given_is_refused(logged, levels, message):
    NEW.write_csv("new.csv")
    assert message in " ".join(cli("predict", logged.path, "new.csv", "--quantiles", levels).stderr.split())


def test_no_input_can_be_read_from_the_held_out_file(logged):
    arrays = load_file(logged.path / "held_out.safetensors").values()
    by_row = [each.reshape(1200, -1) for each in arrays if len(each) == logged.stats["held_out_rows"] == 1200]
    # A prediction, a target, a weight, a position and an expected error
    assert sorted(each.shape[1] for each in by_row) == [0, 1, 1, 1, 1, 1]


def test_the_intervals_of_folds_rest_on_every_row():
    run = train(config(Path.cwd(), test_fraction=0) | {"cross_validation": 2})
    assert run.stats["held_out_rows"] == 3000
    assert_good_intervals(predicted(run, "--interval", 0.9))


@pytest.mark.parametrize(("interval", "message"), [(90, "such as 0.9"), (0.999, "needs 1,999 held-out rows")])
def test_an_interval_that_cannot_be_given_is_refused(logged, interval, message):
    NEW.write_csv("new.csv")
    result = cli("predict", logged.path, "new.csv", "--interval", interval)
    assert (result.exit_code, result.stdout) == (2, "") and message in " ".join(result.output.split())


def test_the_logarithm_is_refused_where_there_is_none():
    prices(50, 0).with_columns(pl.col("price").clip(upper_bound=100) - 100).write_csv("t.csv")
    with pytest.raises(runner.DataError, match=r"50 of 50 values at or below 0.*target_transform"):
        prepare(name="table", path="t.csv", target="price", task="regression", target_transform="log")
    with pytest.raises(runner.ConfigError, match="is for a regression"):
        prepare(name="table", path="t.csv", target="kind", target_transform="log")


def test_init_suggests_the_logarithm_only_for_a_skewed_positive_target():
    prices(500, 0).write_csv("skewed.csv")
    prices(500, 0).with_columns(pl.col("price").log()).write_csv("even.csv")
    for name in ("skewed", "even"):
        shown = cli("init", f"{name}.csv", "--target", "price", "--output", f"{name}.yaml").output
        assert ("target_transform" in shown) == ("# target_transform: log" in Path(f"{name}.yaml").read_text())
        assert ("target_transform" in shown) == (name == "skewed")
