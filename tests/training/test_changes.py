import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import runner
from tests.helpers import SMALL, Recorder, assert_same_run, blobs, cli, copy_of, resume, train, write


def contents(run):
    return {file: file.read_bytes() for file in run.path.rglob("*") if file.is_file()}


def changes(run):
    return [(each["step"], each["key"], each["old"], each["new"]) for each in run.stats["changes"]]


def test_more_epochs_equal_a_run_that_had_them_all_along():
    run = resume(train(SMALL, "hooks.lr_decay="), "training.epochs=5")
    assert_same_run(run, train(SMALL, "hooks.lr_decay=", "training.epochs=5"))
    assert changes(run) == [(30, "training.epochs", 3, 5)]
    assert "changed training.epochs: 3 → 5" in cli("stats", run.path).stdout
    assert yaml.safe_load((run.path / "config.yaml").read_text())["training"]["epochs"] == 3


@pytest.mark.parametrize(("schedule", "rate"), [("constant", 1e-4), ("constant", 1e-3), ("cosine", 1e-4)])
@pytest.mark.slow
def test_a_new_rate_is_that_of_the_next_step_and_is_applied_once(schedule, rate):
    settings = ("hooks.lr_decay.factor=0.5", f"optimizer.schedule={schedule}")
    straight = train(SMALL, *settings, pause_at_step=14)
    twice, recorder = copy_of(straight), Recorder()
    resume(straight, f"optimizer.learning_rate={rate}", hooks=[recorder])
    assert (recorder.all("step")[0], recorder.all("learning_rate")[0]) == (15, pytest.approx(rate, rel=1e-12))
    assert changes(straight) == [(14, "optimizer.learning_rate", 1e-3, rate)]
    resume(twice, f"optimizer.learning_rate={rate}", pause_at_step=25)
    assert_same_run(resume(twice), straight)


def test_a_run_stopped_early_trains_nothing_and_says_how_to_go_on():
    rule = "hooks.early_stopping={patience: 1, min_delta: 9}"
    run = train(SMALL, rule, "training.epochs=6")
    before = contents(run)
    for overrides in ([], ["training.epochs=9"]):
        result = cli("resume", run.path, *overrides)
        assert (result.exit_code, contents(run)) == (0, before)
        assert all(text in result.stdout for text in ("did not improve", "hooks.early_stopping.patience=2"))
    assert "training.epochs was not applied" in result.stderr
    resume(run, "hooks.early_stopping.patience=3")
    assert_same_run(run, train(SMALL, rule, "training.epochs=6", "hooks.early_stopping.patience=3"))
    assert resume(run, "hooks.early_stopping=false").status == "completed"


def test_a_hook_added_in_mid_epoch_acts_from_there():
    run = resume(train(SMALL, "hooks.tensorboard=", pause_at_step=14), "hooks.lr_decay={factor: 0.5, every_steps: 12}")
    assert [each["step"] for each in run.stats["events"]] == [24]


def test_a_new_rate_is_refused_where_the_schedule_has_ended_at_0():
    run = train(SMALL, "optimizer.schedule={name: cosine, steps: 30}")
    assert "has ended at 0" in cli("resume", run.path, "training.epochs=5", "optimizer.learning_rate=1e-4").stderr
    assert "Nothing was trained" in cli("resume", run.path, "hooks.lr_decay=").stderr


@pytest.mark.parametrize(
    "override",
    ["model.units=[9]", "model=cnn", "seed=1", "data.split_seed=1", "training.batch_size=8", "optimizer=sgd",
     "optimizer.beta_1=0.5", "training.epochs=1", "training.epohcs=9", "plugins=[a.py]"],
)  # fmt: skip
def test_other_changes_are_refused_and_change_nothing(override, paused):
    before = contents(paused)
    result = cli("resume", paused.path, override)
    assert (result.exit_code, contents(paused)) == (2, before)
    assert f"override {override!r}" in result.stderr


@pytest.fixture(scope="module")
def paused(tmp_path_factory):
    return train(SMALL, run_dir=tmp_path_factory.mktemp("paused") / "run", pause_at_step=14)


def test_a_fork_goes_on_from_any_kept_checkpoint_and_leaves_its_parent_untouched(small):
    parent = train(SMALL, "hooks.tensorboard=", pause_at_step=20)
    resume(parent, "optimizer.learning_rate=0.5")
    before = contents(parent)
    assert cli("resume", parent.path, "--into", "fork", "--checkpoint", 10).exit_code == 0
    fork = runner.load_run("fork")
    assert_same_run(fork, small)
    assert (fork.stats["parent"]["step"], fork.stats["parent"]["path"], changes(fork)) == (10, str(parent.path), [])
    assert contents(parent) == before
    longer = resume(parent, "training.epochs=4", into="longer")
    assert ([step for step, *_ in changes(longer)], len(longer.history)) == ([20, 30], 4)
    assert "needs --into" in cli("resume", parent.path, "--checkpoint", "best").stderr
    assert (cli("resume", parent.path, "seed=1", "--into", "refused").exit_code, Path("refused").exists()) == (2, False)


def test_changed_data_is_refused_by_name_and_moved_data_is_accepted():
    x, y = blobs()
    np.savez("data.npz", x_train=x, y_train=y)
    config = {"data": {"name": "arrays", "path": "data.npz"}, "model": "mlp", "training": {"epochs": 2}}
    whole, run = train(config), train(config, pause_at_step=2)
    np.savez_compressed("moved.npz", x_train=x, y_train=y)
    np.savez("data.npz", x_train=x + (np.arange(120) == 50)[:, None].astype("float32"), y_train=y)
    result = cli("resume", run.path)
    assert (result.exit_code, "data.npz is not as it was" in result.stderr) == (2, True)
    assert_same_run(resume(run, "data.path=moved.npz"), whole)


@pytest.mark.parametrize(("part", "key"), [("versions", "tensorflow"), ("hardware", "processor")])
def test_other_libraries_or_another_processor_give_a_warning(part, key, paused):
    run = copy_of(paused)
    record = json.loads((run.path / "run.json").read_text())
    record[part][key] = "another"
    (run.path / "run.json").write_text(json.dumps(record))
    assert f"no longer bit-exact: {key} changed from another" in cli("resume", run.path).stderr
    assert len(run.stats["inexact"]) == 1


def test_train_resume_is_safe_to_repeat_and_lists_what_differs(small):
    config = write("config.yaml", yaml.safe_dump(SMALL))
    line = ("train", config, "--run-dir", "run", "--resume")
    codes = [cli(*line, *extra).exit_code for extra in (["--pause-at-step", 14], ["--pause-at-step", 14], [])]
    assert codes == [75, 0, 0]
    assert_same_run(runner.load_run("run"), small)
    assert cli("train", "run/config.yaml", *line[2:]).exit_code == 0
    result = cli(*line, "model.units=[9]", "seed=3")
    assert result.exit_code == 2
    assert all(text in result.stderr for text in ("seed: was 0, now 3", "model.units: was [8], now [9]"))
