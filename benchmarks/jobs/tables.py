"""`init`, `train` and `predict` on tables, beside CatBoost's defaults and any other peers.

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
from measuring import RUNNER, Cost, print_table, run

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
    cost: Cost  # of `train`
    coverage: float | None  # the share of the test values within `predict --interval 0.9`


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--peers", default=sys.executable, help="a Python with pandas, catboost and the other peers")
    others = ("lightgbm", "bagged_catboost", "autogluon")
    parser.add_argument(
        "--also", nargs="+", default=[], choices=others, help="the last two get as long as `train` took"
    )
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
        results[folder.name] = measure(table, folder, arguments)
        print(name, results[folder.name], file=sys.stderr)
    report(results)


def measure(table: Table, folder: Path, arguments: argparse.Namespace) -> Result:
    rows, truth = split(table, folder, arguments.rows)
    task, peers = "classification" if table.classes else "regression", ["catboost", *arguments.also]
    settings = [f"data.task={task}", "data.test_fraction=0", "--effort", arguments.effort]
    run([RUNNER, "init", "train.csv", "--target", table.target, *settings], folder)
    cost = run([RUNNER, "train", "config.yaml", "--run-dir", "run"], folder)
    intervals = [] if table.classes else ["--interval", "0.9"]
    run([RUNNER, "predict", "run", "test.csv", *intervals, "--output", "runner.csv"], folder)
    for peer in peers:
        run([arguments.peers, TREES, table.target, task, peer, str(cost.seconds)], folder)
    errors = {name: error(folder / f"{name}.csv", truth, table.classes) for name in ("runner", *peers)}
    return Result(rows, errors, cost, None if table.classes else coverage(folder, truth))


def coverage(folder: Path, truth: pl.Series) -> float:
    found = pl.read_csv(folder / "runner.csv")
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
    tools = [name for name in next(iter(results.values())).errors if name != "catboost"]
    ratios = {tool: [each.errors[tool] / each.errors["catboost"] for each in results.values()] for tool in tools}
    rows = [["table", "rows", "CatBoost's error", *(f"{tool} over it" for tool in tools), "seconds", "CPU seconds"]]
    for index, (name, each) in enumerate(results.items()):
        own, cost = (f"{ratios[tool][index]:.3f}" for tool in tools), each.cost
        rows.append(
            [
                name,
                f"{each.rows:,}",
                f"{each.errors['catboost']:.5g}",
                *own,
                f"{cost.seconds:.0f}",
                f"{cost.cpu_seconds:.0f}",
            ]
        )
    print_table(rows)
    for tool, values in ratios.items():
        mean = geometric_mean(max(ratio, LEAST_RATIO) for ratio in values)
        print(f"{tool}: a geometric mean of {mean:.3f}, with no table below {LEAST_RATIO}. Worst: {max(values):.3f}.")
    for name, each in results.items():
        if each.coverage is not None:
            print(f"The 90% intervals of {name} hold {each.coverage:.1%} of its test values.")
