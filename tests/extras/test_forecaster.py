"""One run on series of every size: right totals, intervals and quantiles, and the report.

It needs no extra, but the whole blend takes too long to build for `make test`.
"""

import io
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tensorflow as tf

from runner.data.sources.series.layout import Period
from runner.inference.blend import load_predictor
from runner.models.building import teacher_of
from runner.rundir.folder import RunFolder
from tests.helpers import assert_same_run, cli, resume, train

DAYS, HORIZON = pl.date_range(date(2024, 1, 1), date(2024, 5, 31), eager=True), 14
RATE = 0.3


def everything():
    """Random walks with a weekly season at levels from 20 to two thousand million, and slow sellers."""
    generator, week = np.random.default_rng(0), 1 + 0.2 * np.sin(2 * np.pi * np.arange(len(DAYS)) / 7)
    walks = np.exp(generator.normal(0, 0.01, (150, len(DAYS))).cumsum(axis=1)) * np.geomspace(20, 2e9, 150)[:, None]
    values = {f"walk {at}": each * week for at, each in enumerate(walks)}
    values |= {f"slow {at}": generator.poisson(RATE, len(DAYS)) * 1.0 for at in range(40)}
    return pl.concat(pl.DataFrame({"id": name, "t": DAYS, "y": each}) for name, each in values.items())


def start(folder, **options):
    data = {"name": "series", "path": str(folder / "history.csv"), "time": "t", "target": "y", "id": "id"}
    config = {"data": data | {"horizon": HORIZON, "lookback": 70}, "model": {"name": "forecaster", "width": 8}}
    return train(config, "training.steps=60", **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levels")
    everything().filter(pl.col("t") < DAYS[-HORIZON]).write_csv(folder / "history.csv")
    return start(folder, run_dir=folder / "run")


@pytest.fixture(scope="module")
def forecast(run):
    """With what happened, and with two series that the run has never seen, of one and of three rows."""
    new = pl.DataFrame({"id": ["one", *["three"] * 3], "t": DAYS[[-15, -17, -16, -15]], "y": [7.0, 50, 52, 51]})
    path = run.path.with_name("new.csv")
    pl.concat([everything().filter(pl.col("t") < DAYS[-HORIZON]), new]).write_csv(path)
    result = cli("predict", run.path, path, "--interval", 0.9, "--quantiles", "0.9,0.1,0.5")
    return pl.read_csv(io.StringIO(result.stdout), try_parse_dates=True).join(everything(), ["id", "t"], "left")


def of(forecast, kind):
    return forecast.filter(pl.col("id").str.starts_with(kind))


def test_each_series_is_forecast_and_bounded_by_its_own_level(forecast):
    walks, width = of(forecast, "walk"), (pl.col("upper") - pl.col("lower")) / pl.col("prediction")
    assert walks.select((pl.col("prediction") / pl.col("y")).log().abs().max()).item() < 0.15
    assert walks.select(pl.col("y").is_between("lower", "upper").mean()).item() == pytest.approx(0.9, abs=0.05)
    assert walks.group_by("id").agg(width.mean())["upper"].is_between(0.04, 0.2).all()
    first, *_, last = walks.group_by("t").agg(width.mean()).sort("t")["upper"]
    assert last > 2.5 * first


def test_slow_sellers_add_up_and_stay_at_or_above_0(forecast):
    slow = of(forecast, "slow")
    assert slow["prediction"].mean() == pytest.approx(RATE, rel=0.08)
    assert slow.select(pl.min_horizontal("prediction", "lower", "quantile_0.1").min()).item() == 0


def test_a_new_series_of_few_rows_gets_a_forecast_with_room_for_doubt(forecast):
    for name, level in (("one", 7), ("three", 51)):
        rows = forecast.filter(id=name)
        np.testing.assert_allclose(rows["prediction"], [level] * HORIZON, rtol=0.05)
        assert (rows["upper"] - rows["lower"]).min() > 0.03 * level


def test_quantiles_never_cross_and_have_their_share_below_them(forecast):
    names, walks = ["quantile_0.1", "quantile_0.5", "quantile_0.9"], of(forecast, "walk")
    assert forecast.columns == ["id", "t", "prediction", "lower", "upper", *names, "y"]
    assert (np.diff(forecast[["lower", *names, "upper"]].to_numpy()) >= 0).all()
    assert [(walks["y"] < walks[name]).mean() for name in names] == pytest.approx([0.1, 0.5, 0.9], abs=0.07)


def test_a_resume_is_exact(run):
    assert_same_run(resume(start(run.path.parent, pause_at_step=13)), run)


def test_the_weights_that_are_scored_learn_nothing_from_held_out_rows_and_those_that_forecast_do(run):
    predictor = load_predictor(RunFolder(run.path), "last")
    model, batch = predictor.model, predictor.data.splits["train"].take(slice(131))  # one series' windows
    x, y, weights = (tf.constant(batch[part][""]) for part in "xyw")
    periods = x[:, -HORIZON:, -1:].numpy()

    def learners(period):
        with tf.GradientTape() as tape:
            lesson = teacher_of(model)(x, y, weights * (periods == period))
            loss = tf.reduce_sum(lesson.weights * tf.square(lesson.predicted - lesson.labels))
        pairs = zip(model.trainable_weights, tape.gradient(loss, model.trainable_weights), strict=True)
        return {each.path.partition("/")[0] for each, gradient in pairs if np.any(gradient)}

    layers = {each.path.partition("/")[0] for each in model.trainable_weights}
    refitted = {name for name in layers if name.startswith("refit_")}
    assert {"network_1_steps", "refit_network_1_steps"} < layers
    assert [learners(each) for each in range(3)] == [layers - {"blend"}, refitted | {"blend"}, refitted]

    windows = np.repeat(x[-1:], len(Period), axis=0)
    windows[..., -1] = np.array(list(Period))[:, None]
    before = model(windows)
    for each in model.trainable_weights:
        each.assign(each * (not each.path.startswith("refit_")))
    assert np.any(model(windows) != before, axis=(1, 2)).tolist() == [False, False, False, True]


def test_the_report_shows_the_largest_and_the_worst_series_beside_seasonal_naive(run):
    said = cli("evaluate", run.path, "--html", "report.html").stdout
    model, naive = map(float, next(line for line in said.splitlines() if line.startswith("mase")).split()[1:])
    assert model < naive
    page = Path("report.html").read_text(encoding="utf-8")
    assert "y, id walk 149" in page.partition("Forecasts of the worst series")[0]
    assert all(each in page for each in ("90% interval", "Bias, in % of the total", "The model is better, below"))
