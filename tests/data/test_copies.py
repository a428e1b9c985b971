"""Copies of a row stay on one side of every split."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

from runner.config.compose import compose
from runner.config.sections import check_config
from runner.data.prepare import prepare_data
from runner.errors import UsageError
from tests.helpers import prepare
from tests.tables import load

ROWS = 200


def originals(kind, seed=0):
    random = np.random.default_rng(seed)
    columns = {
        "numbers": {name: random.normal(size=ROWS).round(3) for name in "abc"},
        "one number": {"a": random.normal(size=ROWS)},
        "categories": {name: random.choice(list("pqrs"), ROWS) for name in "abcdefghij"},
        "text": {"a": [" ".join(random.choice(["so", "it", "goes", "on", "and"], 12)) for _ in range(ROWS)]},
    }
    return pl.DataFrame(columns[kind] | {"y": random.choice(["red", "blue"], ROWS)})


def thrice(rows):
    return pl.concat([rows] * 3).sample(fraction=1, shuffle=True, seed=0).with_row_index("id")


def rows_by_split(data):
    inputs = [next(iter(split.take(slice(None))["x"].values())) for split in data.splits.values()]
    return [{str(row.tolist()) if isinstance(row, np.ndarray) else row for row in x} for x in inputs]


def assert_apart(data):
    splits = rows_by_split(data)
    assert len(splits) > 1
    assert sum(map(len, splits)) == len(set().union(*splits))


@pytest.mark.parametrize("kind", ["numbers", "one number", "categories", "text"])
@pytest.mark.parametrize("folds", [False, {"folds": 3, "fold": 2}])
def test_copies_that_differ_only_in_an_id_stay_together(kind, folds):
    thrice(originals(kind)).write_csv("t.csv")
    source = {"name": "table", "path": "t.csv", "target": "y", "columns": {"a": "text"} if kind == "text" else {}}
    document = compose({"data": source, "model": "mlp", "cross_validation": folds})
    data = prepare_data(check_config(document))
    assert_apart(data)
    assert (data.rows["test"], sum(data.rows.values())) == (90, 3 * ROWS)
    assert not any("away" in warning for warning in data.source.warnings)


@pytest.mark.parametrize("levels", [(3, 3), (4, 3, 5), (6, 6, 6, 6), (50,)])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_rows_that_are_equal_by_chance_are_split_as_any_others(levels, noise):
    random = np.random.default_rng(0)
    x = random.integers(levels, size=(600, len(levels)))
    rows = pl.DataFrame({f"c{index}": np.char.add("k", each.astype(str)) for index, each in enumerate(x.T)})
    rows = rows.with_columns(y=(x.sum(axis=1) + (random.random(600) < noise)) % 2)
    found, plain = load(rows), load(rows, group_copies=False)
    assert found.source.row_labels.labels.tolist() == plain.source.row_labels.labels.tolist()


@pytest.mark.parametrize("setting", ["group_by", "order_by"])
def test_copies_that_groups_or_times_put_apart_leave_the_training_rows(setting):
    assert_apart(load(thrice(originals("numbers")), ignore="id", **{setting: "id"}))


def test_training_rows_that_are_in_the_test_file_are_left_out():
    rows = originals("numbers")
    pl.concat([originals("numbers", 1).head(80), rows.head(20)]).write_csv("test.csv")
    assert load(rows, test_path="test.csv", validation_fraction=0).rows == {"train": 180, "test": 100}
    with pytest.raises(UsageError, match="has a copy among the held-out rows"):
        load(rows, test_path="table")
    assert load(rows, test_path="table", validation_fraction=0, group_copies=False).rows["train"] == ROWS


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_copies_in_arrays_stay_together(dtype):
    x = (np.random.default_rng(0).random((ROWS, 3, 3)) * 255).astype(dtype)
    np.savez("a.npz", x_train=np.tile(x, (3, 1, 1)), y_train=np.tile(np.arange(ROWS) % 3, 3))
    assert_apart(prepare(name="arrays", path="a.npz"))


def test_identical_image_files_stay_together():
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(20, 4, 4), dtype="uint8")):
        file = Path("pictures", "ab"[number % 2], f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
        shutil.copy(file, file.with_stem(f"copy of {number}"))
    assert_apart(prepare(name="image_folder", path="pictures"))


def test_a_long_narrow_table_without_copies_has_none():
    generator = np.random.default_rng(1)
    shops, x = generator.integers(20_000, size=100_000), generator.normal(size=100_000).round(3)
    data = load(pl.DataFrame({"shop": [f"s{each}" for each in shops], "x": x, "y": x + generator.normal(size=len(x))}))
    assert sum(data.rows.values()) == 100_000 and not any("Copies" in note for note in data.notes)
