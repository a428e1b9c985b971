"""What `predict` says of new rows that are unlike those in training, and telling counts from codes."""

import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from runner.data.preprocessor import ReadRequest
from tests.tables import load


def subscribers(rows, seed):
    generator = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "tenure": generator.integers(1, 73, rows),
            "bill": generator.lognormal(3, 1, rows).round(2),
            "line": generator.choice(["Fiber optic", "DSL", "None at all"], rows, p=[0.45, 0.35, 0.2]),
            "town": [f"town {each}" for each in generator.zipf(1.6, rows)],
            "y": generator.random(rows) < 0.3,
        }
    )


@pytest.fixture
def read():
    data = load(subscribers(3000, 0))

    def reading(frame, *overrides):
        return data.source.preprocessor.read_rows(frame, ReadRequest(Path(), data.spec, False, overrides=overrides))

    return reading


def test_fresh_rows_from_the_same_source_and_a_handful_of_any_draw_no_word(read):
    for seed, rows in enumerate([1, 5, 40, 40, 200, 200, 1000, 20_000], 1):
        new = read(subscribers(rows, seed))
        assert not new.warnings and not new.notes, rows
    assert not read(subscribers(8, 1).with_columns(pl.col("tenure") / 12 + 1)).warnings
    assert not read(subscribers(5000, 1).with_columns((pl.col("tenure") - 1) // 6 * 6 + 3)).warnings  # only coarser


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((pl.col("tenure") / 12).ceil(), "tenure has shifted: the median is 4, and in training it was about 3"),
        (pl.col("line").replace("DSL", "Fiber optic"), "line has shifted: "),
        (pl.when(pl.col("tenure") > 30).then("bill"), "of the cells are empty, and in training 0% were"),
    ],
)
def test_a_column_that_has_shifted_is_named_with_how(read, change, message):
    (warning,) = read(subscribers(300, 1).with_columns(change)).warnings
    assert message in warning


def test_another_spelling_gets_the_setting_that_mends_it(read):
    rows = subscribers(300, 1)
    other = rows.with_columns(pl.col("line").replace("Fiber optic", "Fibre optic"))
    (warning,) = read(other).warnings
    mended = read(other, *shlex.split(warning.partition(", add ")[2]))
    assert not mended.warnings and mended.x["line"].cast(pl.String).equals(rows["line"])


@pytest.mark.parametrize(
    ("name", "draw", "task"),
    [
        ("y", lambda g: g.poisson(2, 600), "count"),
        ("y", lambda g: g.geometric(0.1, 600) - 1, "count"),
        ("num_rooms", lambda g: 1 + g.poisson(2, 600), "count"),
        ("y", lambda g: g.integers(10, size=600), "classification"),
        ("y", lambda g: 3 + g.binomial(6, 0.45, 600), "classification"),
        ("y", lambda g: g.choice(6, 600, p=[0.3, 0.02, 0.3, 0.05, 0.3, 0.03]), "classification"),
        ("label", lambda g: g.poisson(2, 600), "classification"),
        ("y", lambda g: g.poisson(900, 600), "regression"),
    ],
)
def test_counts_are_told_from_codes_and_ratings(name, draw, task):
    generator = np.random.default_rng(0)
    assert load(pl.DataFrame({"x": generator.random(600), name: draw(generator)}), name).spec.task == task
