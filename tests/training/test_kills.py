"""A kill before each and every write. The folder is copied at that instant, which is all that a kill would leave."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import runner
from runner.training.checkpointer import CheckpointWriter
from tests.helpers import SMALL, assert_same_run, cli, resume, train, write

pytestmark = pytest.mark.slow

CONFIG = SMALL | {
    "model": {"name": "mlp", "units": [4], "dropout": 0.1},
    "training": {"epochs": 2, "batch_size": 512},
    "hooks": {"checkpoint": {"keep": 1}},
}
WRITES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate")
_listeners = []


def _audit(event, arguments):
    if _listeners and (event in WRITES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
        _listeners[0]()


sys.addaudithook(_audit)


class Wreckage:
    """Collects each different state that a folder goes through, and the same with its unfinished files cut short."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.copies = {}

    def __enter__(self):
        _listeners.append(self.copy)
        return self.copies

    def __exit__(self, *error):
        _listeners.clear()

    def copy(self):
        _listeners.clear()
        files = sorted(self.folder.rglob("*"))
        state = tuple(
            (str(file), file.stat().st_ino if file.suffix != ".jsonl" else file.stat().st_size) for file in files
        )
        if self.folder.exists() and state not in self.copies:
            copy = self.copies[state] = shutil.copytree(self.folder, Path(f"wreck-{len(self.copies)}"))
            for file in copy.rglob("*"):
                if file.is_file() and ".partial" in str(file):
                    os.truncate(file, file.stat().st_size // 2)
        _listeners.append(self.copy)


@pytest.fixture
def saves_in_step(monkeypatch):
    """So that nothing else writes while the folder is copied."""
    save = CheckpointWriter.save
    monkeypatch.setattr(CheckpointWriter, "save", lambda saver, *arguments: (save(saver, *arguments), saver.wait()))


def test_a_kill_at_any_write_of_a_start_a_save_a_prune_or_a_resume_loses_nothing(saves_in_step):
    config = write("config.yaml", yaml.safe_dump(CONFIG))
    whole = train(config)
    with Wreckage("run") as copies:
        resume(train(config, run_dir="run", pause_at_step=2))
    names = {file.name for copy in copies.values() for file in copy.rglob("*.partial")}
    assert {".run.json.partial", ".step-00000002.partial", ".step-00000006.partial", ".stats.json.partial"} <= names
    statuses = set()
    for copy in copies.values():
        statuses.add(runner.load_run(copy).status if (copy / "run.json").exists() else None)
        result = cli("train", config, "--run-dir", copy, "--resume", "--quiet")
        assert (result.exit_code, result.stderr) == (0, ""), copy
        assert_same_run(runner.load_run(copy), whole)
        assert runner.load_run(copy).stats["checkpoints"] == whole.stats["checkpoints"], copy
    assert statuses == {None, "crashed", "paused", "completed"}


def test_killed_before_the_first_checkpoint_it_starts_from_step_0_and_says_so():
    class Copy(runner.Hook):
        def after_validation(self, context):
            if context.split == "validation" and context.global_step == 10:
                shutil.copytree(context.run_dir, "killed")

    whole = train(SMALL, hooks=[Copy()])
    assert "crashed" in cli("stats", "killed").stdout
    assert "No checkpoint yet: starting from step 0" in cli("resume", "killed").stderr
    assert_same_run(runner.load_run("killed"), whole)
