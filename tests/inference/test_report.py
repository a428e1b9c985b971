"""`evaluate` with intervals, baselines, importance and the page."""

import csv
import html
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import runner
from runner.inference.evaluate.compiled import implied_task
from runner.inference.evaluate.outcomes import Outcome, OutcomeSampler
from tests.helpers import ROOT, blobs, cli, train, train_on
from tests.tables import numbered, save


def report(run, *arguments):
    result = cli("evaluate", getattr(run, "path", run), *arguments)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout) if "--json" in arguments else " ".join(result.stdout.split())


def worst_rows():
    """The last table of page.html, as a dict for each row."""
    table = Path("page.html").read_text().rpartition("The worst rows")[2]
    titles, *rows = (
        [html.unescape(re.sub("<.*?>", "", cell)) for cell in re.findall(r"<t[hd]\b.*?>(.*?)</t[hd]>", row, re.S)]
        for row in re.findall(r"<tr>(.*?)</tr>", table, re.S)
    )
    return [dict(zip(titles, row, strict=True)) for row in rows]


def test_a_regression_of_a_table(home):
    found = report(home / "price", "--json", "--baselines", "--importance", "--html", "page.html")
    assert list(found) == ["loss", "mae", "rmse", "r2", "baselines", "importance"]
    assert list(found["baselines"]) == ["linear", "trees"]
    assert all(list(each) == list(found)[:4] and each["r2"] > 0.85 for each in found["baselines"].values())
    (first, most), *others = found["importance"].items()
    assert (first, set(dict(others))) == ("area", {"sold", "town", "visits", "listed on", "grade"})
    assert most > 2 * others[0][1]
    lines, rows = (home / "sales.csv").read_text().splitlines(), worst_rows()
    for row in rows:
        (cells,) = csv.DictReader([lines[0], lines[int(row["line of sales.csv"]) - 1]])
        assert cells.items() <= row.items()
        assert float(row["actual"].replace(",", "")) == pytest.approx(float(cells["price"]), abs=1)
    errors = [abs(float(row["error"].replace(",", ""))) for row in rows]
    assert errors == sorted(errors, reverse=True) and len(errors) == 20


def test_it_says_which_side_wins():
    x = np.random.default_rng(0).uniform(-1, 1, (900, 2))
    data = runner.Data(train=(x, (x[:, 0] * x[:, 1] > 0) ^ (np.arange(900) % 20 == 0)))
    text = report(train_on(data, "mlp", "optimizer.learning_rate=0.005"), "--baselines")
    assert "The model beats the linear baseline in loss and accuracy." in text
    assert "The boosted-tree baseline beats the model in loss" in text


def test_an_interval_is_as_wide_as_theory_says_and_is_in_json_only_on_request(home):
    x, y = blobs(3000, seed=9)
    np.savez("new.npz", x=x, y=y * 10)
    found = report(home / "blobs", "new.npz", "--json", "--intervals")
    intervals, share = found.pop("intervals"), found["accuracy"]
    assert found == report(home / "blobs", "new.npz", "--json")
    # A bootstrap's width is itself uncertain by about 5%.
    assert np.ptp(intervals["accuracy"]) == pytest.approx(2 * 1.96 * (share * (1 - share) / len(y)) ** 0.5, rel=0.15)
    assert all(low < found[name] < high for name, (low, high) in intervals.items())


def test_the_rows_of_a_group_are_drawn_together_and_users_text_stays_text():
    generator, tag = np.random.default_rng(0), "<script>alert(1)</script>"
    x, labels = generator.normal(size=60).round(3), generator.choice([tag, "$\\frac$ [red]"], 60)
    save("t.csv", numbered("shop,<img src=x>,y", lambda i: f"s{i % 60},{x[i % 60]},{labels[i % 60]}", 600))
    data = {"name": "table", "path": "t.csv", "target": "y", "group_by": "shop"}
    run = train({"data": data, "model": "mlp", "training": {"epochs": 1}})
    text = report(run, "t.csv", "--importance", "--html", "page.html")
    low, high = map(float, re.search(r"accuracy \S+ (\S+) to (\S+)", text).groups())
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / 60**0.5, rel=0.2)
    assert "in their 60 groups" in text and "$\\frac$ [red]" in text
    page = Path("page.html").read_text()
    assert "<script" not in page and "<img src=x" not in page and page.count("<svg") == 4  # one is the column's effect
    assert {row["actual"] for row in worst_rows()} <= set(labels) and html.escape(tag) in page


def test_several_targets_with_weights():
    x, y = blobs(300)
    weights = (np.arange(300) % 5 > 0) * 1.0
    size = 100 * x[:, 3] + 20 * np.random.default_rng(1).normal(size=300)
    targets = {"kind": y[:200], "size": np.where(weights, size, 1e4)[:200]}
    held_out = (x[200:], {"kind": y[200:], "size": size[200:]})
    data = runner.Data(train=(x[:200], targets, weights[:200]), validation=held_out)
    found = report(train_on(data), "--json", "--baselines", "--intervals")
    linear = found["baselines"]["linear"]
    assert linear["size_r2"] > 0.9
    assert linear["loss"] == pytest.approx(linear["kind_loss"] + linear["size_loss"])
    assert set(linear) == set(found["intervals"]) == set(found) - {"baselines", "intervals"}


