"""Saying what looks wrong, and nothing of an ordinary table."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

from runner.cli.starters import run_name
from tests.helpers import cli, prepare
from tests.tables import load, save

ROWS = 300


def ordinary(seed=0):
    """Strong but honest inputs, a date of no importance, and both kinds of target."""
    generator = np.random.default_rng(seed)
    a, b, noise = generator.normal(size=(3, ROWS)).round(3)
    days = [date(2020, 1, 1) + timedelta(int(day)) for day in generator.integers(900, size=ROWS)]
    frame = pl.DataFrame({"a": a, "b": b, "kind": generator.choice(list("pqr"), ROWS), "day": days})
    value = 3 * a + b + noise / 2
    return frame.with_columns(value=value, y=np.where(value > 0, "keep", "drop"))


def warnings(frame, target="y", **settings):
    other = [name for name in ("y", "value") if name != target and name in frame.columns]
    return load(frame.drop(other), target, **settings).source.warnings


@pytest.mark.parametrize("seed", range(3))
def test_an_ordinary_table_gets_no_warning(seed):
    frame = ordinary(seed)
    assert warnings(frame) == warnings(frame, "value") == warnings(frame.sort("y")) == warnings(frame.head(40)) == []


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        ("y", pl.col("y").replace({"keep": "renewed", "drop": "cancelled"})),
        ("y", pl.col("value")),
        ("y", pl.when(pl.col("y") == "drop").then(pl.col("day"))),
        ("y", pl.when(pl.col("y") == "drop").then(pl.col("b"))),
        ("value", pl.col("value").exp()),
    ],
)
def test_a_column_that_gives_the_target_away_is_named(target, leak):
    [warning] = warnings(ordinary().with_columns(leak=leak), target)
    assert f"The column 'leak' gives '{target}' away" in warning


def test_columns_that_add_up_to_the_target_are_named():
    frame = ordinary().with_columns(part=pl.col("b") * 3, rest=pl.col("value") - pl.col("b") * 3).drop("b")
    for warning, name in zip(warnings(frame, "value"), ("part", "rest"), strict=True):
        assert f"'{name}' gives 'value' away: that is a weighted sum of 'part' and 'rest'" in warning


@pytest.mark.parametrize(
    ("columns", "settings", "kept"),
    [
        (["a", "value"], [], ["a"]),
        (["a", "value"], ["data.columns.value=number"], ["a", "value"]),
        (["value"], [], ["value"]),
    ],
)
def test_init_leaves_out_a_leak_unless_it_is_asked_for_or_alone(columns, settings, kept):
    result = cli("init", save("t.csv", ordinary().select(*columns, "y").write_csv()), "--target", "y", *settings)
    data = yaml.safe_load(Path("config.yaml").read_text())["data"]
    assert list(data["columns"]) == list(prepare(**data).source.preprocessor.kinds) == kept
    assert ("keep it with data.columns.value=number" in result.stderr) == ("value" not in kept)


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "__index_level_0__", "RowNumber", "row_no", "S.No", "PassengerId"])
def test_an_index_with_gaps_is_left_out(name):
    index = pl.Series(name, np.cumsum(np.arange(ROWS) % 3 + 1))
    frame = ordinary().drop("value").sort("y").insert_column(0, index)
    for content in (frame, frame.write_csv()):
        data = load(content)
        assert [each.column for each in data.source.preprocessor.encoder.features] == ["a", "b", "day", "kind"]
        assert "and is left out" in data.source.warnings[0]


def test_an_id_that_stays_an_input_gets_a_warning_and_an_ignored_one_none():
    frame = ordinary().with_columns(id=pl.int_range(ROWS))
    assert "The input 'id' looks like an ID" in warnings(frame, columns={"id": "number"})[0]
    assert warnings(frame, ignore="id") == []
    assert "The input 'n' grows with every row" in warnings(ordinary().with_columns(n=pl.int_range(ROWS) * 3))[0]


def series():
    days = [date(2020, 1, 1) + timedelta(day) for day in range(ROWS)]
    return ordinary().with_columns(day=pl.Series(days), value=pl.col("b").cum_sum()).drop("y")


def test_a_time_series_in_any_order_is_split_by_time_unless_the_config_says_otherwise():
    def last_training_day(frame, **settings):
        return frame["day"].gather(load(frame, "value", **settings).source.row_labels.labels - 1).max()

    for frame in (series(), series().reverse(), series().sample(fraction=1, shuffle=True, seed=0)):
        assert last_training_day(frame) == series()["day"][209]
    assert last_training_day(series(), order_by=False) > series()["day"][290]


def test_init_writes_order_by_and_a_telling_name():
    Path("house prices/data").mkdir(parents=True)
    result = cli("init", save("house prices/data/train.csv", series().write_csv()), "--target", "value")
    assert "The rows are a time series" in result.stderr
    config = yaml.safe_load(Path("config.yaml").read_text())
    assert (config["name"], config["data"]["order_by"]) == ("house-prices-value", "day")
    assert "warning" not in cli("train", "config.yaml", "--dry-run").stderr


def test_init_writes_the_reading_settings_that_it_was_given():
    save("t.csv", ordinary().drop("value").write_csv().replace("\n", "\nmetres,,,,\nunknown,1,p,,keep\n", 1))
    settings = ["data.skip_rows=2", "data.missing=unknown", "data.limits.cells=1e9", "data.encoding=latin-1"]
    assert cli("init", "t.csv", "--target", "y", *settings).exit_code == 0
    data = yaml.safe_load(Path("config.yaml").read_text())["data"]
    assert (data["skip_rows"], data["missing"], data["limits"]["cells"]) == ([2], ["unknown"], 10**9)
    assert sum(prepare(**data).rows.values()) == ROWS + 1


@pytest.mark.parametrize(
    ("path", "name"), [("/a/sales.csv", "sales"), ("/a/adult-train.csv.gz", "adult"), ("/pets/train", "pets")]
)
def test_a_runs_name(path, name):
    assert run_name(Path(path), []) == name


def test_warnings_show_under_quiet():
    save("t.csv", ordinary().write_csv())
    save("c.yaml", "data: {name: table, path: t.csv, target: y}\nmodel: mlp\ntraining: {steps: 1}\n")
    assert "warning: The column 'value' gives 'y' away" in cli("train", "c.yaml", "--quiet").stderr
