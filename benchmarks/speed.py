"""`runner train` and `runner.fit` beside `keras.Model.fit` and PyTorch Lightning, taking turns on the same jobs."""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from measuring import RUNNER, Cost, print_table, run, spread, step_microseconds
from workloads import FASHION, WORKLOADS, Workload

import runner

PEERS = Path(__file__).absolute().with_name("peers")
MATRIX_RATE = """
import timeit, tensorflow as tf
a = tf.random.normal((3072, 3072))
print(2 * 3072**3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=8)))
"""


@dataclass(frozen=True)
class Result:
    step: float  # microseconds
    cost: Cost
    accuracy: float


def train_with_runner(workload: Workload, folder: Path) -> Result:
    shutil.rmtree(folder / "run", ignore_errors=True)
    cost = run([RUNNER, "train", "config.yaml", "--run-dir", "run"], folder)
    history = runner.load_run(folder / "run").history
    ends = [row["seconds"] for row in history]
    return Result(step_microseconds(ends, workload.epoch_steps), cost, history[-1]["val_accuracy"])


def train_with_peer(command: list[Any], environment: dict[str, str], workload: Workload, folder: Path) -> Result:
    cost = run(command, folder, environment)
    result = json.loads((folder / "result.json").read_text())
    return Result(step_microseconds(result["epoch_ends"], workload.epoch_steps), cost, result["accuracy"])


def fit(steps: int = 0, xla: bool = False, onednn: bool = False) -> Callable[[Workload, Path], Result]:
    """Without `steps`, all is left at its default."""
    settings = {"steps_per_execution": steps, "jit_compile": xla} if steps else {}
    command = [sys.executable, PEERS / "keras_fit.py", "job.json", json.dumps(settings)]
    return partial(train_with_peer, command, {"TF_ENABLE_ONEDNN_OPTS": str(int(onednn))} if steps else {})


def best_fit(workload: Workload, folder: Path, data: Path) -> dict[str, Any]:
    """Every mix gets a short trial, and the quickest three a second one."""
    trial = replace(workload, epochs=3) if workload.name != "cnn" else replace(workload, epochs=2, rows=64 * 128)
    trial.write(folder, data)
    mixes = itertools.product((32, 256), (False, True), (False, True))
    times = {mix: fit(*mix)(trial, folder).step for mix in mixes}
    again = {mix: min(times[mix], fit(*mix)(trial, folder).step) for mix in sorted(times, key=times.__getitem__)[:3]}
    return dict(zip(("steps", "xla", "onednn"), min(again, key=again.__getitem__), strict=True))


def matrix_rate() -> float:
    """Operations per second in a large product, with the better of TensorFlow's two kernels."""
    runs = (["env", f"TF_ENABLE_ONEDNN_OPTS={onednn}", sys.executable, "-c", MATRIX_RATE] for onednn in (0, 1))
    return max(float(subprocess.run(each, capture_output=True, check=True).stdout) for each in runs)


def compare(workload: Workload, folder: Path, arguments: argparse.Namespace, peak: float) -> None:
    mix = best_fit(workload, folder, arguments.data)
    script = partial(train_with_peer, [sys.executable, PEERS / "runner_fit.py", "job.json"], {})
    contenders = {"runner": train_with_runner, "runner.fit": script, "fit": fit(), "fit at its best": fit(**mix)}
    if subprocess.run([arguments.lightning, "-c", "import lightning"], capture_output=True).returncode == 0:
        contenders["Lightning"] = partial(
            train_with_peer, [arguments.lightning, PEERS / "lightning_fit.py", "job.json"], {}
        )
    workload.write(folder, arguments.data)
    rounds = [{name: train(workload, folder) for name, train in contenders.items()} for _ in range(arguments.repeats)]
    rows = [[workload.name, "µs a step", "runner's lead", "process, s", "peak MB", "matrix rate", "accuracy"]]
    for name in contenders:
        results = [each[name] for each in rounds]
        steps = [result.step for result in results]
        rate = workload.epoch_operations / workload.epoch_steps / median(steps) * 1e6
        lead = median(steps) / median(each["runner"].step for each in rounds)
        costs = spread([each.cost.seconds for each in results], 1), f"{median(r.cost.megabytes for r in results):,.0f}"
        accuracy = median(result.accuracy for result in results)
        rows.append([name, spread(steps), f"{lead:.2f}×", *costs, f"{rate / peak:.0%}", f"{accuracy:.3f}"])
    print(f"{workload.name}: {workload.epochs} epochs of {workload.epoch_steps} steps; fit is best with {mix}\n")
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, default=FASHION, help="the folder of Fashion-MNIST's .gz files")
    parser.add_argument("--lightning", default=sys.executable, help="a Python that has Lightning, if any has")
    arguments = parser.parse_args()
    peak = matrix_rate()
    print(f"A large matrix product reaches {peak / 1e9:.0f} GFLOP/s. Medians of {arguments.repeats}, with the range.\n")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only:
            compare(WORKLOADS[name], Path(folder), arguments, peak)


if __name__ == "__main__":
    main()
