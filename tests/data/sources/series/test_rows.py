"""Files that have no row for each step of each series: orders, days without sales, and dates across the header."""

from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from runner.data.preprocessor import ReadRequest
from runner.errors import RunnerError
from tests.helpers import cli
from tests.series import load, whole

DAYS = pl.date_range(date(2023, 1, 2), date(2023, 7, 2), eager=True)


def sales():
    rates = {"fast": 4, "middling": 1, "slow": 0.15}
    counts = np.random.default_rng(0).poisson([*rates.values()], (len(DAYS), 3))
    return pl.concat(pl.DataFrame({"id": name, "t": DAYS, "y": counts[:, at]}) for at, name in enumerate(rates))


def orders():
    rows = sales().filter(pl.col("y") > 0).select(pl.col("id", "t").repeat_by("y").explode())
    minutes = np.random.default_rng(0).integers(8 * 60, 20 * 60, rows.height)
    return rows.with_columns(pl.col("t").cast(pl.Datetime) + pl.duration(minutes=pl.Series(minutes)), y=1)


def history(data, path="series.csv"):
    """Each step's values, as `predict` reads them, and the first columns of its forecast."""
    new = data.source.preprocessor.read(ReadRequest(Path(path), data.spec, False))
    return new.x.grid.timeline.targets[:, 0].tolist(), pl.DataFrame(dict(new.kept)).rows()


def assert_same_data(actual, expected):
    assert actual.spec.info == expected.spec.info
    for name in expected.splits:
        np.testing.assert_equal(whole(actual.splits[name]), whole(expected.splits[name]))


def test_days_without_sales_need_no_row_once_the_config_says_so():
    expected, sold = load(sales(), id="id"), sales().filter(pl.col("y") > 0)
    assert_same_data(load(sold, id="id", gaps="zero"), expected)
    for rows in (sold, sold.with_columns(pl.col("y") * 19.99), sold.filter(id="slow")):
        with pytest.raises(RunnerError, match=r"no row has a 0.*data\.gaps=zero"):
            load(rows, id="id")
    assert any("They count as unknown" in note for note in load(sold, id="id", gaps="missing").notes)


def test_a_sensors_missing_rows_are_gaps_without_a_question():
    frame = pl.DataFrame({"t": DAYS, "y": np.random.default_rng(0).normal(50, 5, len(DAYS))})
    assert any(note.startswith("Gaps") for note in load(frame.sample(fraction=0.75, seed=0)).notes)


def test_a_new_product_gets_no_zeros_before_its_start_and_an_old_one_has_them_to_the_end():
    rows = pl.concat(
        [pl.DataFrame({"id": name, "t": days, "y": 2}) for name, days in (("new", DAYS[-5:]), ("old", DAYS[:-3]))]
    )
    values, forecast = history(load(rows, id="id", gaps="zero", horizon=1))
    assert values == [2] * (5 + len(DAYS) - 3) + [0] * 3
    assert forecast == [("new", "2023-07-03"), ("old", "2023-07-03")]


def test_orders_add_up_to_the_daily_sales():
    expected = load(sales(), id="id")
    for rows in (orders(), orders().with_columns(pl.col("t").dt.date(), y=pl.int_range(pl.len()))):
        with pytest.raises(RunnerError, match=r"data\.aggregate"):
            load(rows, id="id")
    assert_same_data(load(orders(), id="id", aggregate="sum"), expected)
    assert_same_data(load(orders().with_columns(pl.col("t").dt.date()), id="id", aggregate="sum"), expected)
    assert_same_data(load(orders().with_columns(y=pl.lit("A-17")), id="id", aggregate="count"), expected)


@pytest.mark.parametrize(
    ("frequency", "every", "steps", "following"),
    [("week", "1w", slice(None), "2023-07-03"), ("month", "1mo", slice(None, -1), "2023-07-01")],
)
def test_rows_add_up_to_longer_steps_but_for_one_that_has_not_ended(frequency, every, steps, following):
    rows = sales().filter(id="fast")
    values, forecast = history(load(rows.drop("id"), aggregate="sum", frequency=frequency, horizon=1))
    assert values == rows.group_by_dynamic("t", every=every).agg(pl.sum("y"))["y"][steps].to_list()
    assert forecast == [(following,)]


@pytest.mark.parametrize(("how", "first"), [("mean", [1, 4]), ("last", [2, 5])])
def test_readings_combine_and_a_step_without_any_is_unknown(how, first):
    times = [datetime(2024, 1, 1) + timedelta(minutes=20 * at) for at in range(120)]
    rows = pl.DataFrame({"t": times, "y": range(120)}).filter(pl.col("y") // 3 != 7)
    values, _ = history(load(rows, aggregate=how, frequency="hour"))
    assert (values[:2], len(values)) == (first, 39)


def test_a_weekends_orders_count_with_the_working_day_before():
    rows = pl.DataFrame({"t": DAYS, "y": 1})
    assert history(load(rows, aggregate="sum", frequency="business_day"))[0][:6] == [1, 1, 1, 1, 3, 1]


def test_ids_that_differ_in_case_are_one_series_unless_the_config_says_otherwise():
    rows = sales().with_columns(
        id=pl.when(pl.col("t").dt.day() % 3 == 0).then(pl.col("id").str.to_uppercase()).otherwise("id")
    )
    expected = load(sales(), id="id")
    assert_same_data(load(rows, id="id"), expected)
    assert load(rows, id="id", case_sensitive="id").spec.info["series"] == 6


@pytest.mark.parametrize(
    ("names", "following"),
    [
        (DAYS[:40].dt.to_string("%-m/%-d/%y"), "2023-02-11"),
        ([str(year) for year in range(1984, 2024)], "2024"),
        (pl.date_range(date(2020, 1, 1), date(2023, 4, 1), "1mo", eager=True).dt.to_string("%b-%y"), "2023-05-01"),
    ],
)
def test_dates_across_the_header_make_a_series_of_each_row(names, following):
    cells = {name: [at + 1, None if at < 10 else 100 + at] for at, name in enumerate(names)}
    pl.DataFrame({"shop": ["north", "south"]} | cells | {"Total": [820, 3735]}).write_csv("wide.csv")
    data = load({}, path="wide.csv", time=None, target=None, horizon=1)
    values, forecast = history(data, "wide.csv")
    assert [each for each in values if each > 0] == [*range(1, 41), *range(110, 140)]
    assert forecast == [("north", following), ("south", following)]


def test_init_says_what_it_understood():
    sales().pivot("t", index="id").write_csv("wide.csv")
    said = " ".join(cli("init", "wide.csv", "--horizon", 7).stderr.split())
    assert "3 series, every day." in said
    assert "Each row is a series, named by id, with its dates across the header." in said
    orders().write_csv("orders.csv")
    assert "has no dates across its header" in cli("init", "orders.csv", "--horizon", 7, "-o", "other.yaml").stderr