def test_a_baseline_gets_a_threshold_as_the_model_did():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(1500, 1))
    y = (generator.random(1500) < 0.35 * (x[:, 0] > 0.5)).astype(int)  # never likelier than not
    settings = ("training.calibrate=true", "training.threshold=f1", "training.metrics=[f1, auc]")
    found = report(train_on(runner.Data(train=(x, y)), "mlp", *settings), "--json", "--baselines", "--intervals")
    assert min(found["f1"], *(each["f1"] for each in found["baselines"].values())) > 0.35
    assert list(found["intervals"]) == ["loss", "f1", "auc"]


def test_several_labels():
    x = blobs(200)[0]
    run = train_on(runner.Data(train=(x, (x[:, :2] + blobs(200, seed=1)[0][:, :2] / 3 > 0) * 1), task="multilabel"))
    found = report(run, "--json", "--baselines", "--importance", "--html", "page.html")
    assert found["baselines"]["linear"]["accuracy"] > 0.8
    assert set(list(found["importance"])[:2]) == {"x[0]", "x[1]"}
    assert {row["worst at"] for row in worst_rows()} == {"0", "1"}


def test_pictures_are_shown_and_have_no_columns_to_rank(home):
    report(home / "pictures", "--html", "page.html")
    assert all((home / "colours" / row["file"]).is_file() for row in worst_rows())
    assert Path("page.html").read_text().count('alt="the example"') == len(worst_rows()) > 0
    result = cli("evaluate", home / "pictures", "--importance")
    assert result.exit_code == 2 and "--importance ranks the columns" in result.stderr


def test_a_released_run_whose_data_has_moved():
    shutil.copytree(ROOT / "tests/released/format_1/csv", "old")
    assert "add data.path=NEW_PATH" in cli("evaluate", "old/run", "old/data.csv", "--baselines").stderr
    found = report("old/run", "old/data.csv", "data.path=old/data.csv", "--json", "--baselines", "--importance")
    assert set(found["baselines"]["trees"]) == set(found) - {"baselines", "importance"}
    assert {"amount", "joined"} < set(found["importance"])


@pytest.mark.parametrize(
    ("loss", "y", "output", "task", "predicted"),
    [
        (keras.losses.BinaryCrossentropy(from_logits=True), [0, 1], [[0.2], [-0.2]], "classification", [1, 0]),
        ("categorical_crossentropy", [[1, 0], [0, 1]], [[0.1, 0.9], [0.8, 0.2]], "classification", [1, 0]),
        ("binary_crossentropy", [[1, 0]], [[0.2, 0.7]], "multilabel", [[0, 1]]),
        ("mae", [1.0], [[2.5]], "regression", [[2.5]]),
    ],
)
def test_a_compiled_loss_implies_a_task(loss, y, output, task, predicted):
    target, outcome = implied_task(SimpleNamespace(loss=loss), Outcome(np.array(y), np.array(output)))
    assert (target.task, outcome.predicted.tolist()) == (task, predicted)


def test_a_scripts_run_is_scored_as_it_was_compiled():
    x, y = blobs(150)
    x[:, 4] = 0
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy", metrics=["accuracy"])
    runner.fit(model, x, y, epochs=3, run_dir="fitted", verbose=0)
    np.savez("new.npz", x=x, y=y)
    found = report("fitted", "new.npz", "--json", "--intervals", "--importance", "--html", "page.html")
    assert all(found["intervals"][name][0] < found[name] < found["intervals"][name][1] for name in ("loss", "accuracy"))
    assert found["importance"]["x[4]"] == 0 < max(found["importance"].values())
    right = model(x).numpy()[np.arange(150), y]
    assert int(worst_rows()[0]["row, from 0"]) == right.argmin()
    assert "runner.fit doesn't store them" in cli("evaluate", "fitted", "new.npz", "--baselines").stderr


def test_a_preprocessors_own_baseline_needs_no_flag():
    @dataclass(frozen=True)
    class FirstColumn(runner.Preprocessor):
        name = "first_column"

        def transform(self, x):
            return x

        def baselines(self, x):
            return {"first_column": x[:, 0]}

    x = blobs(100)[0]
    run = train_on(runner.Data(train=(x, x[:, 0]), validation=(x, x[:, 0] + 0.01), preprocessor=FirstColumn()))
    text = report(run)
    assert "The first column baseline beats the model" in text and re.search(r"mae [^▲]*▲ 0.0100", text)


def test_outputs_too_large_to_keep_are_sampled_evenly():
    sampler = OutcomeSampler([""], most_values=10_000)
    for rows in np.split(np.arange(5000), 50):
        sampler.add({"": Outcome(rows, rows, np.zeros((100, 10)))})
    sample = sampler.sample()
    assert 500 <= len(sample.rows) <= 1000 and sample.share == len(sample.rows) / 5000
    assert (sample.outcomes[""].actual == sample.rows).all() and sample.rows.mean() == pytest.approx(2500, rel=0.1)
