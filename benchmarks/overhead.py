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
from statistics import median

from measuring import RUNNER, print_table, spread, step_microseconds
from workloads import WORKLOADS

import runner

REPEATS = 5
# The command, without anything that it writes while it trains. It prints when each epoch ended.
BARE = """
from runner.training.state import RunState
ends = []
RunState.save = lambda state, transient: setattr(state.progress, "wanted_save", None)
RunState.write = lambda state, kind, record: ends.append(record["seconds"])
from runner.cli import main
try:
    main()
finally:
    open("ends", "w").write(" ".join(map(str, ends)))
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
    workload, shown, bare = replace(WORKLOADS["mlp"], epochs=20), [], []
    workload.write(folder)
    for n in range(REPEATS):
        in_terminal([RUNNER, "train", "config.yaml", "--run-dir", f"shown-{n}"], folder)
        shown.append([row["seconds"] for row in runner.load_run(folder / f"shown-{n}").history])
        in_terminal([sys.executable, "-c", BARE, "train", "config.yaml", "--quiet"], folder)
        bare.append(list(map(float, (folder / "ends").read_text().split())))
    steps = [[step_microseconds(ends, workload.epoch_steps) for ends in side] for side in (shown, bare)]
    print_table([["mlp", "µs a step"], ["display, log, checkpoints", spread(steps[0])], ["none", spread(steps[1])]])
    print(f"They cost {median(steps[0]) / median(steps[1]) - 1:.1%}.\n")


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
