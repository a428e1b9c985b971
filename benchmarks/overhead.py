"""What the live display, the log and the checkpoints cost on mlp, and whether memory grows in a million steps."""

import os
import pty
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import quantiles

from measuring import RUNNER, print_table, spread, step_microseconds
from workloads import WORKLOADS

import runner

BLOCK, PAIRS = 4, 25  # epochs in a row with or without, and how often each
# The command, with all that it shows and writes turned off in every other block. Taking turns within one process
# cancels a drift in the machine's speed that is larger than the effect.
TAKING_TURNS = f"""
from pathlib import Path
from rich.live import Live
from runner.cli import main
from runner.rundir.metrics_log import MetricsLog
from runner.training.checkpointer import Checkpointer

ends, save, append, refresh = [], Checkpointer.save, MetricsLog.append, Live.refresh
is_on = lambda: len(ends) // {BLOCK} % 2 == 0

def record(log, kind, row):
    ends.append(row["seconds"])
    is_on() and append(log, kind, row)

MetricsLog.append = record
Checkpointer.save = lambda *arguments, **options: is_on() and save(*arguments, **options)
Live.refresh = lambda live: is_on() and refresh(live)
try:
    main()
finally:
    Path("ends").write_text(" ".join(map(str, ends)))
"""


def in_terminal(command: list[str], folder: Path) -> None:
    ours, theirs = pty.openpty()

    def drain() -> None:
        with suppress(OSError):
            while os.read(ours, 2**16):
                continue

    threading.Thread(target=drain, daemon=True).start()
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "40"}
    subprocess.run(command, cwd=folder, env=environment, stdout=theirs, stderr=theirs, check=True)
    os.close(theirs)


def bookkeeping(folder: Path) -> None:
    workload = replace(WORKLOADS["mlp"], epochs=2 * BLOCK * PAIRS)
    workload.write(folder)
    in_terminal([sys.executable, "-c", TAKING_TURNS, "train", "config.yaml"], folder)
    ends = list(map(float, (folder / "ends").read_text().split()))
    # An epoch's row and checkpoint fall into the next one's time, so each block's first epoch is left out.
    blocks = [step_microseconds(ends[n : n + BLOCK], workload.epoch_steps) for n in range(0, len(ends), BLOCK)]
    shown, bare = blocks[::2], blocks[1::2]
    print_table([["mlp", "µs a step"], ["display, log, checkpoints", spread(shown)], ["none", spread(bare)]])
    costs = [with_them / without - 1 for with_them, without in zip(shown, bare, strict=True)]
    low, middle, high = quantiles(costs)
    print(f"They cost {middle:.1%}; half of the {PAIRS} pairs lie between {low:.1%} and {high:.1%}.\n")


def memory(folder: Path) -> None:
    replace(WORKLOADS["tiny"], epochs=600).write(folder)
    command = [RUNNER, "train", "config.yaml", "training.steps=1000000", "--run-dir", "long", "--quiet"]
    process, sizes = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL), {}
    while process.poll() is None:
        time.sleep(0.5)
        with suppress(runner.RunnerError, OSError, TypeError):  # before the folder exists, and after the process
            step = runner.load_run(folder / "long").stats["step"]
            size = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
            sizes.setdefault(step // 100_000, (step, int(size) * 1024 / 1e6))
    marks = [sizes[key] for key in sorted(sizes) if 0 < key < 10]
    print_table([["tiny, at step", "MB in use"], *([f"{step:,}", f"{size:,.0f}"] for step, size in marks)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        bookkeeping(Path(name))
        memory(Path(name))
