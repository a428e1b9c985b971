"""Write the fixtures with the released code, and record what it gives for them.

    git worktree add ../released COMMIT
    PYTHONPATH=../released python tests/released/write_fixtures.py

Only what is missing of that commit's cases is written.
Never write a fixture again to make a test pass: users have folders like these.
"""

import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import yaml

import runner

HERE = Path(__file__).resolve().parent
CHECKOUT = Path(runner.__file__).parents[1]
sys.path[:0] = [str(CHECKOUT), str(HERE.parents[1])]
importlib.import_module("tests.released").__path__ = [str(HERE)]  # beside the released tests.helpers

from tests.helpers import cli, cli_process, command  # noqa: E402
from tests.released import inputs, results, script  # noqa: E402

# Runs record their paths and the git checkout around them, so they are made in a neutral place.
SCRATCH = Path("/tmp/runner-fixtures")
PAUSED = 75

COMMON = {
    "model": {"name": "mlp", "units": [4], "activation": "tanh", "dropout": 0.1},
    "optimizer": {"name": "adam", "learning_rate": 0.01},
    "training": {"epochs": 4, "batch_size": 16, "log_every_steps": 5},
    "hooks": {"lr_decay": {"every_steps": 7}, "checkpoint": {"keep": 1}},
}
DIGITS = {"data": "digits", "training": {"epochs": 4, "batch_size": 256, "log_every_steps": 4}}


def configure(**sections):
    Path("config.yaml").write_text(yaml.safe_dump(COMMON | sections, sort_keys=False))


def pause(*arguments, step=6):
    arguments = [*arguments, "--pause-at-step", str(step)]
    sys.argv[1:] = arguments  # what the run records as its command
    result = cli(*arguments)
    assert result.exit_code == PAUSED, result.output
    print(result.stderr)


def start(**sections):
    configure(**sections)
    pause("train", "config.yaml", "--run-dir", "run")


def table(write, suffix, target):
    write(f"data.{suffix}", rows=90, seed=0)
    write(f"new.{suffix}", rows=12, seed=1)
    start(data={"name": "table", "path": f"data.{suffix}", "target": target})


def images():
    inputs.write_images("data", rows=18, seed=0)
    inputs.write_images("new", rows=6, seed=1)
    start(
        data={"name": "image_folder", "path": "data", "size": 6, "augment": ["RandomFlip"]},
        model={"name": "cnn", "filters": [2], "units": []},
        training={"epochs": 4, "batch_size": 3},
    )


def plugin():
    shutil.copy(HERE / "plugin.py", "plugin.py")
    inputs.write_arrays("new.npz", rows=6, seed=1, shape=(3,), classes=3)
    hooks = {"tally": {}, "checkpoint": {"keep": 1}}
    start(plugins=["plugin.py"], data="corners", model="two_optimizers", hooks=hooks)
    Path("plugin.py").unlink()  # the run has its copy


def fork():
    inputs.write_arrays("new.npz", rows=4, seed=1)
    configure(**DIGITS)
    pause("train", "config.yaml", "--run-dir", "parent", step=7)
    pause("resume", "parent", "--into", "run", "--checkpoint", "best", "optimizer.learning_rate=0.02", step=12)
    shutil.rmtree("parent")


def two_workers():
    inputs.write_arrays("new.npz", rows=4, seed=1)
    configure(**DIGITS)
    result = cli_process("train", "config.yaml", "--run-dir", "run", "--processes", 2, "--pause-at-step", 7)
    assert result.returncode == PAUSED, result.stderr


def sweep():
    """One trial is finished, one is paused, and two are not yet drawn."""
    inputs.write_arrays("new.npz", rows=4, seed=1)
    rates = {"min": 1e-3, "max": 1e-2, "log": True}
    configure(
        data="digits",
        training={"epochs": 4, "batch_size": 8, "steps_per_call": 1},  # slow enough to be interrupted
        hooks={"checkpoint": {"keep": 1}},
        sweep={"method": "random", "trials": 4, "parameters": {"optimizer.learning_rate": rates}},
    )
    with subprocess.Popen(command("sweep", "config.yaml", "--run-dir", "run")) as process:
        while process.poll() is None and not any(Path("run/trials/001/checkpoints").glob("step-*")):
            time.sleep(0.002)
        process.send_signal(signal.SIGTERM)
    trials = results.json_output("stats", "run")["trials"]
    assert [trial["status"] for trial in trials] == ["completed", "paused"], trials


def payments():
    inputs.write_payments("data.csv", rows=70, seed=0)
    inputs.write_payments("new.csv", rows=10, seed=1)
    start(
        data={"name": "table", "path": "data.csv", "target": "verdict"},
        optimizer={"learning_rate": 0.01, "schedule": "cosine", "use_ema": True},
        training=COMMON["training"] | {"class_weights": "balanced", "metrics": ["precision", "recall"]},
    )


