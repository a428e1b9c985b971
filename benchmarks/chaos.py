"""Kill real training processes at random moments, and check that every run still ends bit-identical. POSIX only.

Each process starts or resumes its run until SIGKILL hits it. They are forked from one that has imported TensorFlow,
so that the kills land in starting, resuming, training, saving and pruning, and not mostly in that import.

With --mirror, each kill takes the run's folder with it, and the next process has only the copy on an S3 server.
"""

import argparse
import math
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from chaos_jobs import JOBS, Train
from mirror import s3_server

import runner
from runner import runtime
from runner.rundir.folder import RunFolder
from runner.rundir.lock import OWNER_FILE

COMPARED = ("status", "stop_reason", "step", "best", "test", "events", "checkpoints", "weights_sha256", "threshold")


def launch(train: Train, run_dir: Path, kill_after: float | None, from_lock: bool = False) -> float | None:
    """Return the seconds that the process took to finish, or None if it was killed first.

    Both count from its taking the lock, or its writing run.json, so that the kills land alike on any machine.
    """
    sign = run_dir / (OWNER_FILE if from_lock else "run.json")
    before = written_at(sign)
    pid = os.fork()
    if pid == 0:
        os._exit(exit_code_of(train, run_dir))
    while written_at(sign) == before and not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        time.sleep(0.001)
    started = time.monotonic()
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code not in (0, -signal.SIGKILL):
        sys.exit(f"FAILED: {run_dir} exited with {code}")
    return None if code else time.monotonic() - started


def exit_code_of(train: Train, run_dir: Path) -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        train(run_dir)
    except SystemExit as end:
        return int(end.code or 0)
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def written_at(file: Path) -> int | None:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return None


def outcome(run_dir: Path) -> dict[str, Any]:
    """Return the results, the logs and every array of the last checkpoint, of the run and of each fold."""
    stats, store = runner.load_run(run_dir).stats, RunFolder(run_dir).checkpoints
    found = {key: stats[key] for key in (*COMPARED, "calibration", "inexact")}
    found |= {name: [row | {"seconds": 0} for row in stats[name]] for name in ("history", "training_log")}
    found |= {"media": sorted(file.name for file in run_dir.glob("media/*.png"))}
    for step in store.steps()[-1:]:
        found |= {group: [each.tobytes() for each in arrays] for group, arrays in store.load(step).arrays.items()}
    for fold in stats.get("folds", ()):
        found |= {f"{fold['path']}: {key}": value for key, value in outcome(run_dir / fold["path"]).items()}
    return found


def where_it_died(run_dir: Path) -> str:
    if not (run_dir / "run.json").exists():
        return "before the run existed"
    status = runner.load_run(run_dir).status
    if status not in ("crashed", "stopped", "completed"):
        sys.exit(f"FAILED: after a kill, {run_dir} is {status}")
    return "in a write or a prune" if any(run_dir.rglob("*.partial")) else "elsewhere"


def torment(train: Train, home: Path, least: int, chance: random.Random) -> tuple[Counter[str], int]:
    """Kill runs of one job until there have been so many kills. Returns where they landed, and the number of runs."""
    seconds = launch(train, home / "whole", None) or 0
    expected, kills, runs = outcome(home / "whole"), Counter[str](), 0
    while kills.total() < least:
        runs += 1
        run_dir, most = home / f"run-{runs}", seconds / 5  # so that each run takes several kills
        while launch(train, run_dir, chance.uniform(0, most), from_lock=chance.random() < 0.2) is None:
            kills[where_it_died(run_dir)] += 1
            most *= 1.05  # a run must get past a long stretch without a checkpoint in the end
        found = outcome(run_dir)
        if different := [key for key in expected if found.get(key) != expected[key]]:
            sys.exit(f"FAILED: {run_dir} differs from {home / 'whole'} in {', '.join(different)}")
    return kills, runs


def torment_machines(
    train: Train, home: Path, least: int, chance: random.Random, bucket: str
) -> tuple[Counter[str], int]:
    """Do the same, but delete the folder after each kill."""
    launch(train, home / "whole", None)
    expected, kills, runs = outcome(home / "whole"), Counter[str](), 0
    while kills.total() < least:
        runs += 1
        run_dir, most = home / f"run-{runs}", 1.5
        mirrored = partial(train, mirror=f"{bucket}/{home.name}/{run_dir.name}")
        while where := vanish(mirrored, run_dir, chance, most):
            kills[where] += 1
            most *= 1.05
        shutil.rmtree(run_dir)
        launch(mirrored, run_dir, None)  # which only fetches the finished run
        found = outcome(run_dir)
        if different := [key for key in expected if found.get(key) != expected[key]]:
            sys.exit(f"FAILED: {run_dir} differs from {home / 'whole'} in {', '.join(different)}")
        print(f"  {kills.total()} kills so far: {dict(kills)}", flush=True)
    return kills, runs


def vanish(train: Train, run_dir: Path, chance: random.Random, most: float) -> str | None:
    """Kill a process once it fetches or trains, and delete its folder. Returns what it did, unless it had ended."""
    pid, in_fetch = os.fork(), chance.random() < 0.1
    if pid == 0:
        os._exit(exit_code_of(train, run_dir))
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        is_training = (run_dir / OWNER_FILE).exists() and time.time_ns() - (
            written_at(run_dir / "stats.json") or 0
        ) < 1e8
        if is_training or (in_fetch and (run_dir / ".fetch.partial").exists()):
            time.sleep(chance.uniform(0, most if is_training else 0.1))
            break
        time.sleep(0.01)
    senders = psutil.Process(pid).children()
    for each in (pid, *(sender.pid for sender in senders)):
        with suppress(ProcessLookupError):
            os.kill(each, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code not in (0, -signal.SIGKILL):
        sys.exit(f"FAILED: {run_dir} exited with {code}")
    if code == 0:
        return None
    doing = {".fetch.partial": "in a fetch", ".mirror.partial": "in an upload", "": "between uploads"}
    where = next(text for name, text in doing.items() if (run_dir / name).exists())
    shutil.rmtree(run_dir)
    return where


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="at least so many, shared among the jobs")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), help="some of the jobs")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--mirror", action="store_true", help="delete the folder too; needs `make test-extras`")
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}", flush=True)
    chance, total = random.Random(arguments.seed), Counter[str]()
    runtime.choose_onednn("auto")
    runtime.import_tensorflow()
    with s3_server() if arguments.mirror else nullcontext() as bucket:
        names = [name for name in arguments.only if not (bucket and name == "fit_with_callbacks")]  # it has no mirror
        for name in names:
            home = Path(tempfile.mkdtemp(prefix=f"{name}-"))  # which stays if the job fails
            kill = partial(torment_machines, bucket=bucket) if bucket else torment
            kills, runs = kill(JOBS[name](home), home, math.ceil(arguments.kills / len(names)), chance)
            print(f"{name}: {kills.total()} kills in {runs} runs, all bit-identical", flush=True)
            total += kills
            shutil.rmtree(home)
    print(f"seed {arguments.seed}: {total.total()} kills, and no bit changed. Killed: {dict(total)}")


if __name__ == "__main__":
    main()
