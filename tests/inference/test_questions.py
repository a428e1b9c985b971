"""An analyst's questions: why this row, is it worse for that group, and how does each column move the prediction."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_absolute_error

from runner.data.columns.summary import typical_rows
from runner.inference.blend import load_predictor
from runner.rundir.folder import RunFolder
from tests.helpers import cli, train

INPUTS = ["a", "b", "kind"]


def table(rows=600, seed=0):
    generator = np.random.default_rng(seed)
    a, b = generator.normal(size=(2, rows)).round(2)
    kind = generator.choice(["plain", "<i>odd</i>", "rich"], rows)
    y = 2 * a + a * b + (kind == "rich") + generator.normal(size=rows) * np.where(kind == "<i>odd</i>", 2, 0.1)
    return pl.DataFrame(
        {"a": a, "b": b, "kind": kind, "region": generator.choice(["North", "north", "South"], rows), "y": y}
    )


def trained(frame, folder):
    frame.write_csv(folder / "table.csv")
    data = {"name": "table", "path": folder / "table.csv", "target": "y", "ignore": "region", "test_fraction": 0}
    blend = [{"name": "trees", "rounds": 60, "depth": 3, "kinds": ["boosted"]}, "linear"]
    return train({"data": data, "model": "mlp", "cross_validation": 2, "blend": blend}, run_dir=folder / "run")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(table(), tmp_path_factory.mktemp("questions"))


def test_contributions_are_the_shapley_values_and_add_up_to_the_prediction(run):
    rows = table(6, seed=1)
    found = run.predict(rows, explain=True)
    shares = found.select(f"contribution_{name}" for name in INPUTS).to_numpy()
    assert shares.sum(axis=1) + found["base"].to_numpy() == pytest.approx(found["prediction"].to_numpy(), abs=1e-4)
    assert found["base"].n_unique() == 1 and found["base"][0] == pytest.approx(table()["y"].mean(), abs=0.4)
    typical = typical_rows(load_predictor(RunFolder(run.path), "best").preprocessor.encoder.features)

    def worth(known):
        return run.predict(rows.select(known or "y").join(typical.drop(known), how="cross", maintain_order="left"))

    subsets = [each for size in range(4) for each in itertools.combinations(INPUTS, size)]
    means = {each: worth(each)["prediction"].to_numpy().reshape(6, -1).mean(axis=1) for each in subsets[:-1]}
    means[subsets[-1]] = found["prediction"].to_numpy()
    for name, ours in zip(INPUTS, shares.T, strict=True):
        without = [each for each in subsets if name not in each]
        exact = sum(
            (means[tuple(sorted([*each, name]))] - means[each]) / 3 / math.comb(2, len(each)) for each in without
        )
        assert ours == pytest.approx(exact, abs=0.2), name
    assert run.predict(rows[3:4], explain=True).row(0) == pytest.approx(found.row(3), abs=1e-6)


def test_for_classes_the_contributions_add_up_to_the_predicted_ones_probability(tmp_path):
    frame = table(300).with_columns(y=pl.col("y").clip(-1, 1).round().cast(int))
    run = trained(frame, tmp_path)
    frame.head(20).write_csv("new.csv")
    found = pl.read_csv(cli("predict", run.path, "new.csv", "--explain").stdout.encode())
    total = found.select(pl.sum_horizontal("base", "^contribution_.*$")).to_series()
    likeliest = found.select(pl.max_horizontal("^probability_.*$")).to_series()
    assert found["prediction"].n_unique() > 1 and total.to_list() == pytest.approx(likeliest.to_list(), abs=1e-5)


def test_scores_by_a_column_are_those_of_its_groups(run):
    rows = table(300, seed=2)
    rows.write_csv("new.csv")
    rows = rows.with_columns(run.predict(rows)["prediction"])
    by = json.loads(cli("evaluate", run.path, "new.csv", "--by", "Region", "--json").stdout)["by"]
    assert {name.lower() for name in by} == {"north", "south"}  # though it is no input
    south = rows.filter(region="South")
    assert by["South"]["rows"] == south.height
    assert by["South"]["mae"] == pytest.approx(mean_absolute_error(south["y"], south["prediction"]), rel=1e-4)
    ranges = run.evaluate(by="a")["by"]  # out of fold
    assert len(ranges) == 5 and sum(each["rows"] for each in ranges.values()) == 600
    assert "Did you mean 'kind'" in cli("evaluate", run.path, "--by", "knid").stderr


def test_the_page_names_the_worst_group_and_draws_each_columns_effect(run):
    result = cli("evaluate", run.path, "--by", "kind", "--html", "page.html")
    assert "<i>odd</i>" in result.stdout
    page = Path("page.html").read_text()
    assert "<i>odd" not in page
    worst, _, curves = page.partition("Where the model does worst")[2].partition("How the prediction moves")
    assert "&lt;i&gt;odd" in worst.split("<tr>")[2] and "rich" not in worst
    assert curves.index("<b>a</b>") < curves.index("<b>kind</b>")
