"""`evaluate` on the folder of a cross-validation."""

import contextlib

import numpy as np
import pytest

from tests.helpers import train
from tests.inference.test_report import report, worst_rows
from tests.tables import numbered, save


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A regression whose two folds each have an encoding and a mean of their own. Half of the rows are for the test."""
    with contextlib.chdir(tmp_path_factory.mktemp("folds")):
        x = np.random.default_rng(0).normal(size=(160, 3)).round(3)
        save("t.csv", numbered("a,b,y", lambda i: f"{x[i, 0]},{x[i, 1]},{500 + 40 * x[i, 0] + 4 * x[i, 2]}", 160))
        data = {"name": "table", "path": "t.csv", "target": "y", "test_fraction": 0.5}
        config = {"data": data, "model": {"name": "mlp", "units": [8]}, "cross_validation": {"folds": 2}}
        return train(config, "training.epochs=15", "optimizer.learning_rate=0.03", jobs=1)


def test_the_test_split_scores_the_mean_against_baselines_of_all_other_rows(run, monkeypatch):
    from sklearn.linear_model import Ridge

    rows, fit = [], Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda self, x, y, **more: rows.append(len(y)) or fit(self, x, y, **more))
    found = report(run, "--json", "--baselines", "--importance")
    assert found.items() >= run.stats["test"].items()
    assert (set(rows[:-1]), rows[-1]) == ({40}, 80)
    assert found["baselines"]["linear"]["rmse"] == pytest.approx(4, rel=0.25)
    assert found["importance"]["a"] > 10 * abs(found["importance"]["b"])


def test_a_validation_row_is_scored_by_the_fold_that_never_saw_it(run):
    folds = [fold["val_rmse"] for fold in run.stats["folds"]]
    found = report(run, "--split", "validation", "--json", "--intervals", "--html", "page.html")
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(folds))), rel=1e-4)
    assert found["intervals"]["rmse"][0] < found["rmse"] < found["intervals"]["rmse"][1]
    assert all(float(row["actual"]) == pytest.approx(float(row["y"]), abs=0.01) for row in worst_rows())


def test_the_train_and_test_splits_make_up_the_file(run):
    whole = report(run, run.path.parent / "t.csv", "--json")["mae"]
    assert report(run, "--split", "train", "--json")["mae"] == pytest.approx(2 * whole - run.stats["test"]["mae"], 1e-4)
