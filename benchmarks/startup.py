"""How soon commands answer and training begins, and a whole small run beside the same job written with `fit`."""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from measuring import RUNNER, print_table, run, spread

import runner

ROOT = Path(__file__).absolute().parents[1]
REPEATS = 5
# Both end the process at once, so that neither is charged for Python's own clean-up.
IMPORT = "import os, tensorflow; os._exit(0)"
FIRST_STEP = """
import os
from runner.training.loop import Loop
Loop._train_steps = lambda loop, state: os._exit(0)
from runner.cli import main
main()
"""


def with_long_history(source: Path, folder: Path) -> None:
    log = shutil.copytree(source, folder) / "metrics.jsonl"
    history = runner.load_run(source).history
    rows = (history[n % len(history)] | {"kind": "validation", "epoch": n + 1, "step": n + 1} for n in range(10_000))
    log.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, train = Path(name), ["train", ROOT / "configs/digits.yaml"]
        run([RUNNER, *train, "--run-dir", "done"], folder)
        epochs = str(len(runner.load_run(folder / "done").history))
        with_long_history(folder / "done", folder / "long")
        many = [shutil.copytree(folder / "done", folder / f"copy-{n}") for n in range(200)]
        commands = {
            "`import tensorflow`": [sys.executable, "-c", IMPORT],
            "`runner train configs/digits.yaml`, to its first step": [sys.executable, "-c", FIRST_STEP, *train],
            "the same, to its end": [RUNNER, *train],
            f"the same {epochs} epochs with `fit`": [sys.executable, ROOT / "benchmarks/peers/keras_digits.py", epochs],
            "`runner --help`": [RUNNER, "--help"],
            "`runner stats`": [RUNNER, "stats", "done"],
            "`runner stats`, 10,000 validations": [RUNNER, "stats", "long"],
            "`runner compare`, 200 runs": [RUNNER, "compare", *many],
        }
        time.sleep(2)  # for the copies to reach the disk
        rounds = [{label: run(command, folder).seconds for label, command in commands.items()} for _ in range(REPEATS)]
    print_table([["command", "seconds"], *([label, spread([each[label] for each in rounds], 2)] for label in commands)])


if __name__ == "__main__":
    main()
