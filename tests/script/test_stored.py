"""`runner train`, `resume`, `sweep` and `compare` on a script."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import runner
from tests.helpers import cli, cli_process, command, files_with, resume, timeless, train, write

DATA = """
import numpy as np

x = np.random.default_rng().normal(size=(96, 4)).astype("float32")
y = (x[:, 0] > np.random.normal(size=96)).astype("float32")
"""
TWO_STAGES = """
import os, signal
import keras
import runner
from data import x, y

lr = 0.05
units = 4
epochs = 2

class Doubling(keras.Layer):
    def call(self, inputs):
        return 2 * inputs

base = keras.layers.Dense(units, "relu", trainable=False)
model = keras.Sequential([keras.Input((4,)), base, Doubling(), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(lr), "mse")
first = model.fit(x, y, epochs=2, validation_split=0.25, batch_size=24)
if os.environ.get("KILL"):
    os.kill(os.getpid(), signal.SIGKILL)
base.trainable = True
model.compile(keras.optimizers.Adam(lr / 10), "mse")
order = [int(each) for each in {str(number) for number in range(96)}]
model.fit(x[order], y[order], epochs=epochs, validation_split=0.25, batch_size=24)
model.evaluate(x, y, verbose=0)
runner.log(first_loss=first.history["loss"][0], width=units)
os.makedirs("out", exist_ok=True)
with open("out/notes.txt", "a") as notes:
    notes.write(f" {lr} {__name__}")
model.save_weights("out/last.weights.h5")
"""


@pytest.fixture(autouse=True)
def script(own_folder_and_registry):
    write("data.py", DATA)
    return write("train.py", TWO_STAGES)


def outcome(run):
    stats = run.stats
    stages = [(each["weights_sha256"], each["best"], timeless(each["history"])) for each in stats["stages"]]
    return stats["status"], stages, stats["test"], stats["logged"], stats["inexact"]


@pytest.fixture
def whole(script):
    return train(script, "lr=0.1")


@pytest.mark.slow
def test_a_run_resumes_exactly_in_a_stage_and_between_two_from_its_own_copies(whole, script, monkeypatch):
    stats = whole.stats
    assert (stats["flags"], stats["step"], len(stats["stages"])) == ({"lr": 0.1, "units": 4, "epochs": 2}, 6, 2)
    assert (stats["weights_sha256"], stats["logged"]["width"]) == (stats["stages"][1]["weights_sha256"], 4)
    assert (stats["inexact"], Path("out/notes.txt").read_text()) == ([], " 0.1 __main__")
    run = train(script, "lr=0.1", pause_at_step=4)
    write("data.py", "raise SystemExit('edited')")
    monkeypatch.chdir(Path("out"))
    assert (resume(run, pause_at_step=6).status, len(run.stats["stages"])) == ("paused", 1)
    assert [each["step"] for each in resume(run, pause_at_step=7).stats["stages"]] == [6, 1]
    assert outcome(resume(run)) == outcome(whole)

    fork = resume(run, "epochs=3", "lr=0.2", into="fork")
    assert [each["step"] for each in fork.stats["stages"]] == [6, 9]
    assert fork.stats["stages"][0]["weights_sha256"] == stats["stages"][0]["weights_sha256"]
    assert fork.history[-1]["learning_rate"] == pytest.approx(0.02)
    assert (outcome(run), (fork.path / "files/out/notes.txt").is_file()) == (outcome(whole), True)
    with pytest.raises(runner.RunnerError, match=r"layer 1\.units: was 4, now 5"):
        resume(run, "units=5")
    assert (run.stats["flags"]["units"], outcome(run)) == (4, outcome(whole))


def test_its_model_loads_with_the_scripts_own_classes_and_runs_compare_by_what_differs(whole, script):
    model = whole.load_model("last")
    restored = [each.copy() for each in model.get_weights()]
    model.load_weights("out/last.weights.h5")
    np.testing.assert_equal(restored, model.get_weights())
    other = train(script, "lr=0.1", "units=3", "hooks.early_stopping.patience=9")
    runs = json.loads(cli("compare", whole.path, other.path, "--json").stdout)["runs"]
    assert {each["settings"]["flags.units"]: each["settings"]["model.layers"] for each in runs} == {
        4: "Dense(4) Doubling Dropout(0.1) Dense(1)",
        3: "Dense(3) Doubling Dropout(0.1) Dense(1)",
    }


@pytest.mark.slow
def test_a_killed_command_resumes_exactly_though_the_script_orders_by_a_set():
    def start(*arguments, **variables):
        environment = {name: each for name, each in os.environ.items() if name != "PYTHONHASHSEED"}
        return subprocess.Popen(command(*arguments), env=environment | variables)

    write("train.py", TWO_STAGES.replace("import runner\n", "import runner\nkeras.utils.set_random_seed(7)\n"))
    killed, whole = start("train", "train.py", KILL="1"), start("train", "train.py", "--run-dir", "whole")
    assert (killed.wait(), whole.wait()) == (-9, 0)
    assert "runner resume runs/train-1" in cli("stats", "runs/train-1").stdout
    assert start("resume", "runs/train-1").wait() == 0
    assert outcome(runner.load_run("runs/train-1")) == outcome(runner.load_run("whole"))
    assert runner.load_run("whole").stats["config"]["seed"] == 7


@pytest.mark.slow
def test_trials_write_apart_and_are_ranked_by_a_logged_number(script, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")  # for the workers, as the command's own process would
    write("out/notes.txt", "mine")
    write("out/last.weights.h5", "mine")
    arguments = ("units=[3,5]", "epochs=1", "sweep.objective=width", "sweep.mode=max")
    result = cli("sweep", script, *arguments, "--run-dir", "sweep")
    assert result.exit_code == 0, result.stderr
    best = json.loads(cli("stats", "sweep", "--json").stdout)["best"]
    assert (best["parameters"], best["value"]) == ({"flags.units": 5}, 5)
    assert [each.read_text() for each in sorted(Path("out").iterdir())] == ["mine", "mine"]
    written = Path("sweep", best["paths"][0], "files")
    assert sorted(str(each.relative_to(written)) for each in written.rglob("*.*")) == [
        "out/last.weights.h5",
        "out/notes.txt",
    ]
    assert (written / "out/notes.txt").read_text() == "mine 0.05 __main__"
    assert cli_process("train", "sweep/best.yaml", "--run-dir", "again").returncode == 0
    assert outcome(runner.load_run("again")) == outcome(runner.load_run(written.parent))


def test_a_dry_run_lists_the_flags_without_a_secret_and_writes_nothing(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    parser = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--token', default=os.environ['TOKEN'])\n"
    write("train.py", TWO_STAGES.replace("lr = 0.05", f"{parser}p.parse_args()\nopen('log', 'w').close()\nlr = 0.05"))
    result = cli("train", "train.py", "--dry-run", "units=7")
    assert [each in result.stdout for each in ("units: 7", "${TOKEN}", "hunter2")] == [True, True, False]
    assert sorted(each.name for each in Path().iterdir()) == ["data.py", "train.py"]
    assert files_with("hunter2", under=train("train.py", pause_at_step=1).path) == []


def test_a_script_that_fails_after_training_goes_on_once_it_is_mended(script):
    write("train.py", TWO_STAGES.replace("base.trainable = True", "1 / 0"))
    with pytest.raises(ZeroDivisionError):
        train(script, run_dir="run")
    assert runner.load_run("run").stats["stop_reason"] == "ZeroDivisionError: division by zero"
    write("train.py", TWO_STAGES)
    assert len(resume("run", reload_plugins=True).stats["stages"]) == 2


def test_a_script_may_catch_an_error_from_fit_and_go_on():
    interrupted = """
try:
    model.fit(x, y, epochs=2, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: 1 / 0)])
except ZeroDivisionError:
    base.trainable = True
"""
    write("train.py", TWO_STAGES.replace("base.trainable = True", interrupted))
    stats = train("train.py", "epochs=1").stats
    assert [each["status"] for each in (*stats["stages"], stats)] == ["completed", "failed", "completed", "completed"]


def test_a_signal_before_the_first_stage_pauses_a_run_that_the_commands_can_show():
    write("train.py", "import os, signal\nos.kill(os.getpid(), signal.SIGTERM)\nopen('went on', 'w')")
    result = cli("train", "train.py")
    assert (result.exit_code, Path("went on").exists()) == (143, False)
    assert "runner resume runs/train-1" in cli("stats", "runs/train-1").stdout
    assert cli("stats", "runs/train-1", "--html", "page.html").exit_code == cli("compare", "runs").exit_code == 0
    assert "has no checkpoint yet" in cli("export", "runs/train-1", "model.keras").stderr
