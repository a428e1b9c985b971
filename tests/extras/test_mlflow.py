"""The hook `mlflow`, against a real server."""

import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import runner
from tests.extras.servers import free_port, is_listening, running, wait_until
from tests.helpers import SMALL, assert_same_run, blobs, cli, command, files_with, resume, train, train_on, write
from tests.script.scripts import TWO_STAGES
from tests.sweeps import RATE, config

PLUGIN = """
    import os, signal, time
    from pathlib import Path
    import numpy as np
    import runner

    @runner.register_hook
    class Painter(runner.Hook):
        def after_epoch(self, context):
            context.log_image("../a <picture>", np.eye(8) / context.epochs_completed)
            if context.epochs_completed == 3 and Path("die").exists():
                Path("die").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    options = "--host", "127.0.0.1", "--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///store.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        with running("mlflow", "server", *options, log=folder / "log"):
            wait_until(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}"


def client(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri)


def runs_in(uri, experiment):
    found = client(uri).get_experiment_by_name(experiment)
    return client(uri).search_runs([found.experiment_id]) if found else []


def assert_has_each_step_once(uri, remote, run):
    sent = client(uri).get_metric_history(remote.info.run_id, "val_loss")
    assert sorted((each.step, each.value) for each in sent) == [(row["step"], row["val_loss"]) for row in run.history]


def test_a_killed_run_goes_on_as_the_same_run_with_each_step_once(uri):
    write("painter.py", PLUGIN)
    hooks = f"{{painter: , checkpoint: {{every_epochs: 2}}, mlflow: {{tracking_uri: '{uri}', experiment: killed}}}}"
    text = f"plugins: painter.py\ntags: [first try]\ndata: digits\nmodel: mlp\ntraining: {{epochs: 4}}\nhooks: {hooks}"
    Path("die").touch()
    assert subprocess.run(command("train", write("mine.yaml", text), "--run-dir", "run")).returncode == -signal.SIGKILL
    wait_until(lambda: [each.info.status for each in runs_in(uri, "killed")] == ["KILLED"])

    run = resume("run", "training.epochs=5")
    (remote,) = runs_in(uri, "killed")
    assert_has_each_step_once(uri, remote, run)
    assert (remote.info.status, remote.info.run_name) == ("FINISHED", "mine")
    assert remote.data.metrics["test_accuracy"] == run.stats["test"]["accuracy"]
    assert {"model.name": "mlp", "training.epochs": "4"}.items() <= remote.data.params.items()
    assert {"first try": "true", "now.training.epochs": "5"}.items() <= remote.data.tags.items()
    pictures = client(uri).list_artifacts(remote.info.run_id, "media/_/a _picture_")
    assert [Path(each.path).name for each in pictures] == [f"step-{row['step']:08d}.png" for row in run.history]

    fork = resume(run, "training.epochs=6", into="fork")
    (other,) = (each for each in runs_in(uri, "killed") if each.info.run_id != remote.info.run_id)
    assert_has_each_step_once(uri, other, fork)


def test_a_tracker_that_is_down_gets_a_warning_and_everything_later(uri, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://someone:secret@127.0.0.1:{free_port()}")
    run = train(SMALL, "hooks.mlflow.experiment=late")
    warned = capsys.readouterr().err
    assert "MLflow lacks some results" in warned
    assert "secret" not in warned
    assert_same_run(run, train(SMALL))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert cli("resume", run.path).exit_code == 0
    (remote,) = runs_in(uri, "late")
    assert_has_each_step_once(uri, remote, run)
    assert remote.info.status == "FINISHED"


def test_folds_nest_under_their_trial_and_trials_under_their_sweep(uri):
    hooks = {"mlflow": {"tracking_uri": uri, "experiment": "nested"}}
    file = config({"parameters": {RATE: [0.1, 0.01]}}, hooks=hooks, cross_validation=2)
    assert cli("sweep", file, "--run-dir", "sweep", "--jobs", 2).exit_code == 0
    found = {each.info.run_id: each for each in runs_in(uri, "nested")}
    parents = Counter(found.get(each.data.tags.get("mlflow.parentRunId")) for each in found.values())
    assert {each and each.info.run_name: count for each, count in parents.items()} == {
        None: 1,
        "search": 2,
        "search-000": 2,
        "search-001": 2,
    }
    assert {each.info.status for each in found.values()} == {"FINISHED"}
    trial = next(each for each in found.values() if each.info.run_name == "search-001")
    assert trial.data.metrics["test_loss"] == runner.load_run("sweep/trials/001").stats["test"]["loss"]


def test_a_blend_sends_its_own_scores(uri):
    hook = f"hooks.mlflow={{tracking_uri: '{uri}', experiment: blend}}"
    run = train_on(runner.Data(train=blobs()), "mlp", "blend=[model, linear]", hook)
    sent = runs_in(uri, "blend")[0].data.metrics
    assert sent["test_loss"] == run.stats["test"]["loss"]
    assert sent[f"blend_{run.stats['blend_score']['metric']}"] == run.stats["blend_score"]["score"]


def test_a_scripts_stages_nest_under_its_run(uri):
    hook = f"hooks.mlflow={{tracking_uri: '{uri}', experiment: script}}"
    assert cli("train", write("train.py", TWO_STAGES), "rate=0.05", hook).exit_code == 0
    whole, *stages = sorted(runs_in(uri, "script"), key=lambda each: "mlflow.parentRunId" in each.data.tags)
    assert (whole.info.status, whole.data.params["flags.rate"]) == ("FINISHED", "0.05")
    assert [len(client(uri).get_metric_history(each.info.run_id, "loss")) for each in stages] == [2, 2]


def test_a_database_in_place_of_a_server():
    run = train(SMALL, "hooks.mlflow.tracking_uri=sqlite:///mine.db")
    uri = f"sqlite:///{Path('mine.db').absolute()}"
    assert_has_each_step_once(uri, *runs_in(uri, "Default"), run)


def test_a_resume_sends_to_the_recorded_server_and_a_new_threshold_changes_the_test_scores(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "recorded")
    run = train_on(runner.Data(train=blobs(classes=2)), "mlp", "hooks.mlflow=true", pause_at_step=2)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    scores = []
    for threshold in ("null", "0.999", "null"):
        scores.append(resume(run, f"training.threshold={threshold}").stats["test"]["accuracy"])
        (remote,) = runs_in(uri, "recorded")
        assert remote.data.metrics["test_accuracy"] == scores[-1]
    assert scores[0] != scores[1]
    assert (remote.data.tags["now.training.threshold"], Path("mlflow.db").exists()) == ("null", False)
    assert_has_each_step_once(uri, remote, run)


def test_no_text_from_the_environment_is_stored_or_sent(uri, monkeypatch):
    monkeypatch.setenv("TOKEN", "plantedmarker")
    monkeypatch.setenv("STORE", f"sqlite:///{Path('sent/mine.db').absolute()}")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.replace("//", "//someone:plantedmarker@"))
    Path("sent").mkdir()
    secret = "name=a-${env:TOKEN}", "tags=${env:TOKEN}", "training.epochs=1"
    run = train(SMALL, *secret, "hooks.mlflow.tracking_uri=${env:STORE}", run_dir="runs/a")
    train(SMALL, *secret, "hooks.mlflow.experiment=private", run_dir="runs/b")
    assert files_with("plantedmarker", under=".") == files_with("mine.db", under="runs") == []
    store = os.environ["STORE"]
    assert_has_each_step_once(store, *runs_in(store, "Default"), run)
    assert len(runs_in(uri, "private")) == 1
