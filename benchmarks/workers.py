"""What synchronising two local workers costs for each step.

The baseline is two unconnected runs at once, each with one thread and half of every batch: the same arithmetic on the
same cores, without the exchange.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median

from measuring import RUNNER, print_table, run, spread, step_microseconds
from workloads import WORKLOADS, Workload

import runner

REPEATS = 3
EPOCH_STEPS = {"tiny": 400, "mlp": 200, "cnn": 40}


def step_time(workload: Workload, folder: Path, *arguments: str) -> float:
    with tempfile.TemporaryDirectory() as run_dir:
        run([RUNNER, "train", "config.yaml", "training.compile=graph", "--run-dir", run_dir, *arguments], folder)
        return step_microseconds([row["seconds"] for row in runner.load_run(run_dir).history], workload.epoch_steps)


def measure(workload: Workload, folder: Path) -> list[str]:
    half = replace(workload, rows=workload.rows // 2, batch_size=workload.batch_size // 2)
    workload.write(folder / "whole")
    half.write(folder / "half")
    one, apart, joined = [], [], []
    for _ in range(REPEATS):
        one.append(step_time(workload, folder / "whole"))
        with ThreadPoolExecutor(2) as pool:
            apart.append(max(pool.map(lambda _: step_time(half, folder / "half", "training.threads=1"), range(2))))
        joined.append(step_time(workload, folder / "whole", "--processes", "2"))
    return [workload.name, spread(one), spread(apart), spread(joined), f"{median(joined) - median(apart):,.0f}"]


if __name__ == "__main__":
    rows = [["µs a step", "one process", "two, unconnected", "two workers", "synchronising"]]
    with tempfile.TemporaryDirectory() as name:
        for each in WORKLOADS.values():
            rows.append(measure(replace(each, rows=EPOCH_STEPS[each.name] * each.batch_size, epochs=4), Path(name)))
    print_table(rows)
