"""A grid on digits as one sweep, against a `runner train` command for each of its points.

Usage: python benchmarks/sweep.py [--rates N] [--epochs N] [--jobs N]. The default is 6 rates, so 24 trials.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNNER = str(Path(sys.executable).with_name("runner"))
RATES = [0.0003, 0.001, 0.003, 0.01, 0.03, 0.1]


def run(*arguments: object) -> str:
    return subprocess.run([RUNNER, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    run(*arguments, "--quiet")
    return time.perf_counter() - started


def stats(folder: Path) -> dict:
    return json.loads(run("stats", folder, "--json"))


def main(folder: Path, rates: int, epochs: int, jobs: int) -> None:
    grid = {"optimizer.learning_rate": RATES[:rates], "model.units": [[64], [128, 64]], "model.dropout": [0.0, 0.2]}
    config = folder / "grid.yaml"
    config.write_text(
        json.dumps({"data": "digits", "model": "mlp", "training": {"epochs": epochs}, "sweep": {"parameters": grid}})
    )
    together = seconds("sweep", config, "--run-dir", folder / "sweep", "--jobs", jobs)
    sweep = stats(folder / "sweep")

    apart, same = 0.0, 0
    for trial, values in zip(sweep["trials"], itertools.product(*grid.values()), strict=True):
        overrides = [f"{key}={value}" for key, value in zip(grid, values, strict=True)]
        alone = folder / f"alone-{trial['number']}"
        apart += seconds("train", config, *overrides, "--run-dir", alone)
        same += stats(alone)["weights_sha256"] == stats(folder / "sweep" / trial["paths"][0])["weights_sha256"]

    count = len(sweep["trials"])
    print(f"{count} separate commands, one after the other: {apart:.1f} s")
    print(f"one sweep with --jobs {jobs}: {together:.1f} s, which is {apart / together:.1f} times as fast")
    print(f"{same} of {count} trials have the weights of their separate run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", type=int, default=len(RATES), choices=range(1, len(RATES) + 1))
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=1)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), **vars(parser.parse_args()))
