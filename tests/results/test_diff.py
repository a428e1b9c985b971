"""`runner diff` and `runner reproduce`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from runner.runs import reproduce
from tests.helpers import blobs, cli, resume, train, write

CONFIG = {
    "data": {"name": "arrays", "path": "data.npz"},
    "model": {"name": "mlp", "units": [4]},
    "optimizer": {"schedule": "cosine"},
    "training": {"epochs": 2, "batch_size": 21, "log_every_steps": 1},
    "plugins": ["mine.py"],
}


@pytest.fixture
def run():
    x, y = blobs()
    np.savez("data.npz", x_train=x, y_train=y)
    write("mine.py", "SIZE = 1\n")
    return train(CONFIG, run_dir="a", pause_at_step=3)


@pytest.fixture
def in_this_process(monkeypatch):
    """Spares each leg the import of TensorFlow. tests/extras/test_reproduce.py starts the processes."""
    monkeypatch.setattr(reproduce, "_run", lambda command, _: cli(*command[4:]).exit_code)


def everything_in(folder):
    return {file: (file.stat().st_mtime_ns, file.is_file() and file.read_bytes()) for file in Path(folder).rglob("*")}


def test_diff_names_what_differs_and_the_first_step(run):
    shutil.copytree("a", "b")
    write("mine.py", "SIZE = 2  # \x1b[2J\n")
    resume("b", "optimizer.learning_rate=0.1", reload_plugins=True)
    resume("a")
    record = json.loads(Path("b/run.json").read_text())
    record["resumes"][-1]["versions"]["keras"], record["resumes"][-1]["hardware"]["processor"] = "0.1", "abacus"
    record["data_fingerprint"]["splits"]["test"] = "other"
    Path("b/run.json").write_text(json.dumps(record))
    found = json.loads(cli("diff", "a", "b", "--json").stdout)
    assert (found["first_step"], found["same_weights"]) == (4, False)
    assert found["settings"]["optimizer.learning_rate"] == [0.001, 0.1]
    assert [list(found[part]) for part in ("flags", "code", "data", "packages", "machine")] == [
        *([], ["mine.py"], ["splits.test"], ["keras"], ["processor"])
    ]
    shown = cli("diff", "a", "b").stdout
    assert all(each in shown for each in ("-SIZE = 1", "+SIZE = 2  # \\x1b[2J", "part at step 4", "→ abacus"))
    same = json.loads(cli("diff", "a", "a", "--json").stdout)
    assert (same["first_step"], same["same_weights"], same["settings"], same["code"]) == (None, True, {}, {})
    assert cli("diff", "a", "nowhere").exit_code == 2


@pytest.mark.usefixtures("in_this_process")
def test_reproduce_replays_the_changes_and_blames_data_that_has_changed(run):
    resume(run, "optimizer.learning_rate=0.05", "hooks.early_stopping.patience=9")
    resume(run, "training.epochs=3")  # which stretches the schedule
    Path("mine.py").unlink()
    before = everything_in("a")
    result = cli("reproduce", "a", "--run-dir", "again")
    assert (result.exit_code, "every weight is the same, at step 12" in result.stdout) == (0, True)
    assert json.loads(cli("diff", "a", "again", "--json").stdout)["shared_steps"] == 12

    x, y = blobs(seed=1)
    np.savez("data.npz", x_train=x, y_train=y)
    result = cli("reproduce", "a", "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["reproduced"], found["first_step"], found["steps"]) == (1, False, 1, [12, 3])
    assert found["causes"][0].startswith("the data")
    Path("data.npz").unlink()
    assert [cli("reproduce", "a", *more).exit_code for more in ((), ("--run-dir", "a/inside"))] == [2, 2]
    assert everything_in("a") == before
