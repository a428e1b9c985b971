"""Tags, choosing runs in `compare`, and `clean`."""

import json
import shutil
from pathlib import Path

import pytest

import runner
from runner.rundir.folder import RunFolder
from tests.helpers import SMALL, assert_same_run, cli, resume, train

KEEP_ALL = "hooks.checkpoint={keep: 100}", "training.epochs=6", "optimizer.learning_rate=0.5"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for name, rate, tags in (("a", 1e-4, "[Baseline, 2024]"), ("b", 5e-4, "baseline"), ("c", 1e-2, "[]")):
        train(SMALL, f"optimizer.learning_rate={rate}", f"tags={tags}", "training.epochs=1", run_dir=folder / name)
    return folder


def chosen(folder, *options):
    result = cli("compare", folder, "--json", *options)
    return (
        "".join(Path(run["path"]).name for run in json.loads(result.stdout)["runs"]) if result.stdout else result.stderr
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--where", "optimizer.learning_rate<1e-3"], "ba"),
        (["--where", "optimizer.learning_rate = 0.0005"], "b"),
        (["--where", "optimizer.learning_rate>1e-4", "--where", "model=MLP", "--top", 1], "c"),
        (["--where", "model.units==[8]", "--where", "status!=paused", "--where", "test.accuracy>=0"], "cba"),
        (["--tag", "BASELINE"], "ba"),
        (["--tag", "baseline", "--tag", "2024"], "a"),
        (["--tag", "baseline", "--top", 1], "b"),
    ],
)
def test_choosing_runs(runs, options, expected):
    assert chosen(runs, *options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--where", "learning_rate<1"], "Did you mean 'optimizer.learning_rate'?"),
        (["--where", "seed"], "write a key"),
        (["--where", "seed<1 and step>2"], "needs a number"),
        (["--where", "seed>5"], "None of the 3 runs"),
        (["--tag", "basline"], "Did you mean 'baseline'?"),
    ],
)
def test_a_choice_that_cannot_be_meant_is_an_error(runs, options, message):
    assert message in chosen(runs, *options)


def test_tags_are_no_setting_and_can_be_changed_later(runs):
    shutil.copytree(runs, "copy")
    before = runner.load_run("copy/c").stats
    after = resume("copy/c", "tags=[winner]").stats
    assert (after["tags"], after["weights_sha256"], after["test"]) == (
        ["winner"],
        before["weights_sha256"],
        before["test"],
    )
    assert json.loads(cli("compare", "copy", "--json").stdout)["settings"] == ["optimizer.learning_rate"]


def steps(path):
    return RunFolder(Path(path)).checkpoints.steps()


@pytest.mark.slow
def test_clean_deletes_only_what_no_command_needs_and_only_when_told():
    whole = train(SMALL, *KEEP_ALL, run_dir="whole")
    for name in ("done", "alive", "damaged"):
        shutil.copytree(whole.path, f"runs/deep/{name}")
    train(SMALL, *KEEP_ALL, run_dir="runs/paused", pause_at_step=55)
    folds = train(SMALL, *KEEP_ALL, "cross_validation=2", run_dir="runs/folds", pause_at_step=30)
    resume(folds.path / "folds/1")
    next(Path("runs/deep/damaged/checkpoints").glob("*60/*")).open("ab").write(b"x")
    untouched = {path: steps(f"runs/{path}") for path in ("deep/alive", "deep/damaged", "paused", "folds/folds/1")}

    with RunFolder(Path("runs/deep/alive")).locked():
        listed = cli("clean", "runs").stdout
        assert steps("runs/deep/done") == steps("whole")
        result = cli("clean", "runs", "--yes")
    gone = set(steps("whole")) - set(steps("runs/deep/done"))
    assert len(gone) >= 3
    assert all(f"kB  runs/deep/done/checkpoints/step-{step:08d}" in listed for step in gone)
    assert f"Deleted {len(gone)} checkpoints" in result.stdout
    assert "runs/deep/damaged is left as it is" in result.stderr
    assert untouched == {path: steps(f"runs/{path}") for path in untouched}
    for choice in ("best", "best-train", "last"):
        assert runner.load_run("runs/deep/done").evaluate(checkpoint=choice) == whole.evaluate(checkpoint=choice)
    assert_same_run(resume("runs/deep/done", "training.epochs=7"), resume(whole, "training.epochs=7"))
