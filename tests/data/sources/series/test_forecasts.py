"""A series from `init` to an export."""

import io
import json
from datetime import date

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf

from runner.data.preprocessor import ReadRequest
from runner.inference.blend import load_predictor
from runner.rundir.folder import RunFolder
from tests.helpers import assert_same_run, cli, resume, train
from tests.series import WEEK, shops

TARGETS = ["sales", "visits"]
PREDICTIONS = [f"prediction_{name}" for name in TARGETS]
LAST_DAY = date(2024, 4, 29)
SHORT = "training.epochs=4", "optimizer.learning_rate=0.02", "model.blend=[]"  # tests/extras has the blend


def with_gaps(frame):
    is_gap = pl.col("day") == date(2024, 4, 22)
    return frame.with_columns(visits=pl.when(~is_gap).then("visits")).filter(pl.col("day") != date(2024, 2, 2))


def with_future(frame):
    return frame.with_columns(pl.when(pl.col("day") <= LAST_DAY).then(pl.col(*TARGETS, "rain")))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds 123 days' rows, a config from `init` for the first 120, and those with the last three's offers."""
    folder = tmp_path_factory.mktemp("shops")
    with_gaps(shops(123)).filter(pl.col("day") <= LAST_DAY).write_csv(folder / "shops.csv")
    with_future(with_gaps(shops(123))).write_csv(folder / "history.csv")
    options = "--time day --horizon 3 --target sales --target visits data.id=shop data.known=offer data.lookback=14"
    result = cli("init", folder / "shops.csv", *options.split(), "-o", folder / "config.yaml")
    assert "2 series, every day. Horizon 3, lookback 14, a season of 7." in result.stderr
    return folder


@pytest.fixture(scope="module")
def run(folder):
    return train(folder / "config.yaml", *SHORT, run_dir=folder / "run")


@pytest.fixture(scope="module")
def forecast(run, folder):
    return pl.read_csv(io.StringIO(cli("predict", run.path, folder / "history.csv").stdout), try_parse_dates=True)


def test_predict_gives_each_series_next_rows_and_uses_the_known_future(forecast):
    expected = shops(123).filter(pl.col("day") > LAST_DAY)
    assert forecast.columns == ["shop", "day", *PREDICTIONS]
    assert forecast.select("shop", "day").equals(expected.select("shop", "day"))
    assert set(expected["offer"]) == {"yes", "no"}
    np.testing.assert_allclose(forecast["prediction_sales"], expected["sales"], atol=WEEK.max() / 2)
    np.testing.assert_allclose(forecast["prediction_visits"], expected["visits"], atol=0.5)


def test_predict_asks_for_a_known_columns_future(run, folder):
    message = " ".join(cli("predict", run.path, folder / "shops.csv").stderr.split())
    assert "has no row for 2024-04-30 in shop north. The run needs the future of 'offer'" in message


@pytest.mark.slow
def test_a_resume_is_exact(run, folder):
    assert_same_run(resume(train(folder / "config.yaml", *SHORT, pause_at_step=13)), run)


def test_only_times_after_the_training_period_are_scored_in_a_file_that_holds_it(run, folder):
    predictor = load_predictor(RunFolder(run.path), "last")
    new = predictor.preprocessor.read(ReadRequest(folder / "shops.csv", predictor.spec, True))
    assert new.origin.places[0] == "2024-03-25"
    assert "The run has trained on the times up to 2024-03-24, so only later ones are scored." in new.notes


def test_evaluate_scores_each_value_that_is_there_in_its_own_units(run, folder, forecast):
    truth = with_gaps(shops(123)).filter(pl.col("day") > date(2024, 4, 15))  # one window for each shop
    truth.with_columns(visits=pl.when(pl.col("day") != date(2024, 5, 1)).then("visits")).write_csv("truth.csv")
    errors = np.abs(
        forecast.select(PREDICTIONS).to_numpy() - truth.filter(pl.col("day") > LAST_DAY)[TARGETS].to_numpy()
    )
    errors[[1, 4], 1] = np.nan
    scores = json.loads(cli("evaluate", run.path, "truth.csv", "--json").stdout)
    assert scores["mae"] == pytest.approx(np.nanmean(errors), rel=1e-3)
    past = truth.filter(pl.col("day") <= LAST_DAY)[TARGETS].to_numpy().reshape(2, 14, 2)
    usual = np.nanmean(np.abs(past[:, 7:] - past[:, :7]), axis=1)
    assert scores["mase"] == pytest.approx(np.mean(np.nanmean(errors.reshape(2, 3, 2), axis=1) / usual), rel=1e-3)


@pytest.mark.slow
def test_both_exports_take_raw_windows_and_agree_with_predict(run, forecast):
    rows = with_gaps(shops(123)).filter(pl.col("day") > date(2024, 4, 15))
    raw = {name: rows[name].to_numpy().reshape(2, 17)[:, :14] for name in (*TARGETS, "rain")}
    raw["offer"] = rows["offer"].to_numpy().reshape(2, 17)
    raw, expected = {name: tf.constant(each) for name, each in raw.items()}, forecast[PREDICTIONS].to_numpy()
    for name in ("served", "model.keras"):
        result = cli("export", run.path, name)
        assert "offer: string [rows, 17]" in result.stdout, result.stderr
    loaded = tf.saved_model.load("served")
    served = loaded.serve(raw | {"day": tf.constant([str(LAST_DAY)] * 2)})["prediction"]
    seconds = tf.constant([(LAST_DAY - date(1970, 1, 1)).total_seconds()] * 2, tf.float64)
    for found in (served, keras.saving.load_model("model.keras")(raw | {"day": seconds})):
        np.testing.assert_allclose(np.reshape(found, (6, 2)), expected, rtol=1e-4)
