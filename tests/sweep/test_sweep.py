"""Whole sweeps, in this process."""

import csv
import io
import statistics
from pathlib import Path

import numpy as np

from runner.jobs.pool import MAX_GROWTH
from tests.helpers import ROOT, blobs, cli, train, write
from tests.sweeps import RATE, TINY, config, run_sweep, runs_of, stats

PLUGIN = f"""
    import keras, runner
    from keras.layers import Dense, Flatten

    @runner.register_model
    def moody(spec: runner.DataSpec, mood: str = "fine"):
        if mood == "raises":
            raise ValueError("not today")
        return keras.Sequential([keras.Input(spec.input_shape), Flatten(), Dense(spec.outputs)])

    @runner.register_hook
    class Trouble(runner.Hook):
        def __init__(self, kind: str = ""):
            self.kind = kind

        def before_train(self, context):
            if self.kind == "exits":
                raise SystemExit
            if self.kind == "leaks":
                runner.leaked = b"x" * {MAX_GROWTH * 2}
"""


def test_seeds_are_averaged_and_the_best_config_repeats_its_run():
    sweep = {"seeds": [3, 4], "objective": "val_accuracy", "parameters": {RATE: [1e-4, 0.1, 1e38]}}
    result, found = run_sweep(config(sweep, name="[red]x[/]"))
    slow, best, diverged = found["trials"]
    runs = runs_of(best)
    assert (found["status"], found["best"], best["parameters"]) == ("completed", best, {RATE: 0.1})
    assert [run.stats["config"]["seed"] for run in runs] == [3, 4]
    assert best["value"] == statistics.fmean(run.history[-1]["val_accuracy"] for run in runs) > slow["value"]
    assert (diverged["status"], diverged["value"], len(diverged["paths"])) == ("diverged", None, 1)
    assert "[red]x[/] completed: 3 of 3 trials (1 diverged)" in result.stdout
    assert "2/3  trial 1  completed" in result.stderr
    assert train("sweep/best.yaml").stats["weights_sha256"] == runs[0].stats["weights_sha256"]
    assert [row["number"] for row in csv.DictReader(io.StringIO(cli("stats", "sweep", "--csv").stdout))] == list("102")
    assert "2 seeds" in cli("compare", "sweep").stdout

    assert "Nothing was trained" in cli("resume", "sweep").stderr
    for arguments, message in {
        ("sweep", "search.yaml", "--run-dir", "sweep"): "already holds a sweep",
        ("sweep", "search.yaml", "--run-dir", "sweep", "--resume", "training.epochs=5"): "epochs: was 2, now 5",
        ("resume", "sweep", "training.epochs=5"): "Only sweep.trials can",
        ("resume", "sweep", "sweep.trials=5"): "only in a search by random or tpe",
        ("resume", "sweep", "--into", "fork"): "--into doesn't apply to a sweep",
        ("resume", runs[0].path, "--jobs", "2"): "--jobs doesn't apply",
    }.items():
        refused = cli(*arguments)
        assert (refused.exit_code, message in refused.stderr) == (2, True), refused.stderr


def test_a_trial_that_raises_or_takes_its_process_with_it_is_recorded_and_the_sweep_goes_on():
    write("mine.py", PLUGIN)
    parameters = {"model.mood": ["raises", "fine"], "hooks.trouble.kind": ["exits", "none"]}
    result, found = run_sweep(config({"parameters": parameters}, plugins=["mine.py"], model="moody"))
    assert [(trial["status"], trial["reason"]) for trial in found["trials"]] == [
        *[("failed", "ValueError: not today (mine.py:7)")] * 2,
        ("failed", "its process exited"),
        ("completed", None),
    ]
    assert "trial 0, 1: ValueError: not today" in result.stdout


def test_a_sweep_without_any_result_exits_like_its_runs():
    assert run_sweep(config({"parameters": {RATE: [1e38]}}), code=3)[1]["status"] == "diverged"
    assert not Path("sweep/best.yaml").exists()


