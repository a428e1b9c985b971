"""The windows of each split, and that nothing reaches them from the future."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from tests.series import SHOPS, load, shops, whole

BOUNDS = {"validation_from": "2024-03-21", "test_from": "2024-04-10"}


def changed_from(day):
    """The shops, with other values in every column from this day on, and with a category that is new."""
    changes = {"sales": pl.col("sales") * -7, "visits": 1e6, "rain": None, "offer": pl.lit("half price")}
    return shops().with_columns(
        pl.when(pl.col("day") >= day).then(value).otherwise(name).alias(name) for name, value in changes.items()
    )


@pytest.mark.parametrize("settings", [BOUNDS, BOUNDS | {"lookback": "auto"}])
def test_later_rows_change_neither_what_is_fitted_nor_the_training_windows(settings):
    before, after = (load(frame, **SHOPS | settings) for frame in (shops(), changed_from(date(2024, 3, 21))))
    assert after.spec == before.spec
    np.testing.assert_equal(whole(after.splits["train"]), whole(before.splits["train"]))
    assert not np.array_equal(whole(after.splits["validation"])[1], whole(before.splits["validation"])[1])


def test_a_window_sees_no_value_from_its_start_on_but_those_of_known_columns():
    settings = SHOPS | BOUNDS | {"known": []}
    before, after = (
        whole(load(each, **settings).splits["test"])[0] for each in (shops(), changed_from(date(2024, 4, 15)))
    )
    is_same = (before == after).all(axis=(1, 2)).reshape(2, -1)
    assert is_same.tolist() == [[True] * 6 + [False] * 12] * 2  # the sixth window forecasts from the 15th

    offers = shops().with_columns(offer=changed_from(date(2024, 4, 15))["offer"])
    before, after = (whole(load(each, **SHOPS | BOUNDS).splits["test"])[0] for each in (shops(), offers))
    assert (before == after).all(axis=(1, 2))[:5].tolist() == [True] * 3 + [False] * 2


def test_the_test_split_is_every_window_of_its_period_in_each_series():
    data = load(shops(), **SHOPS | BOUNDS, test_until="2024-04-19")
    values = shops().filter(pl.col("day").is_between(date(2024, 4, 10), date(2024, 4, 19))).select("sales", "visits")
    expected = [each[start : start + 3] for each in values.to_numpy().reshape(2, 10, 2) for start in range(8)]
    target = data.spec.targets[""]
    np.testing.assert_allclose(target.in_units(whole(data.splits["test"])[1]), expected, rtol=1e-6)
    training = shops().filter(pl.col("day") < date(2024, 3, 21))["sales"]
    assert (target.mean[0], target.std[0]) == pytest.approx((training.mean(), training.std(ddof=0)))


def test_no_window_reaches_into_another_series():
    data = load(shops(), **SHOPS)
    x = whole(data.splits["train"])[0]
    sales = np.where(x[..., 2], x[..., 0], np.nan)
    assert (np.sign(np.nanmin(sales, axis=1)) == np.sign(np.nanmax(sales, axis=1))).all()


@pytest.mark.parametrize("season", [1, 11])
def test_a_season_is_found_in_the_values_where_the_times_suggest_none(season):
    steps = np.arange(400)
    values = 3 * np.sin(2 * np.pi * steps / season) + np.random.default_rng(0).normal(size=400)
    assert load({"t": steps, "y": values}).spec.info["season"] == season


def test_memory_grows_with_the_rows_and_not_with_the_lookback():
    import tracemalloc

    frame = pl.DataFrame({"t": range(20_000), "y": np.random.default_rng(0).normal(size=20_000)})
    tracemalloc.start()
    split = load(frame, lookback=2000, season=1).splits["train"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(split) * split.row_bytes / 10


def test_logarithms_are_learned_where_the_config_asks():
    values = 100 * 1.04 ** np.arange(60)
    data = load({"t": range(60), "y": values}, target_transform="log")
    steps = np.diff(data.splits["test"].take(slice(None))["y"][""][..., 0])
    np.testing.assert_allclose(steps, np.log(1.04) / data.spec.targets[""].std[0], rtol=1e-4)


def test_a_small_series_keeps_its_digits_beside_a_huge_one():
    values = np.r_[20 + np.arange(50) / 10, 2e9 + 1e7 * np.arange(50)]
    data = load({"t": [*range(50)] * 2, "id": np.repeat(["a", "b"], 50), "y": values}, id="id")
    first = whole(data.splits["train"])[1][0, :, 0]
    np.testing.assert_allclose(data.spec.targets[""].in_units(first.astype(float)), [20.2, 20.3], rtol=1e-6)
