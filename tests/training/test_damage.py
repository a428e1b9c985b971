import errno
import json
import os
import shutil
import socket
import time
from pathlib import Path

import pytest

import runner
from runner.rundir import tensor_file
from tests.helpers import SMALL, assert_same_run, cli, copy_of, resume, train


@pytest.fixture(scope="module")
def paused(tmp_path_factory):
    return train(SMALL, run_dir=tmp_path_factory.mktemp("paused") / "run", pause_at_step=25)


@pytest.fixture
def run(paused):
    """Paused at step 25, with checkpoints at 10, 20 and 25."""
    return copy_of(paused, "run")


def damage(run, step, how):
    file = run.path / f"checkpoints/step-{step:08d}/state.safetensors"
    content = file.read_bytes()
    file.write_bytes(content[:100] if how == "cut" else content[:-9] + bytes([content[-9] ^ 4]) + content[-8:])


def edit_record(run, **fields):
    file = run.path / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def test_a_resume_falls_back_past_damaged_checkpoints_with_the_history_and_the_best(run, small):
    damage(run, 25, "cut")
    damage(run, 20, "flipped")
    assert cli("stats", run.path).exit_code == 0
    result = cli("resume", run.path, "--pause-at-step", 11)
    assert (result.stderr.count("is damaged"), "Going back to step 10" in result.stderr) == (2, True)
    assert (len(run.history), run.best["step"]) == (1, 10)
    assert sorted(each.name for each in (run.path / "checkpoints/set-aside").iterdir()) == [
        "step-00000020",
        "step-00000025",
    ]
    assert_same_run(resume(run), small)


@pytest.mark.parametrize("gone", [False, True])
def test_without_an_intact_checkpoint_it_never_restarts_silently(run, gone):
    for step in (10, 20, 25):
        shutil.rmtree(run.path / f"checkpoints/step-{step:08d}") if gone else damage(run, step, "flipped")
    result = cli("resume", run.path)
    assert (result.exit_code, "has no intact checkpoint" in result.stderr, len(run.history)) == (1, True, 2)


def test_a_finished_run_whose_last_checkpoint_is_damaged_is_repaired_by_a_resume(small):
    run = copy_of(small, "run")
    damage(run, 30, "flipped")
    assert "is damaged" in cli("evaluate", run.path).stderr
    assert_same_run(resume(run), small)


def test_a_torn_log_line_and_a_hostile_or_lost_stats_file_stop_nothing(run, small):
    with (run.path / "metrics.jsonl").open("a") as log:
        log.write('{"kind": "validation", "step": 30, "lo')
    (run.path / "stats.json").write_text('{"py/reduce": [{"py/function": "os.mkdir"}, {"py/tuple": ["made"]}]}')
    assert (cli("stats", run.path).exit_code, len(run.history)) == (0, 2)
    resume(run, pause_at_step=26)
    (run.path / "stats.json").unlink()
    assert cli("stats", run.path).exit_code == 0
    assert_same_run(resume(run), small)
    assert not Path("made").exists()


def test_a_full_disk_exits_1_with_the_cause_and_the_last_checkpoint_still_resumes(run, small, monkeypatch):
    def fill_up(path, *content):
        path.write_bytes(bytes(50))
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "write", fill_up)
        result = cli("resume", run.path)
    assert (result.exit_code, run.status) == (1, "failed")
    assert "step-00000030: No space left on device" in result.stderr
    assert not list(run.path.rglob("*.partial"))
    assert_same_run(resume(run), small)


def test_a_newer_format_is_refused_by_name(run):
    edit_record(run, format_version=99)
    for action in ("stats", "resume", "evaluate"):
        result = cli(action, run.path)
        assert (result.exit_code, "has format_version 99" in result.stderr) == (2, True)


def test_a_heartbeat_from_another_machine_stands_in_for_its_lock(run):
    edit_record(run, status="running")
    owner = run.path / ".owner.json"
    owner.write_text(json.dumps({"host": "elsewhere", "pid": 7}))
    (run.path / ".lease").touch()
    assert run.status == "running"
    assert "in use by process 7 on elsewhere" in cli("resume", run.path).stderr
    os.utime(run.path / ".lease", (0, time.time() - 61))
    assert run.status == "crashed"
    owner.write_text(json.dumps({"host": socket.gethostname(), "pid": 7}))
    assert (run.status, resume(run).status) == ("crashed", "completed")


def test_a_live_run_renews_its_heartbeat(monkeypatch):
    class Watch(runner.Hook):
        def before_train(self, context):
            lease = context.run_dir / ".lease"
            os.utime(lease, (0, 0))
            renewed.append(any(time.sleep(0.01) or lease.stat().st_mtime for _ in range(3000)))

    renewed = []
    monkeypatch.setattr("runner.rundir.lock.HEARTBEAT_SECONDS", 0.01)
    train(SMALL, hooks=[Watch()])
    assert renewed == [True]


def test_train_never_overwrites_a_run_or_a_users_config(run):
    with pytest.raises(runner.RunnerError, match="already holds a run"):
        train(SMALL, run_dir=run.path)
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("mine")
    with pytest.raises(runner.RunnerError, match="isn't empty"):
        train(SMALL, run_dir="mine")
    assert [file.read_text() for file in Path("mine").iterdir()] == ["mine"]


def test_stats_runs_no_plugin_and_no_environment_value_is_stored(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "s3cr3t-value")
    Path("loud.py").write_text("open('ran', 'w').close()")
    run = train(SMALL, "plugins=loud.py", "hooks.tensorboard=")
    Path("ran").unlink()
    assert (cli("stats", run.path).exit_code, Path("ran").exists()) == (0, False)
    assert not any(b"s3cr3t-value" in file.read_bytes() for file in run.path.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.units=[2000000]"], "model: with the layer 'dense', training needs at least 1.5 GB"),
        (["model={name: cnn, filters: [4000], units: []}", "training.batch_size=1257"], "with a batch of 1,257"),
    ],
)
def test_too_big_for_memory_is_refused_before_it_is_allocated(overrides, message, monkeypatch):
    monkeypatch.setattr("runner.engine.execution.memory.usable_memory", lambda: 1e9)
    with pytest.raises(runner.ConfigError, match=message):
        train(SMALL, *overrides)
