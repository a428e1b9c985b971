"""Kill real training processes at random moments, and check that every run still ends bit-identical. POSIX only.

Each process runs `runner train --resume` until SIGKILL hits it. They are forked from one that has imported TensorFlow,
so that the kills land in starting, resuming, training, saving and pruning, and not mostly in that import.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import runner
from runner import runtime
from runner.cli import app
from runner.rundir.folder import RunFolder
from runner.rundir.lock import OWNER_FILE

CONFIG = """
data: digits
model: {name: mlp, units: [256, 128], dropout: 0.2, batch_norm: true}
optimizer: {learning_rate: 0.02, use_ema: true, ema_momentum: 0.9}
training: {epochs: 40, metrics: [accuracy, f1], log_every_steps: 9}
hooks:
  lr_decay: {patience: 2}
  early_stopping: {patience: 8}
  checkpoint: {every_steps: 7, keep: 2}
  tensorboard:
"""
COMPARED = ("status", "stop_reason", "step", "best", "test", "events", "checkpoints", "weights_sha256")


def launch(config: Path, run_dir: Path, kill_after: float | None, from_lock: bool = False) -> bool:
    """Whether the process was killed before it could finish. The delay counts from its taking the lock, or its
    writing run.json, so that the kills land alike on a quick machine and on a busy one.
    """
    sign = run_dir / (OWNER_FILE if from_lock else "run.json")
    before = written_at(sign)
    pid = os.fork()
    if pid == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        try:
            app(["train", str(config), "--run-dir", str(run_dir), "--resume", "--quiet"])
        except SystemExit as end:
            os._exit(int(end.code or 0))
        os._exit(1)
    if kill_after is not None:
        while written_at(sign) == before and not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            time.sleep(0.001)
        time.sleep(kill_after)
        os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code not in (0, -signal.SIGKILL):
        sys.exit(f"FAILED: {run_dir.name} exited with {code}")
    return code != 0


def written_at(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return None


def outcome(run_dir: Path) -> dict[str, Any]:
    stats, store = runner.load_run(run_dir).stats, RunFolder(run_dir).checkpoints
    arrays = store.load(store.steps()[-1]).arrays
    logs = {name: [row | {"seconds": 0} for row in stats[name]] for name in ("history", "training_log")}
    return (
        {key: stats[key] for key in COMPARED} | logs | {group: [a.tobytes() for a in arrays[group]] for group in arrays}
    )


def where_it_died(run_dir: Path) -> str:
    if not (run_dir / "run.json").exists():
        return "before the run existed"
    status = runner.load_run(run_dir).status
    if status not in ("crashed", "stopped", "completed"):
        sys.exit(f"FAILED: after a kill, {run_dir.name} is {status}")
    return "in a write or a prune" if any(run_dir.rglob("*.partial")) else "elsewhere"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}", flush=True)
    chance, kills, runs = random.Random(arguments.seed), Counter[str](), 0
    runtime.choose_onednn("auto")
    runtime.import_tensorflow()
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        config = home / "config.yaml"
        config.write_text(CONFIG)
        launch(config, home / "whole", None)
        expected = outcome(home / "whole")
        loop = runner.load_run(home / "whole").stats["seconds"]
        while kills.total() < arguments.kills:
            runs += 1
            run_dir = home / f"run-{runs}"
            # At most a fifth of the loop, so that each run takes several kills.
            while launch(config, run_dir, chance.uniform(0, loop / 5), from_lock=chance.random() < 0.2):
                kills[where_it_died(run_dir)] += 1
            found = outcome(run_dir)
            if different := [key for key in expected if found.get(key) != expected[key]]:
                sys.exit(f"FAILED: {run_dir.name} differs in {', '.join(different)}")
            print(f"run {runs} is identical; {kills.total()} kills so far", flush=True)
    print(f"seed {arguments.seed}: {kills.total()} kills in {runs} runs, all bit-identical. Killed: {dict(kills)}")


if __name__ == "__main__":
    main()
