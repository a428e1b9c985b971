"""CPU time and peak memory on big tables, beside polars.read_csv on the same file. Linux only.

Usage: python benchmarks/tables.py [--rows 200000 2000000] [--repeats 3] [--classes 10000]

Each figure is the median of whole commands, in CPU seconds on all threads. Start-up is set aside by subtracting what
the same command takes on 1,000 rows.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measuring import print_table

FEW_ROWS = 1000
PAUSED = 75  # the exit code of a run that has paused
RUNNER = [sys.executable, "-m", "runner"]
READ_CSV = "import polars, sys; polars.read_csv(sys.argv[1])"


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    megabytes: float  # at the peak


def write_table(path: Path, rows: int) -> None:
    """Write a dozen columns: an ID, numbers with gaps, categories with quotes, truth values, dates and a class."""
    import numpy as np
    import polars as pl

    generator = np.random.default_rng(0)
    income, age = generator.lognormal(10, 0.5, rows).round(2), generator.integers(18, 90, rows)
    towns = np.array([f"Town {number}" for number in range(19)] + ["Köln, Altstadt"])
    frame = pl.DataFrame(
        {
            "id": np.arange(rows),
            "age": age,
            "income": income,
            "score": pl.Series(generator.normal(size=rows).round(4)).set(
                pl.Series(generator.random(rows) < 0.05), None
            ),
            "ratio": generator.random(rows).round(6),
            "visits": generator.poisson(4, rows),
            "town": generator.choice(towns, rows),
            "plan": generator.choice(["basic", "plus", "family", "business"], rows),
            "member": generator.random(rows) < 0.3,
            "joined": np.datetime64("2015-01-01") + generator.integers(3000, size=rows),
            "seen": (np.datetime64("2023-01-01T00:00:00") + generator.integers(5e7, size=rows)).astype(
                "datetime64[ms]"
            ),
            "churned": np.where(np.log(income) - age / 50 + generator.normal(size=rows) > 9.5, "yes", "no"),
        }
    )
    frame.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")


def write_classes(path: Path, classes: int) -> None:
    import numpy as np
    import polars as pl

    y = np.arange(10 * classes) % classes
    x = np.random.default_rng(0).normal(size=(len(y), 4)).round(4)
    pl.DataFrame(x, list("abcd")).with_columns(label="c" + pl.Series(y).cast(pl.String)).write_csv(path)


def write_apart(write: Callable[[Path, int], None], path: Path, size: int) -> None:
    """Write in another process, since a command inherits the peak memory of the process that starts it."""
    process = multiprocessing.Process(target=write, args=(path, size))
    process.start()
    process.join()


def measure(command: list[str], repeats: int = 1) -> Cost:
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(command, stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode not in (0, PAUSED):
                output.seek(0)
                sys.exit(f"{' '.join(command)} failed:\n{output.read().decode()[-3000:]}")
        costs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6))
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def train(file: str, target: str, *options: str) -> list[str]:
    return [*RUNNER, "train", "config.yaml", f"data.path={file}", f"data.target={target}", "--quiet", *options]


def table_costs(rows: int, repeats: int) -> dict[str, Cost]:
    file = f"{rows}.csv"
    write_apart(write_table, Path(file), rows)
    if not Path("trained").exists():
        measure(train(file, "churned", "--run-dir", "trained"))
    return {
        "read_csv": measure([sys.executable, "-c", READ_CSV, file], max(5, repeats)),
        "to the first step": measure(train(file, "churned", "--pause-at-step", "1"), repeats),
        "predict to a CSV": measure([*RUNNER, "predict", "trained", file, "--keep", "id", "-o", "out.csv"], repeats),
    }


def compare_with_read_csv(sizes: list[int], repeats: int) -> None:
    start_up = table_costs(FEW_ROWS, repeats)
    table = [["rows", "job", "CPU seconds", "times read_csv", "peak MB"]]
    for rows in sizes:
        costs = table_costs(rows, repeats)
        seconds = {job: cost.cpu_seconds - start_up[job].cpu_seconds for job, cost in costs.items()}
        for job, cost in costs.items():
            ratio = seconds[job] / seconds["read_csv"]
            table.append([f"{rows:,}", job, f"{seconds[job]:.2f}", f"{ratio:.1f}", f"{cost.megabytes:,.0f}"])
    print_table(table)
    print("Start-up:", "; ".join(f"{job} {c.cpu_seconds:.1f} s, {c.megabytes:,.0f} MB" for job, c in start_up.items()))


def evaluate_many_classes(most: int) -> None:
    table = [["classes", "evaluate: CPU seconds", "peak MB"]]
    for classes in (most // 10, most):
        write_apart(write_classes, Path(f"c{classes}.csv"), classes)
        measure(train(f"c{classes}.csv", "label", "training.steps=10", "--run-dir", f"c{classes}"))
        cost = measure([*RUNNER, "evaluate", f"c{classes}"])
        table.append([f"{classes:,}", f"{cost.cpu_seconds:.1f}", f"{cost.megabytes:,.0f}"])
    print()
    print_table(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[200_000, 2_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--classes", type=int, default=10_000, help="0 leaves evaluate out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        model = "model: {name: mlp, units: [128, 64]}"
        Path("config.yaml").write_text(f"data: {{name: table}}\n{model}\ntraining: {{epochs: 1, batch_size: 128}}\n")
        if options.rows:
            compare_with_read_csv(options.rows, options.repeats)
        if options.classes:
            evaluate_many_classes(options.classes)


if __name__ == "__main__":
    main()