def test_a_worker_trains_many_trials_and_is_replaced_once_it_has_grown(workers, monkeypatch):
    monkeypatch.setattr("runner.leaked", None, raising=False)
    write("mine.py", PLUGIN)
    run_sweep(config({"parameters": {"hooks.trouble.kind": ["a", "leaks", "b"]}}, plugins=["mine.py"]))
    assert len(workers) == 2


def test_a_trial_that_is_behind_is_pruned_and_its_config_still_repeats_it():
    sweep = {"prune": True, "parameters": {RATE: [0.03, 0.04, 0.05, 1e-5, 0.1]}}
    found = run_sweep(config(sweep, training=TINY["training"] | {"epochs": 4}))[1]
    assert [trial["status"] for trial in found["trials"]] == ["completed"] * 3 + ["pruned", "completed"]
    (pruned,) = runs_of(found["trials"][3])
    assert (pruned.stats["epochs_completed"], found["trials"][3]["rank"]) == (2, None)
    assert train(pruned.path / "config.yaml").stats["weights_sha256"] == pruned.stats["weights_sha256"]


def test_a_paused_sweep_keeps_its_config_and_plugins_and_can_be_extended_but_not_on_other_data():
    x, y = blobs()
    np.savez("data.npz", x_train=x, y_train=y)
    write("mine.py", PLUGIN)
    sweep = {"method": "random", "trials": 1, "parameters": {RATE: {"min": 0.01, "max": 0.1}}}
    file = config(sweep, plugins=["mine.py"], model="moody", data={"name": "arrays", "path": "data.npz"})
    assert run_sweep(file, "--pause-after", "0.001s", code=75)[1]["status"] == "paused"
    write("mine.py", "open('ran', 'w')")
    write(file, "broken: [")
    Path("sweep").rename("moved")
    np.savez("data.npz", x_train=x + 1, y_train=y)
    assert (cli("resume", "moved").exit_code, stats("moved")["trials"]) == (2, [])
    np.savez("data.npz", x_train=x, y_train=y)
    result = cli("resume", "moved", "sweep.trials=2")
    assert (result.exit_code, "The sweep keeps its own copy" in result.stderr) == (0, True)
    assert [trial["status"] for trial in stats("moved")["trials"]] == ["completed"] * 2
    assert not Path("ran").exists()


def test_the_shipped_time_to_target_config_finds_the_rate_that_gets_there():
    smaller = [
        *("sweep.seeds=[0]", "sweep.parameters.optimizer=", f"sweep.parameters.{RATE}=[1e-6, 0.01]"),
        "training.epochs=8",
    ]
    found = run_sweep(ROOT / "configs/time_to_target.yaml", *smaller)[1]
    missed, reached = found["trials"]
    assert (missed["value"], missed["reached"], found["best"]) == (None, 0, reached)
    assert reached["value"] == runs_of(reached)[0].stats["seconds_to_target"] > 0


def test_a_plugin_in_a_sweep_finds_the_files_beside_it():
    write("project/beside.txt", "")
    write("project/mine.py", "import pathlib; pathlib.Path(__file__).with_name('beside.txt').read_text()")
    assert run_sweep(config({"parameters": {RATE: [0.1]}}, plugins=["project/mine.py"]))[1]["status"] == "completed"
    assert cli("list", "sweep/best.yaml").exit_code == 0
    assert "a trial's run" in cli("evaluate", "sweep").stderr


def test_a_sweep_whose_folder_is_moved_stops_and_goes_on_from_there():
    mover = """
        import pathlib, runner

        @runner.register_hook
        class Mover(runner.Hook):
            def before_epoch(self, context):
                if context.run_dir.name == "001" and not pathlib.Path("moved").exists():
                    pathlib.Path("sweep").rename("moved")
                    pathlib.Path("sweep").mkdir()
    """
    file = config({"parameters": {RATE: [0.1, 0.2]}}, plugins=[str(write("mover.py", mover))], hooks={"mover": None})
    result = cli("sweep", file, "--run-dir", "sweep")
    assert (result.exit_code, "sweep was moved" in result.stderr, list(Path("sweep").iterdir())) == (1, True, [])
    assert cli("resume", "moved").exit_code == 0
    assert [trial["status"] for trial in stats("moved")["trials"]] == ["completed"] * 2
