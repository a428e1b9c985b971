"""A run's folder, or one of its files, goes away before or during training."""

import json
import shutil
import time
from pathlib import Path

import pytest
import yaml

import runner
from runner.rundir.migration import FORMAT_VERSION
from tests.helpers import ROOT, SMALL, assert_same_run, cli, copy_of, resume, train, write
from tests.released import results
from tests.released.test_runs import assert_includes, unpack

CONFIG = SMALL | {"hooks": {"tensorboard": {"every_steps": 5}}}
DAMAGE = {
    "deleted": Path.unlink,
    "empty": lambda file: file.write_text(""),
    "cut": lambda file: file.write_bytes(file.read_bytes().partition(b'"requested"')[0] + b'"requested": {"na'),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    home = tmp_path_factory.mktemp("originals")
    return train(CONFIG, run_dir=home / "finished"), train(CONFIG, run_dir=home / "paused", pause_at_step=25)


@pytest.fixture
def finished(originals):
    return originals[0]


@pytest.fixture
def run(originals):
    """Paused at step 25, with checkpoints at 10, 20 and 25."""
    return copy_of(originals[1], "run")


class AtStep15(runner.Hook):
    """Acts between two checkpoints, once the first is on the disk."""

    cadence = runner.Cadence("steps", 15)

    def __init__(self, action):
        self.action = action

    def trigger(self, context):
        if context.global_step == 15:
            while not (context.run_dir / "stats.json").exists():
                time.sleep(0.01)
            self.action()

    def after_train(self, context):
        (context.run_dir / "from-the-hook").touch()


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in Path(folder).rglob("*")}


@pytest.mark.parametrize("replacement", ["nothing", "a copy", "another run"])
def test_a_run_whose_folder_is_moved_stops_and_leaves_the_old_path_alone(replacement, originals, finished):
    def move():
        Path("run").rename("moved")
        if replacement != "nothing":
            shutil.copytree("moved" if replacement == "a copy" else originals[1].path, "run")
        before.update(contents("run"))

    before = {}
    with pytest.raises(runner.RunnerError, match="run was moved, deleted or replaced"):
        train(CONFIG, run_dir="run", hooks=[AtStep15(move)])
    assert (contents("run"), Path("run").exists()) == (before, replacement != "nothing")
    assert_same_run(resume("moved"), finished)


def test_a_run_whose_folder_is_deleted_stops_and_does_not_make_it_again():
    with pytest.raises(runner.RunnerError, match="run was moved, deleted or replaced"):
        train(CONFIG, run_dir="run", hooks=[AtStep15(lambda: shutil.rmtree("run"))])
    assert not Path("run").exists()


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_restored_from_its_backup(damage, finished):
    run = copy_of(finished, "run")
    DAMAGE[damage](run.path / "run.json")
    result = cli("stats", "run")
    assert (result.exit_code, "`runner resume run` restores it" in result.stderr) == (1, True)
    assert "run.json is" in cli("compare", ".", finished.path).output
    assert "nothing is lost" in cli("resume", "run").stderr
    assert run.stats == finished.stats


def test_a_run_that_lost_both_records_is_neither_overwritten_nor_refused_by_the_line_that_began_it(run, finished):
    for name in ("run.json", "run.json.bak"):
        (run.path / name).unlink()
    (run.path / ".owner.json").touch()  # as after a kill
    line = ("train", write("config.yaml", yaml.safe_dump(CONFIG | {"name": "run"})), "--run-dir", "run")
    assert "already holds a run" in cli(*line).stderr
    assert "began with another config" in cli(*line, "--resume", "training.batch_size=5").stderr
    assert "Lost: the first command" in cli(*line, "--resume", "--pause-at-step", 27).stderr
    assert cli(*line, "--resume").exit_code == 0
    assert_same_run(run, finished)
    assert json.loads((run.path / "run.json").read_text())["format_version"] == FORMAT_VERSION


@pytest.mark.parametrize("damage", ["deleted", "cut"])
@pytest.mark.slow
def test_format_1_is_rebuilt_from_its_checkpoint_and_later_changes_still_apply(damage):
    intact, run = (runner.load_run(shutil.copytree(ROOT / "tests/released/format_1/digits", name)) for name in "ab")
    DAMAGE[damage](run.path / "run.json")
    result = cli("resume", run.path, "optimizer.learning_rate=0.002")
    assert "the list of resumes" in result.stderr
    assert ("the data's fingerprint" in result.stderr) == (damage == "deleted")
    assert_same_run(run, resume(intact, "optimizer.learning_rate=0.002"))
    ours, theirs = (json.loads((each.path / "run.json").read_text()) for each in (run, intact))
    for key in ("config", "data_fingerprint", "rows", "weight_names"):
        assert ours[key] == theirs[key]
    assert (ours["format_version"], theirs["format_version"]) == (FORMAT_VERSION, FORMAT_VERSION)
    assert all(cli(*each, run.path).exit_code == 0 for each in (["stats", "--html", "a.html"], ["evaluate"]))


def test_a_fork_of_an_earlier_format_is_in_the_current_one():
    fork = resume(ROOT / "tests/released/format_1/digits", into="fork", pause_at_step=13)
    assert json.loads((fork.path / "run.json").read_text())["format_version"] == FORMAT_VERSION


def test_a_log_deleted_during_training_costs_only_its_lines(finished, capsys):
    run = train(CONFIG, run_dir="run", hooks=[AtStep15(Path("run/metrics.jsonl").unlink)])
    assert "has lost lines: the history from the start" in " ".join(capsys.readouterr().err.split())
    assert [row["step"] for row in run.history] == [20, 30]
    assert run.stats["weights_sha256"] == finished.stats["weights_sha256"]


def test_after_a_lost_log_no_later_resume_doubles_a_line(run, finished):
    (run.path / "metrics.jsonl").unlink()
    assert "has lost lines" in cli("resume", "run").stderr
    shutil.rmtree(run.path / "checkpoints/step-00000030")  # as if killed just before it
    resume(run, "training.epochs=4")
    assert [row["step"] for row in run.history] == [30, 40]
    assert run.history[0]["val_loss"] == finished.history[2]["val_loss"]
    assert "the log lost lines here" in cli("stats", "run").stdout


@pytest.mark.parametrize("name", ["csv", "plugin"])
def test_a_rebuilt_run_of_format_1_reads_its_data_as_it_did(name):
    expected = unpack(results.FIXTURES / "format_1" / name)
    Path("run/run.json").unlink()
    resume("run", *(f"data.path={path}" for path in Path().glob("data*")))
    assert_includes(results.outcome("run"), expected["outcome"])
    assert_includes(results.used("run"), expected["used_after"])
