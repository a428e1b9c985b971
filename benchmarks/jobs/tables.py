"""`init`, `train` and `predict` on tables, beside the defaults of CatBoost and LightGBM.

Every fifth row, from the first, is for the test. The error is the log loss for classes and the RMSE for values.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import polars as pl
import yaml
from measuring import RUNNER, print_table, run

TREES = Path(__file__).absolute().parents[1] / "peers" / "trees.py"
LEAST_RATIO = 0.9  # so that one table that suits networks can't make up for the others


@dataclass(frozen=True)
class Table:
    file: Path
    target: str
    classes: bool = False
    drop: Sequence[str] = ()
    header: bool = True


@dataclass(frozen=True)
class Result:
    rows: int
    errors: dict[str, float]  # ours under "runner", and each peer's
    cpu_seconds: float  # of `train`
    coverage: float | None  # the share of the test values within `predict --interval 0.9`


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--peers", default=sys.executable, help="a Python with catboost, lightgbm and pandas")
    parser.add_argument("--list", type=Path, default=Path(__file__).with_suffix(".yaml"), help="the tables and targets")
    parser.add_argument("--only", nargs="+", metavar="FILE", help="some of the list's tables")
    parser.add_argument("--effort", default="normal", help="as for `runner init`")
    parser.add_argument("--rows", type=int, help="train on a random sample of so many rows")


def main(arguments: argparse.Namespace, work: Path) -> None:
    listed = yaml.safe_load(arguments.list.read_text())
    if unknown := set(arguments.only or ()) - set(listed):
        sys.exit(f"{arguments.list} doesn't list {', '.join(sorted(unknown))}. It has {', '.join(listed)}.")
    results = {}
    for name in arguments.only or listed:
        table, folder = Table(arguments.folder / name, **listed[name]), work / Path(name).stem
        results[folder.name] = measure(table, folder, arguments.peers, arguments.rows, arguments.effort)
        print(name, results[folder.name], file=sys.stderr)
    report(results)


def measure(table: Table, folder: Path, peers: str, most_rows: int | None, effort: str) -> Result:
    rows, truth = split(table, folder, most_rows)
    task = "classification" if table.classes else "regression"
    run([peers, TREES, table.target, task], folder)
    commands = (
        [
            "init",
            "train.csv",
            "--target",
            table.target,
            f"data.task={task}",
            "data.test_fraction=0",
            "--effort",
            effort,
        ],
        ["train", "config.yaml", "--run-dir", "run"],
        ["predict", "run", "test.csv", "--output", "runner.csv"],
    )
    _, seconds, _ = (run([RUNNER, *command], folder).cpu_seconds for command in commands)
    errors = {name: error(folder / f"{name}.csv", truth, table.classes) for name in ("runner", "catboost", "lightgbm")}
    return Result(rows, errors, seconds, None if table.classes else coverage(folder, truth))


def coverage(folder: Path, truth: pl.Series) -> float:
    run([RUNNER, "predict", "run", "test.csv", "--interval", "0.9", "--output", "intervals.csv"], folder)
    found = pl.read_csv(folder / "intervals.csv")
    return float(truth.cast(float).is_between(found["lower"], found["upper"]).mean())


def split(table: Table, folder: Path, most_rows: int | None) -> tuple[int, pl.Series]:
    """Write train.csv, and test.csv without its target. Return the number of training rows, and that target."""
    cells = pl.read_csv(table.file, has_header=table.header, infer_schema=False)
    if not table.header:
        cells.columns = [f"column_{number}" for number in range(1, cells.width + 1)]
    cells = cells.drop(table.drop).filter(pl.col(table.target).is_not_null()).with_columns(pl.all().str.strip_chars())
    is_test = np.arange(cells.height) % 5 == 0
    train, test = cells.filter(~is_test), cells.filter(is_test)
    if most_rows and most_rows < train.height:
        train = train.sample(most_rows, seed=0)
    folder.mkdir(parents=True)
    train.write_csv(folder / "train.csv")
    test.drop(table.target).write_csv(folder / "test.csv")
    return train.height, test[table.target]


def error(file: Path, truth: pl.Series, classes: bool) -> float:
    """Score a file of predictions. A class that it lacks has the least probability, 1e-15."""
    found = pl.read_csv(file, infer_schema=False)
    if not classes:
        return float(np.sqrt(((found["prediction"].cast(float) - truth.cast(float)) ** 2).mean()))
    given = [float(row.get(f"probability_{label}", 0)) for row, label in zip(found.to_dicts(), truth, strict=True)]
    return float(-np.log(np.maximum(given, 1e-15)).mean())


def report(results: dict[str, Result]) -> None:
    ratios = {name: each.errors["runner"] / each.errors["catboost"] for name, each in results.items()}
    rows = [["table", "rows", "runner", "CatBoost", "LightGBM", "runner / CatBoost", "CPU seconds"]]
    for name, each in results.items():
        errors = (f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}" for value in each.errors.values())
        rows.append([name, f"{each.rows:,}", *errors, f"{ratios[name]:.3f}", f"{each.cpu_seconds:.0f}"])
    print_table(rows)
    mean = geometric_mean(max(ratio, LEAST_RATIO) for ratio in ratios.values())
    print(f"Geometric mean, with no table below {LEAST_RATIO}: {mean:.3f}. Worst: {max(ratios.values()):.3f}.")
    for name, each in results.items():
        if each.coverage is not None:
            print(f"The 90% intervals of {name} hold {each.coverage:.1%} of its test values.")
