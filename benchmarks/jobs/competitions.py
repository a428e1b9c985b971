"""Forecasting competitions with the settings of `init`, beside seasonal naive and statsforecast.

Each file is a long table of id, date and value. The last `horizon` rows of every series are the test.
"""

import argparse
import sys
from pathlib import Path

import polars as pl
from measuring import RUNNER, print_table, run

PEER = Path(__file__).absolute().parents[1] / "peers" / "statsforecast_models.py"
# The horizon and the season, by the last word of a file's name. Tourism has horizons of its own.
KINDS = {"hourly": (48, 24), "monthly": (18, 12), "quarterly": (8, 4), "yearly": (6, 1)}
HORIZONS = {"tourism_monthly": 24, "tourism_yearly": 4}
USUAL = ["m3_monthly", "tourism_quarterly", "m4_hourly"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", default=USUAL, metavar="NAME", help="files, such as m1_monthly")
    parser.add_argument("--peers", nargs="*", default=["AutoETS", "AutoARIMA"], help="models of statsforecast")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has statsforecast")
    parser.add_argument("--peer-every", type=int, default=1, metavar="N", help="compare on every Nth series only")
    parser.add_argument("--seed", type=int, default=0)


def main(arguments: argparse.Namespace, work: Path) -> None:
    rows = [["data", "series", "model", "MASE", "90% interval covers", "bias", "seconds", "CPU seconds"]]
    for name in arguments.only:
        (folder := work / name).mkdir(parents=True)
        rows += [[name, *row] for row in compete(name, folder, arguments)]
    print_table(rows)


def compete(name: str, folder: Path, arguments: argparse.Namespace) -> list[list[str]]:
    horizon, season = KINDS[name.rpartition("_")[2]]
    horizon = HORIZONS.get(name, horizon)
    whole = pl.read_csv(next(arguments.folder.glob(f"{name}.csv*")), schema_overrides={"value": pl.Float64})
    is_test = pl.int_range(pl.len()).over("id") >= pl.len().over("id") - horizon
    history, test = whole.filter(~is_test), whole.filter(is_test)
    history.write_csv(folder / "history.csv")
    options = ["--time", "date", "--target", "value", "--horizon", str(horizon), "data.id=id"]
    run([RUNNER, "init", "history.csv", *options], folder)
    cost = run([RUNNER, "train", "config.yaml", f"seed={arguments.seed}", "--run-dir", "run"], folder)
    run([RUNNER, "predict", "run", "history.csv", "--interval", "0.9", "--output", "runner.csv"], folder)
    ours = pl.read_csv(folder / "runner.csv", infer_schema_length=None)
    last_season = history.group_by("id").agg(
        prediction=pl.col("value").tail(season).gather([at % season for at in range(horizon)])
    )
    rows = [
        [*scores("runner", ours, history, test, season), f"{cost.seconds:.0f}", f"{cost.cpu_seconds:.0f}"],
        [*scores("seasonal naive", last_season.explode("prediction"), history, test, season), "", ""],
    ]
    some = pl.col("id").is_in(history["id"].unique(maintain_order=True).gather_every(arguments.peer_every).implode())
    history.filter(some).write_csv(folder / "some.csv")
    if arguments.peers and arguments.peer_every > 1:
        rows.append([*scores("runner", ours.filter(some), history, test, season), "", ""])
    for model in arguments.peers:
        cost = run([arguments.peer_python, PEER, model, "some.csv", str(horizon), str(season), "peer.csv"], folder)
        theirs = pl.read_csv(folder / "peer.csv", infer_schema_length=None)
        rows.append([*scores(model, theirs, history, test, season), f"{cost.seconds:.0f}", f"{cost.cpu_seconds:.0f}"])
    return rows


def scores(model: str, forecast: pl.DataFrame, history: pl.DataFrame, test: pl.DataFrame, season: int) -> list[str]:
    """MASE is each series' mean error over that of repeating the last season in its history."""
    ahead, value = pl.int_range(pl.len()).over("id").alias("ahead"), pl.col("value")
    usual = history.group_by("id").agg(usual=value.diff(season).abs().mean())
    both = forecast.with_columns(ahead).join(test.with_columns(ahead), ["id", "ahead"]).join(usual, "id")
    mase = both.select(((value - pl.col("prediction")).abs() / pl.col("usual")).mean()).item()
    covered = f"{both.select(value.is_between('lower', 'upper').mean()).item():.1%}" if "lower" in both else ""
    bias = both["prediction"].sum() / both["value"].sum() - 1
    return [f"{both['id'].n_unique():,}", model, f"{mase:.3f}", covered, f"{bias:+.1%}"]
