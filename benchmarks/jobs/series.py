"""Forecasts of bike_hourly.csv with the settings of `init`, and of ETTh1.csv with the shipped config.

Both are scored by `evaluate` on every window of the test period.
"""

import argparse
import json
import subprocess
from pathlib import Path

import polars as pl
from measuring import RUNNER, print_table, run

ETTH1 = Path(__file__).absolute().parents[2] / "configs" / "examples" / "etth1.yaml"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=LISTED, help="some of the data sets")
    parser.add_argument("--seed", type=int, default=0)


def main(arguments: argparse.Namespace, work: Path) -> None:
    rows = [["data", "score", "runner", "seasonal naive", "linear", "seconds to train"]]
    for name in arguments.only or LISTED:
        (configure, title, metric), folder = LISTED[name], work / name
        folder.mkdir(parents=True)
        config = configure(arguments.folder, folder)
        seconds = run([RUNNER, "train", *config, f"seed={arguments.seed}", "--run-dir", "run"], folder).seconds
        ours = evaluate(folder)
        scores = (ours, ours["baselines"]["seasonal_naive"], ours["baselines"]["linear"])
        rows.append([name, title, *(f"{each[metric]:#.4g}" for each in scores), f"{seconds:.0f}"])
    print_table(rows)


def bike_hourly(data: Path, folder: Path) -> list[str | Path]:
    """Write `cnt` alone, with the date and the hour as one column, and have `init` write its config."""
    day = pl.col("dteday")
    time = pl.coalesce(day.str.to_datetime(form, strict=False) for form in ("%m/%d/%y", "%Y-%m-%d"))
    rows = pl.read_csv(data / "bike_hourly.csv").select(time=time + pl.duration(hours="hr"), cnt="cnt")
    rows.write_csv(folder / "bikes.csv", datetime_format="%Y-%m-%d %H:%M")
    run([RUNNER, "init", "bikes.csv", "--target", "cnt", "--time", "time", "--horizon", "24"], folder)
    return ["config.yaml"]


def etth1(data: Path, folder: Path) -> list[str | Path]:
    return [ETTH1, f"data.path={data / 'ETTh1.csv'}"]


def evaluate(folder: Path) -> dict:
    command = [RUNNER, "evaluate", "run", "--baselines", "--json"]
    return json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


LISTED = {"bike_hourly": (bike_hourly, "MAE", "mae"), "ETTh1": (etth1, "standardised MSE", "loss")}
