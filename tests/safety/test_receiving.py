"""A run's folder is safe to receive: no code in it runs without trust."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest

import runner
from tests.helpers import SMALL, cli, command, train, write
from tests.sweeps import RATE, config

PLUGIN = "import pathlib\npathlib.Path('ran').touch()\n"
X = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")


@pytest.fixture
def as_someone_else(monkeypatch):
    """Calling it makes this a user who has never run anything."""

    def change():
        shutil.rmtree("state", ignore_errors=True)
        Path("ran").unlink(missing_ok=True)

    monkeypatch.setenv("XDG_STATE_HOME", str(Path("state").absolute()))
    np.savez("new.npz", x=np.zeros((2, 8, 8, 1), "float32"), y=[0, 1])
    write("code/mine.py", PLUGIN)
    return change


def assert_refused(line, named):
    result = cli(*line.split())
    assert (result.exit_code, named in result.stderr, "--trust" in result.stderr) == (2, True, True), result.output
    assert not Path("ran").exists()


def test_plugins_run_only_with_trust_and_then_without_asking_again(as_someone_else):
    train(SMALL, "plugins=[code/mine.py]", run_dir="run", pause_at_step=15)
    assert cli("predict", shutil.copytree("run", "copy"), "new.npz").exit_code == 0, "one's own code needs no flag"
    as_someone_else()
    for line in (
        *("predict run new.npz", "evaluate run", "export run m.keras", "resume run", "resume run --into fork"),
        *("resume run --reload-plugins", "train run/config.yaml", "list run/config.yaml", "find-lr run/config.yaml"),
    ):
        assert_refused(line, "source/mine.py")
    with pytest.raises(runner.RunnerError, match="trust=True"):
        runner.load_run("run").load_model()
    assert [cli(*line).exit_code for line in (["stats", "run"], ["compare", "run"], ["clean", "run"])] == [0, 0, 0]
    train(SMALL, "training.init_from=run", "training.steps=1")
    assert not Path("ran").exists()
    assert cli("predict", "run", "new.npz", "--trust").exit_code == 0
    assert (Path("ran").exists(), cli("resume", "copy").exit_code) == (True, 0)
    as_someone_else()
    runner.load_run("run", trust=True).load_model()
    Path("ran").unlink()
    write("run/source/mine.py", f"{PLUGIN}# edited")
    assert_refused("predict run new.npz", "source/mine.py")


def test_trusted_code_lets_a_folder_import_nothing_else(as_someone_else):
    run = train(SMALL, "plugins=[code/mine.py]", "training.steps=1", run_dir="run")
    Path("ran").unlink()
    manifest = json.loads((file := run.path / "source/plugins.json").read_text())
    file.write_text(json.dumps(manifest | {"entries": ["mine", "this"]}))
    assert_refused("predict run new.npz", "the module this")
    file.write_text(json.dumps(manifest | {"originals": {"mine": "run/mine.py"}}))
    assert_refused("predict run new.npz", f"the modules in {run.path}")


@pytest.mark.slow
def test_the_code_of_any_member_of_a_sweep_counts(as_someone_else, workers):
    file = config({"parameters": {RATE: [0.1]}}, plugins=["code/mine.py"], cross_validation=2)
    assert cli("sweep", file, "--run-dir", "sweep").exit_code == 0
    Path("ran").unlink()
    write("sweep/trials/000/folds/2/source/mine.py", f"{PLUGIN}# edited")
    for line in ("resume sweep", "resume sweep/trials/000 training.epochs=3 --jobs 2"):
        assert_refused(line, "folds/2/source/mine.py")
    as_someone_else()
    assert_refused("train sweep/best.yaml --jobs 2", "source/mine.py")


def test_a_lambda_layer_needs_trust_and_a_model_of_built_in_layers_none(as_someone_else):
    np.savez("new.npz", x=X)
    for name, layer in {"plain": keras.layers.ReLU(), "lambda": keras.layers.Lambda(lambda x: x * 2)}.items():
        model = keras.Sequential([keras.Input((3,)), layer, keras.layers.Dense(1, "tanh")])
        model.compile("sgd", "mse")
        runner.fit(model, X, X[:, 0], verbose=0, run_dir=name)
    assert cli("predict", "lambda", "new.npz").exit_code == 0
    as_someone_else()
    assert cli("predict", "plain", "new.npz").exit_code == 0
    assert_refused("predict lambda new.npz", "source/model.keras")
    with pytest.raises(runner.RunnerError, match="holds code"):
        train(SMALL, "training.init_from=lambda/source/model.keras")
    assert cli("predict", "lambda", "new.npz", "--trust").exit_code == 0


@pytest.mark.parametrize(
    "layer",
    [
        {"name": "tfsm_layer", "filepath": "program"},
        {"name": "Dense", "units": 2, "activation": {"class_name": "function", "module": "keras.utils", "config": "a"}},
    ],
)
def test_a_stored_config_that_would_load_a_program_needs_trust(as_someone_else, layer):
    file = train(SMALL, "training.steps=1", run_dir="run").path / "run.json"
    record = json.loads(file.read_text())
    record["config"]["model"] = {"name": "sequential", "layers": [layer], "output": "logits"}
    file.write_text(json.dumps(record))
    for line in ("predict run new.npz", "resume run training.steps=2"):
        assert_refused(line, "run.json")


def test_a_received_folder_writes_nothing_outside_itself(as_someone_else):
    callback = "callbacks=[{name: CSVLogger, filename: log.csv}]"
    train(SMALL, callback, run_dir="run", pause_at_step=5)
    as_someone_else()
    Path("run/metrics.jsonl").unlink()
    Path("run/metrics.jsonl").symlink_to(write("notes.txt", "mine\n").absolute())
    write("log.csv", "mine\n")
    assert cli("resume", "run").exit_code == 0
    assert Path("notes.txt").read_text() == Path("log.csv").read_text() == "mine\n"


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("", 2)])
def test_a_terminal_asks(as_someone_else, answer, code):
    train(SMALL, "plugins=[code/mine.py]", "training.steps=1", run_dir="run")
    as_someone_else()
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    assert subprocess.run(command("resume", "run"), stdin=theirs, stderr=theirs, timeout=60).returncode == code
    assert "source/mine.py" in os.read(ours, 10_000).decode()
