"""`init`, `train` and `predict` on text, beside TF-IDF and a linear model.

By default: sms_spam.csv, of which every fifth row from the first is for the test, and Banking77 in its own two files.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from measuring import RUNNER, print_table, run
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC


@dataclass(frozen=True)
class Texts:
    """Files with a column `text`. The score is accuracy, rmse, or f1:LABEL for the F1 of that class."""

    file: str
    target: str
    score: str = "accuracy"
    test_file: str | None = None


LISTED = {
    "sms_spam": Texts("sms_spam.csv", "type", "f1:spam"),
    "banking77": Texts("banking77-train.csv", "category", test_file="banking77-test.csv"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=LISTED, help="some of the data sets")
    parser.add_argument("--pretrained", action="store_true", help="give init model=pretrained")
    parser.add_argument(
        "--own", nargs="+", metavar="WORD", help="in their place: FILE TARGET [accuracy|rmse|f1:LABEL [TEST_FILE]]"
    )


def main(arguments: argparse.Namespace, work: Path) -> None:
    chosen = {name: LISTED[name] for name in arguments.only or LISTED}
    if arguments.own:
        chosen = {Path(arguments.own[0]).stem: Texts(*arguments.own)}
    rows = [["data", "rows", "score", "runner", "TF-IDF and a linear model", "seconds"]]
    for name, texts in chosen.items():
        train, test = split(texts, arguments.folder)
        ours, seconds = predict(texts, train, test, work / name, ["model=pretrained"] * arguments.pretrained)
        scores = (f"{score(texts, test[texts.target], each):.4f}" for each in (ours, reference(texts, train, test)))
        rows.append([name, f"{train.height:,}", texts.score, *scores, f"{seconds:.0f}"])
    print_table(rows)


def split(texts: Texts, folder: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    cells = pl.read_csv(folder / texts.file, infer_schema=False)
    if texts.test_file:
        return cells, pl.read_csv(folder / texts.test_file, infer_schema=False)
    is_test = np.arange(cells.height) % 5 == 0
    return cells.filter(~is_test), cells.filter(is_test)


def predict(
    texts: Texts, train: pl.DataFrame, test: pl.DataFrame, folder: Path, settings: list[str]
) -> tuple[pl.Series, float]:
    """Return the predictions for the test rows, and the seconds that the three commands took."""
    folder.mkdir(parents=True)
    train.write_csv(folder / "train.csv")
    test.drop(texts.target).write_csv(folder / "test.csv")
    task = "regression" if texts.score == "rmse" else "classification"
    commands = (
        ["init", "train.csv", "--target", texts.target, f"data.task={task}", "data.test_fraction=0", *settings],
        ["train", "config.yaml", "--run-dir", "run"],
        ["predict", "run", "test.csv", "--output", "runner.csv"],
    )
    seconds = sum(run([RUNNER, *command], folder).seconds for command in commands)
    return pl.read_csv(folder / "runner.csv", infer_schema=False)["prediction"], seconds


def reference(texts: Texts, train: pl.DataFrame, test: pl.DataFrame) -> pl.Series:
    """Predict from words, word pairs and 2 to 5 characters, with a linear SVM or ridge regression."""
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    is_value, y = texts.score == "rmse", train[texts.target]
    model = make_pipeline(make_union(words, characters), Ridge() if is_value else LinearSVC(random_state=0))
    model.fit(train["text"].fill_null("").to_list(), (y.cast(float) if is_value else y).to_list())
    return pl.Series(model.predict(test["text"].fill_null("").to_list()))


def score(texts: Texts, actual: pl.Series, predicted: pl.Series) -> float:
    kind, _, label = texts.score.partition(":")
    if kind == "rmse":
        return float(metrics.root_mean_squared_error(actual.cast(float), predicted.cast(float)))
    if kind == "f1":
        return float(metrics.f1_score(actual == label, predicted == label))
    return float(metrics.accuracy_score(actual, predicted))
