"""What the tests share."""

import itertools
import shutil
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import runner
from runner.cli import app
from runner.config.compose import compose
from runner.config.sections import check_config
from runner.data.prepare import prepare_data
from runner.display.console import progress_console
from runner.display.live.reporter import Reporter
from runner.plugins.registry import DATA, MODELS
from runner.rundir.folder import RunFolder
from runner.training import start
from runner.training.launch import Launch

ROOT = Path(__file__).parents[1]
_numbers = itertools.count()

# Everything that has state is on. An epoch is 20 steps, the last of them short.
STATEFUL = {
    "name": "stateful",
    "data": "digits",
    "model": {"name": "mlp", "units": [24], "dropout": 0.2, "batch_norm": True},
    "optimizer": {"name": "adam", "learning_rate": 0.05},
    "training": {"epochs": 30, "batch_size": 64},
    "hooks": {"lr_decay": {"patience": 2}, "early_stopping": {"patience": 5}},
}
SMALL = {"data": "digits", "model": {"name": "mlp", "units": [8]}, "training": {"epochs": 3, "batch_size": 128}}


def train(config=SMALL, *overrides, run_dir=None, **options):
    return runner.train(config, run_dir or f"run-{next(_numbers)}", overrides, **{"quiet": True} | options)


def resume(run, *overrides, **options):
    return runner.resume(getattr(run, "path", run), overrides, **{"quiet": True} | options)


def copy_of(run, folder=None):
    return runner.load_run(shutil.copytree(run.path, folder or f"run-{next(_numbers)}"))


def train_on(data, model="mlp", *overrides, **options):
    """Train for two epochs on a `runner.Data`, with a built-in model or one made by a function."""
    for registry in (DATA, MODELS):
        registry.components.pop("given", None)
    runner.register_data("given")(lambda: data)
    if callable(model):
        runner.register_model("given")(model)
    config = {"data": "given", "model": "given" if callable(model) else model, "training": {"epochs": 2}}
    return train(config, *overrides, **options)


def dry_run(config, *overrides):
    """Return the plan of a run."""
    return start.dry_run(compose(config, overrides), None, Launch(Reporter(progress_console()), []))[0]


def prepare(**data):
    return prepare_data(check_config(compose({"data": data, "model": "mlp"})))


def checkpoint(run, step=None):
    store = RunFolder(Path(getattr(run, "path", run))).checkpoints
    return store.load(store.steps()[-1] if step is None else step)


def timeless(rows):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows]


def assert_same_run(actual, expected):
    """Every variable, history value, event and result, bit for bit."""
    ours, theirs = actual.stats, expected.stats
    assert theirs["history"]
    for log in ("history", "training_log"):
        assert timeless(ours[log]) == timeless(theirs[log])
    for key in ("status", "stop_reason", "step", "best", "best_training_loss", "learning_rate", "test", "events"):
        assert ours[key] == theirs[key], key
    for key in ("weights_sha256", "calibration", "threshold"):
        assert ours[key] == theirs[key], key
    for step in (None, (theirs["best"] or {}).get("step")):
        one, other = checkpoint(actual, step), checkpoint(expected, step)
        assert one.arrays.keys() == other.arrays.keys()
        for group, arrays in other.arrays.items():
            assert [array.tobytes() for array in one.arrays[group]] == [array.tobytes() for array in arrays], group


def assert_resumes_exactly(start, pause_at=7, hooks=list):
    """`start` takes the options of `runner.train`. Returns the uninterrupted run."""
    whole = start(hooks=hooks())
    paused = start(hooks=hooks(), pause_at_step=pause_at)
    assert (paused.status, paused.stats["step"]) == ("paused", pause_at)
    assert_same_run(resume(paused, hooks=hooks()), whole)
    return whole


def blobs(rows=120, classes=3, features=5, seed=0):
    generator = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    centres = np.random.default_rng(0).normal(size=(classes, features))
    return (centres[y] + generator.normal(size=(rows, features))).astype("float32"), y


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def files_with(*texts, under):
    """The files whose name or content has any of the texts, also inside an archive."""

    def content(file):
        if not zipfile.is_zipfile(file):
            return file.read_bytes()
        with zipfile.ZipFile(file) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    files = [file for file in Path(under).rglob("*") if file.is_file()]
    return [file for file in files if any(text.encode() in bytes(file) + content(file) for text in texts)]


def cli(*arguments):
    """The command, in this process."""
    return CliRunner().invoke(app, [str(each) for each in arguments], prog_name="runner", catch_exceptions=False)


def command(*arguments):
    return [sys.executable, "-m", "runner", *map(str, arguments)]


def cli_process(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, **options)


class Recorder(runner.Hook):
    """Keeps all that it observes."""

    def __init__(self, *fetches):
        self.fetches = fetches
        self.deliveries = []

    def observe(self, context, values):
        self.deliveries.append(values)

    def all(self, name):
        return np.concatenate([values[name] for values in self.deliveries])
