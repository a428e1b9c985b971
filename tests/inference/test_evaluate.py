import csv
import io
import json
import re
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import runner
from runner.data.spec import Target
from runner.display.console import make_console
from runner.display.terminal.evaluation import print_evaluation
from runner.inference.evaluate.breakdown import by_class
from runner.results.evaluation import Evaluation
from tests.helpers import blobs, cli


def scores(*arguments):
    result = cli("evaluate", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def line(text, start):
    return re.search(rf"(?m)^{start} +(.*?) *$", text)[1].split()


@pytest.mark.parametrize("name", ["price", "grade", "pictures", "blobs"])
def test_the_splits_score_as_they_did_in_training(home, name):
    stats = runner.load_run(home / name).stats
    assert scores(home / name) == stats["test"]
    assert (
        scores(home / name, "--split", "validation", "--checkpoint", "last")["loss"] == stats["history"][-1]["val_loss"]
    )


def test_new_data_gets_per_class_scores_a_confusion_matrix_and_a_baseline(home):
    x, y = blobs(100, seed=9)
    np.savez("new.npz", x=x, y=y * 10)
    chosen = runner.load_run(home / "blobs").load_model()(x).numpy().argmax(1)
    report = cli("evaluate", home / "blobs", "new.npz").stdout
    guess = int(re.search(r"the commonest class, (\d+)", report)[1])
    model, *_, constant = line(report, "accuracy")
    assert [model, constant] == [f"{(chosen == y).mean():.4f}", f"{(y * 10 == guess).mean():.4f}"]
    precision, recall, f1, count = (each[1] for each in metrics.precision_recall_fscore_support(y, chosen))
    assert line(report, "10") == [f"{precision:.4f}", f"{recall:.4f}", f"{f1:.4f}", str(count)]
    assert line(report.partition("predicted")[2], "10") == list(map(str, metrics.confusion_matrix(y, chosen)[1]))


def test_regression_errors_are_in_the_targets_units(home):
    actual = [float(row["price"]) for row in csv.DictReader((home / "sales.csv").read_text().splitlines())]
    predicted = [
        float(row["prediction"])
        for row in csv.DictReader(io.StringIO(cli("predict", home / "price", home / "sales.csv").stdout))
    ]
    found = scores(home / "price", home / "sales.csv")
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(actual, predicted), rel=1e-4)
    assert found["r2"] == pytest.approx(metrics.r2_score(actual, predicted), rel=1e-4)
    report = cli("evaluate", home / "price", home / "sales.csv").stdout
    assert float(line(report, "rmse")[-1].replace(",", "")) == pytest.approx(np.std(actual), rel=0.01)
    assert float(line(report, "target")[0].replace(",", "")) == pytest.approx(
        np.median(np.abs(np.subtract(actual, predicted))), rel=1e-3
    )


def test_a_folder_of_labelled_images(home):
    assert scores(home / "pictures", home / "colours")["accuracy"] == 1


def test_many_classes_need_no_table_of_all_pairs():
    names = tuple(f"c{index}" for index in range(20_000))
    actual = np.arange(20_000)
    predicted = np.where(actual < 3, 7, actual)
    tracemalloc.start()
    try:
        found = by_class(
            "", Target("classification", (), len(names), names), actual, predicted, np.array([0]), np.ones(len(actual))
        )
        console = make_console(io.StringIO())
        print_evaluation(console, Evaluation("run", "test", "at step 1", len(actual), {}, [found]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(names) ** 2 / 10
    assert line(console.file.stream.getvalue().partition("taken for")[2], "c2") == ["c7", "1"]
