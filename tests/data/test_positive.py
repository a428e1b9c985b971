"""Which of two classes the threshold, precision and recall are about."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

from runner.config.compose import compose
from runner.config.sections import check_config
from runner.data.prepare import prepare_data
from tests.helpers import prepare
from tests.tables import load

X = np.random.default_rng(0).normal(size=40)


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        ("ok", "fraud", "fraud"),
        ("benign", "malignant", "malignant"),
        ("Yes", "no", "Yes"),
        ("TRUE", "false", "TRUE"),
        ("churn", "no churn", "churn"),
        ("f", "m", "m"),
        ("m", "f", "f"),
        (1, 0, 1),
        (1, -1, 1),
        (1, 2, 2),
        (2, 1, 1),
    ],
)
def test_it_is_the_one_that_reads_as_yes_or_else_the_rarer(common, rare, positive):
    y = np.array([common] * 30 + [rare] * 10)
    np.savez("a.npz", x_train=X[:, None], y_train=y)
    for data in (load(pl.DataFrame({"x": X, "y": y})), prepare(name="arrays", path="a.npz")):
        assert str(data.spec.classes[1]) == data.settings.positive == str(positive)
        assert sum(split.labels("").sum() for split in data.splits.values()) == (y == positive).sum()


def test_the_config_decides_first():
    rows = pl.DataFrame({"x": X, "y": ["ok"] * 30 + ["fraud"] * 10})
    assert load(rows, positive="ok").spec.classes == load(rows, default_positive="last").spec.classes == ["fraud", "ok"]


def test_a_folder_of_images_has_its_rarer_class():
    for number in range(12):
        file = Path("parts", "defect" if number < 4 else "good", f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(file)
    assert prepare(name="image_folder", path="parts").spec.classes == ["good", "defect"]


@pytest.mark.parametrize("fold", [1, 4])
def test_every_fold_has_the_same_though_an_early_one_sees_other_shares(fold):
    pl.DataFrame({"x": X, "t": range(40), "y": list("aaab" * 6 + "b" * 16)}).write_csv("t.csv")
    source = {"name": "table", "path": "t.csv", "target": "y", "order_by": "t", "test_fraction": 0}
    document = compose({"data": source, "model": "mlp", "cross_validation": {"folds": 4, "fold": fold}})
    assert prepare_data(check_config(document)).spec.classes == ["b", "a"]
