"""Nothing that we write replaces a file of the user's, or of another run."""

import errno
import os
import shutil
from pathlib import Path

import keras
import pytest
import yaml

import runner
from runner.extras import install_command
from tests.helpers import SMALL, assert_same_run, cli, resume, train, write
from tests.script.scripts import plain
from tests.sweeps import RATE, config

ROWS = "a,b,y\n" + "".join(f"{row % 7},{row % 5}.5,{'yes' if row % 3 else 'no'}\n" for row in range(60))
CALLBACKS = [{"name": "CSVLogger", "filename": "log.csv"}, {"name": "ModelCheckpoint", "filepath": "m-{epoch}.keras"}]


def contents(*patterns):
    return {file: file.read_bytes() for pattern in patterns for file in Path().glob(pattern) if file.is_file()}


def test_no_output_replaces_the_data_the_input_or_a_file_of_a_run():
    data = {"name": "table", "path": str(write("data.csv", ROWS).absolute()), "target": "y"}
    train({"data": data, "model": "mlp", "training": {"epochs": 1}}, run_dir="run")
    shutil.copytree("run", "other")
    write("new.csv", ROWS.replace(".5", ".25"))
    shutil.copy("data.csv", "moved.csv")
    os.link("new.csv", "hard.csv")
    for link, target in {"soft.csv": "data.csv", "a.html": "data.csv", "b.png": "other/run.json", "in": "run"}.items():
        Path(link).symlink_to(target)
    before = contents("**/*")
    for line, owner in [
        ("predict run new.csv -o data.csv", "data that run was trained on"),
        ("predict run new.csv -o moved.csv", "data that run was trained on"),
        ("predict run new.csv -o soft.csv", "data that run was trained on"),
        ("predict run new.csv -o hard.csv", "the input"),
        ("predict run new.csv -o in/source/data_frame.parquet", "a file of the run"),
        ("predict run new.csv -o other/media/text.txt", "a file of the run"),
        ("evaluate run --html a.html", "data that run was trained on"),
        ("stats run --html a.html", "data that run was trained on"),
        ("compare run --plot b.png", "a file of the run"),
        ("export run run/source/model.keras", "a file of the run"),
        ("export run run/checkpoints/step-00000099", "a file of the run"),
    ]:
        result = cli(*line.split())
        assert (result.exit_code, f" is {owner}" in result.stderr) == (2, True), line
    assert contents("**/*") == before
    assert [cli("predict", "run", "new.csv", "-o", "run/predictions.csv").exit_code for _ in range(2)] == [0, 0]


@pytest.fixture
def logging():
    return write("c.yaml", yaml.safe_dump(SMALL | {"callbacks": CALLBACKS}))


def test_a_fork_a_copy_and_a_second_run_leave_the_first_runs_callback_files(logging):
    first = train(logging, run_dir="first", pause_at_step=15)
    before = contents("log.csv", "m-*")
    assert len(before) == 2
    resume(first, into="fork")
    resume(shutil.copytree("first", "copy", copy_function=os.link))
    train(logging, run_dir="second")
    assert contents("log.csv", "m-*") == before
    assert_same_run(resume(first), runner.load_run("second"))
    assert len(contents("m-*")) == 3
    for other in ("fork", "copy", "second"):
        assert Path(other, "callbacks/log.csv").read_text() == Path("log.csv").read_text()
        assert Path(other, "callbacks/m-3.keras").is_file()


@pytest.mark.slow
def test_each_fold_and_trial_has_its_own_callback_files(workers):
    file = config({"parameters": {RATE: [0.1, 0.01]}}, callbacks=CALLBACKS[:1], cross_validation=2)
    assert cli("sweep", file, "--run-dir", "sweep").exit_code == 0
    logs = contents("**/log.csv")
    assert len(logs) == len(set(logs.values())) == 4


@pytest.fixture
def full_disk(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError(f"Can't synchronously write data (error message = '{os.strerror(errno.ENOSPC)}')")

    with monkeypatch.context() as patch:
        patch.setattr(keras.Model, "save", fail)
        yield patch.undo


def test_a_full_disk_under_a_callbacks_model_names_the_file_and_a_resume_writes_it(logging, full_disk):
    result = cli("train", logging, "--run-dir", "run")
    assert result.exit_code == 1
    assert f"m-{{epoch}}.keras: {os.strerror(errno.ENOSPC)}. Free some space, then continue with" in result.stderr
    full_disk()
    assert (resume("run").status, len(contents("m-*"))) == ("completed", 3)


def test_a_full_disk_is_not_blamed_on_a_scripts_model(full_disk):
    model, arguments = plain()
    with pytest.raises(runner.RunnerError, match=r"Can't write .*model.keras: No space"):
        runner.fit(model, **arguments, run_dir="run")
    full_disk()
    runner.fit(model, **arguments, run_dir="run")
    assert Path("run/source/model.keras").is_file()


def test_a_full_disk_is_not_blamed_on_an_exported_layer(full_disk, small):
    result = cli("export", small.path, "model.keras")
    assert (result.exit_code, "Can't write model.keras: No space" in result.stderr) == (1, True)


def test_the_install_command_names_no_unpublished_package(monkeypatch):
    assert install_command("onnx") == f"pip install -e '{Path(runner.__file__).parents[1]}[onnx]'"
    monkeypatch.setattr("runner.extras.__file__", "site-packages/runner/extras.py")
    assert [word.strip("'")[:7] for word in install_command("onnx").split()] == ["pip", "install", "onnxrun", "tf2onnx"]