def folds():
    inputs.write_clean_csv("data.csv", rows=90, seed=0)
    inputs.write_clean_csv("new.csv", rows=6, seed=1)
    configure(
        data={"name": "table", "path": "data.csv", "target": "price", "target_transform": "log"},
        model={"name": "tabular", "units": [4]},
        optimizer={"learning_rate": 0.01, "schedule": "one_cycle"},
        training={"epochs": 4, "batch_size": 8},
        cross_validation=2,
    )
    pause("train", "config.yaml", "--run-dir", "run", "--jobs", "1")


def series():
    inputs.write_series("data.csv", rows=70, seed=0)
    inputs.write_series("new.csv", rows=30, seed=1)
    data = {"name": "series", "path": "data.csv", "time": "day", "id": "shop", "target": "sold", "horizon": 3}
    start(data=data | {"lookback": 14}, model={"name": "forecaster", "units": 2})


def text():
    inputs.write_messages("data.csv", rows=90, seed=0)
    inputs.write_messages("new.csv", rows=9, seed=1)
    start(
        data={"name": "table", "path": "data.csv", "target": "mood", "columns": {"message": "text"}},
        model={"name": "tabular", "units": []},
        optimizer="sgd",
    )


def fit():
    x = np.random.default_rng(1).uniform(size=(6, 3)).astype("float32")
    np.savez("new.npz", x=x, y=x.sum(axis=1))
    sys.argv[:] = ["script.py"]
    script.main(pause_at_step=6)


def fresh_digits():
    configure(**DIGITS)


def fresh_table():
    inputs.write_clean_csv("data.csv", rows=90, seed=0)
    configure(data={"name": "table", "path": "data.csv", "target": "price"})


def record_run():
    before = {"opened": results.opened(), "used": results.used("run")}
    results.resume_to_the_end()
    assert not runner.load_run("run").stats["inexact"]
    return before | {"outcome": results.outcome("run"), "used_after": results.used("run"), "bits": results.bits("run")}


def record_and_keep(record):
    """Also keep the finished folder."""
    found = record()
    shutil.copytree("run", SCRATCH / "kept" / "finished")
    return found


def record_sweep():
    before = {"opened": results.opened(), "used": results.used("run/trials/001")}
    results.resume_to_the_end()
    runs = {path.as_posix(): path for path in sorted(Path("run/trials").iterdir())}
    trials = {name: {"outcome": results.outcome(run), "bits": results.bits(run)} for name, run in runs.items()}
    after = {"outcome": results.sweep_outcome(), "used_after": results.used("run/trials/001"), "runs": trials}
    return before | after


def record_fresh():
    results.output("train", "config.yaml", "--run-dir", "run")
    return {"outcome": results.outcome("run"), "bits": results.bits("run")}


FIRST = {
    "format_1/csv": (partial(table, inputs.write_csv, "csv", "outcome"), record_run),
    "format_1/xlsx": (partial(table, inputs.write_xlsx, "xlsx", "output"), record_run),
    "format_1/parquet": (partial(table, inputs.write_parquet, "parquet", "output"), record_run),
    "format_1/images": (images, record_run),
    "format_1/plugin": (plugin, record_run),
    "format_1/fork": (fork, record_run),
    "format_1/two_workers": (two_workers, record_run),
    "format_1/sweep": (sweep, record_sweep),
    "fresh/digits": (fresh_digits, record_fresh),
    "fresh/table": (fresh_table, record_fresh),
}
SECOND = {
    **{
        f"format_2/{make.__name__}": (make, partial(record_and_keep, record_run))
        for make in (payments, folds, series, text, fit, plugin)
    },
    "format_2/sweep": (sweep, partial(record_and_keep, record_sweep)),
}
CASES = {"6640bc2": FIRST, "799880f": SECOND}


@contextmanager
def scratch(name):
    folder = SCRATCH / name
    folder.mkdir(parents=True)
    try:
        with chdir(folder):
            yield folder
    finally:
        shutil.rmtree(folder)


def write_json(path, content):
    path.write_text(json.dumps(content, indent=1) + "\n")


def write_case(name, make, record):
    with scratch("made") as made, scratch("kept") as kept:
        with chdir(made):
            make()
        shutil.copytree(made, kept, dirs_exist_ok=True)
        # Record in yet another folder, with the first one empty, as the tests find it.
        with scratch("moved") as moved:
            for path in made.iterdir():
                path.rename(moved / path.name)
            write_json(kept / "expected.json", record())
        shutil.copytree(kept, HERE / name)


def main():
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty", "--exclude=*"], cwd=CHECKOUT, text=True)
    if commit.strip()[:7] not in CASES or "dirty" in commit:
        sys.exit(f"Put a clean checkout of a release on PYTHONPATH. {CHECKOUT} is at {commit.strip()}.")
    os.environ["PYTHONPATH"] = str(CHECKOUT)  # for subprocesses, which start in other folders
    for name, (make, record) in CASES[commit[:7]].items():
        if not (HERE / name).exists():
            write_case(name, make, record)
            print(f"Wrote {name}.", flush=True)


if __name__ == "__main__":
    main()
