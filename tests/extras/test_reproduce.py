"""`runner reproduce` with the processes that it starts, which take too long for `make test`."""

import json
import os
from pathlib import Path

import pytest

from runner.runs import reproduce
from tests.helpers import SMALL, cli, resume, train, write
from tests.script.scripts import TWO_STAGES


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(reproduce, "_run", lambda command, _: cli(*command[4:]).exit_code)


def test_it_stops_at_the_first_logged_step_that_differs():
    write("stall.py", "import os, time, runner\n@runner.register_hook('stall')\nclass Stall(runner.Hook):\n"
          f"    def trigger(self, context):\n        time.sleep(os.getpid() != {os.getpid()})")  # fmt: skip
    run = train(SMALL | {"plugins": ["stall.py"], "hooks": {"stall": None}}, "training.epochs=60")
    lines = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]
    lines[1]["loss"] += 1e-9
    (run.path / "metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    record = json.loads((run.path / "run.json").read_text())
    record["versions"]["keras"] = "3.0.0"
    (run.path / "run.json").write_text(json.dumps(record))
    result = cli("reproduce", run.path, "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["first_step"], found["causes"]) == (1, 20, ["a package (keras)"])
    assert found["steps"][1] < 600


@pytest.mark.usefixtures("in_this_process")
def test_a_script_repeats_with_its_changed_flag_and_leaves_the_users_files_alone():
    assert cli("train", write("train.py", TWO_STAGES), "--run-dir", "run", "--pause-at-step", 11).exit_code == 75
    assert cli("resume", "run", "rate=0.01").exit_code == 0
    write("result.txt", "mine")
    Path("train.py").unlink()
    assert cli("reproduce", "run").exit_code == 0
    assert Path("result.txt").read_text() == "mine"


@pytest.mark.usefixtures("in_this_process")
def test_folds_and_forks_repeat():
    folds = resume(train(SMALL, "cross_validation=2", pause_at_step=4), "optimizer.learning_rate=0.02")
    parent = train(SMALL, "hooks.time_limit.seconds=1000")
    fork = resume(parent, "optimizer.schedule=cosine", "hooks.time_limit=false", into="fork", checkpoint=10)
    assert [cli("reproduce", each.path).exit_code for each in (folds, fork)] == [0, 0]


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("more", [{"blend": ["linear"]}, {"blend": ["model", "linear"], "cross_validation": 2}])
def test_a_blend_repeats_until_its_data_changes(more):
    def table(slope):
        return str(write("t.csv", "\n".join(["x,y", *(f"{n % 11 / 3},{n % 7 + n * slope}" for n in range(60))])))

    data = {"name": "table", "path": table(0.1), "target": "y", "test_fraction": 0}
    run = train({"data": data, "model": "mlp", "training": {"epochs": 1}} | more)
    assert cli("reproduce", run.path, "--run-dir", "again").exit_code == 0
    assert Path("again/blend/weights.json").read_text() == (run.path / "blend/weights.json").read_text()
    table(0.2)
    assert "The likely cause: the data" in cli("reproduce", run.path).stdout
