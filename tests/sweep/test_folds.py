import io
import json
import os
import signal
import statistics
import subprocess
import time
from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest
import tensorflow as tf
from rich.console import Console
from scipy.special import expit
from sklearn.metrics import f1_score

import runner
from runner import runs
from runner.config.compose import compose
from runner.display.live.panel import LiveReporter
from runner.inference.blend import load_predictor
from runner.rundir.folder import RunFolder
from runner.runs.tasks import TrainFold
from runner.training.launch import Launch
from tests.helpers import (
    assert_same_run,
    blobs,
    cli,
    cli_process,
    command,
    copy_of,
    prepare,
    resume,
    timeless,
    train,
    write,
)

FOLDS = {
    "data": "digits",
    "model": {"name": "mlp", "units": [8], "dropout": 0.1, "l2": 1e-3},
    "optimizer": {"learning_rate": 0.02, "schedule": "cosine"},
    "training": {"epochs": 3, "batch_size": 128},
    "cross_validation": {"folds": 2},
}


def folds_of(run):
    return [runner.load_run(run.path / fold["path"]) for fold in run.stats["folds"]]


def assert_same_folds(actual, expected):
    for ours, theirs in zip(folds_of(actual), folds_of(expected), strict=True):
        assert_same_run(ours, theirs)
    for key in ("status", "test", "best", "weights_sha256", "cross_validation"):
        assert actual.stats[key] == expected.stats[key], key
    assert timeless(actual.history) == timeless(expected.history)


def predicted(run, file):
    result = cli("predict", run.path, file)
    assert result.exit_code == 0, result.output
    return pl.read_csv(io.StringIO(result.stdout))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(FOLDS, run_dir=tmp_path_factory.mktemp("folds") / "whole")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A regression whose folds each learn another scaling and another order of the categories."""
    folder, generator = tmp_path_factory.mktemp("table"), np.random.default_rng(0)
    x, kind = generator.normal(50, 10, 90), generator.choice(list("abcdef"), 90)
    pl.DataFrame({"x": x, "kind": kind, "y": 1000 + 3 * x + 20 * (kind == "a")}).write_csv(folder / "rows.csv")
    data = {"name": "table", "path": folder / "rows.csv", "target": "y"}
    return train(FOLDS | {"data": data, "cross_validation": 3}, run_dir=folder / "run"), folder / "rows.csv"


def test_stats_keep_every_key_and_give_means_over_the_folds(whole):
    stats, folds = whole.stats, [fold.stats for fold in folds_of(whole)]
    assert stats.keys() - folds[0].keys() == {"folds", "cross_validation"} and folds[0].keys() <= stats.keys()
    assert (stats["status"], stats["epochs_completed"]) == ("completed", 3)
    assert [row["val_loss"] for row in whole.history] == pytest.approx(
        np.mean([[row["val_loss"] for row in fold["history"]] for fold in folds], axis=0)
    )
    bests = [fold["best"]["value"] for fold in folds]
    assert [fold["val_loss"] for fold in stats["folds"]] == bests
    assert stats["cross_validation"]["val_loss"] == pytest.approx(
        {"mean": np.mean(bests), "std": statistics.stdev(bests)}
    )
    assert stats["best"]["value"] == pytest.approx(np.mean(bests))
    assert all((whole.path / each["path"]).exists() for each in stats["checkpoints"])
    assert len({stats["weights_sha256"], *(fold["weights_sha256"] for fold in folds)}) == 3
    assert "val_accuracy" in cli("stats", whole.path, "--html", "page.html").stdout
    assert json.loads(cli("compare", whole.path, "--json").stdout)["runs"][0]["best"] == stats["best"]["value"]


def test_the_model_is_the_mean_of_the_folds_probabilities_and_the_test_scores_it(whole):
    test = prepare(name="digits").splits["test"].take(slice(None))
    x, y = test["x"][""], test["y"][""]
    models = [fold.load_model() for fold in folds_of(whole)]
    mean = np.mean([tf.nn.softmax(model(x)) for model in models], axis=0)
    assert np.allclose(tf.nn.softmax(whole.load_model()(x)), mean, atol=1e-6)
    penalty = np.mean([sum(model.losses) for model in models])
    assert whole.stats["test"]["loss"] == pytest.approx(-np.log(mean[np.arange(len(y)), y]).mean() + penalty, rel=1e-5)
    assert whole.stats["test"]["accuracy"] == pytest.approx((mean.argmax(1) == y).mean())
    assert json.loads(cli("evaluate", whole.path, "--json").stdout) == whole.stats["test"]


@pytest.mark.slow
def test_folds_with_their_own_preprocessing_predict_and_export_as_their_mean(table):
    run, file = table
    assert (
        len({json.dumps(json.loads((each.path / "run.json").read_text())["data_spec"]) for each in folds_of(run)}) == 3
    )
    mean = np.mean([predicted(fold, file)["prediction"] for fold in folds_of(run)], axis=0)
    assert np.allclose(predicted(run, file)["prediction"], mean, rtol=1e-5)
    rows = pl.read_csv(file)
    raw = {"x": tf.constant(rows["x"].to_numpy()), "kind": tf.constant(rows["kind"].to_list())}
    assert [cli("export", run.path, name).exit_code for name in ("model.keras", "served")] == [0, 0]
    for model in (keras.saving.load_model("model.keras"), run.load_model()):
        assert np.allclose(model(raw)[:, 0], mean, rtol=1e-5)
    served = tf.saved_model.load("served")
    assert np.allclose(served.serve(raw)["prediction"], mean, rtol=1e-5)
    scores = json.loads(cli("evaluate", run.path, file, "--json").stdout)
    assert scores["mae"] == pytest.approx(np.abs(mean - rows["y"].to_numpy()).mean(), rel=1e-4)


def test_each_fold_is_calibrated_and_the_threshold_is_the_best_out_of_fold():
    x = np.random.default_rng(0).normal(size=(600, 2)).astype("float32")
    y = (x[:, 0] + np.random.default_rng(1).logistic(size=600) > 2).astype(int)
    np.savez("data.npz", x_train=x[:400], y_train=y[:400], x_test=x[400:], y_test=y[400:])
    np.save("new.npy", x[400:])
    asked = ("training.class_weights=balanced", "training.calibrate=true", "training.threshold=f1")
    run = train(FOLDS | {"data": {"name": "arrays", "path": "data.npz"}}, *asked, "training.metrics=[f1]")
    found, threshold = predicted(run, "new.npy"), run.stats["threshold"]
    mean = np.mean([predicted(fold, "new.npy")["probability_1"] for fold in folds_of(run)], axis=0)
    assert np.allclose(found["probability_1"], mean, atol=1e-6)
    assert (found["prediction"].to_numpy() == (mean > threshold)).all()
    assert run.stats["test"]["f1"] == pytest.approx(f1_score(y[400:], mean > threshold))
    rows = load_predictor(RunFolder(run.path), "best").held_out[""]
    shares, actual = expit(rows.predicted[:, 0]), rows.actual[:, 0]
    assert len(rows) == run.stats["held_out_rows"] == 400
    assert f1_score(actual, shares > threshold) == max(f1_score(actual, shares >= each) for each in shares)


@pytest.mark.slow
def test_a_pause_and_a_fork_apply_to_each_fold(whole):
    paused = train(FOLDS, pause_at_step=7)
    assert (paused.status, [fold["step"] for fold in paused.stats["folds"]]) == ("paused", [7, 7])
    fork = resume(paused, into="fork")
    assert_same_folds(fork, whole)
    assert (paused.status, fork.stats["parent"]["step"]) == ("paused", 7)
    assert "Nothing was trained" in cli("resume", fork.path).output


@pytest.mark.slow
def test_an_override_reaches_the_folds_that_an_interrupted_resume_did_not(whole, monkeypatch):
    changed = ("training.epochs=4", "optimizer.schedule=constant", "optimizer.learning_rate=0.01")
    expected = resume(whole, *changed, into="expected")
    assert [fold.stats["epochs_completed"] for fold in folds_of(expected)] == [4, 4]
    with pytest.raises(runner.RunnerError, match=r"model\.units"):
        resume(whole, "model.units=[3]", into="refused")
    assert not Path("refused").exists()

    def only_the_first(task, context, call=TrainFold.__call__):
        if task.number == 2:
            raise KeyboardInterrupt
        call(task, context)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainFold, "__call__", only_the_first)
        resume(whole, *changed, into="cut")
    assert runner.load_run("cut").status == "crashed"
    assert_same_folds(resume("cut"), expected)


def test_a_fold_that_moves_on_by_itself_outdates_the_means_test_score(whole):
    copy = copy_of(whole)
    resume(folds_of(copy)[0], "training.epochs=4", "optimizer.schedule=constant")
    assert (copy.status, copy.stats["test"]) == ("paused", None)
    assert resume(copy).stats["test"] not in (None, whole.stats["test"])


def test_each_fold_starts_from_the_fold_of_its_number(whole):
    still = ("training.epochs=1", "optimizer.learning_rate=1e-12", f"training.init_from={whole.path}")
    run = train(FOLDS, *still)
    assert [fold["val_loss"] for fold in run.stats["folds"]] == pytest.approx(
        [fold["val_loss"] for fold in whole.stats["folds"]], rel=1e-5
    )
    with pytest.raises(runner.ConfigError, match="has 2 folds, and this run has 3"):
        train(FOLDS, *still, "cross_validation.folds=3")


def test_a_divergence_ends_the_run_before_the_next_fold():
    run = train(FOLDS, "optimizer.name=sgd", "optimizer.learning_rate=1e30")
    assert (run.status, [fold["status"] for fold in run.stats["folds"]]) == ("diverged", ["diverged", "waiting"])
    assert run.stats["stop_reason"].startswith("fold 1: ")
    assert "has not been trained" in cli("evaluate", run.path).output


def test_data_that_changes_between_two_folds_is_refused():
    x, y = blobs()
    np.savez("data.npz", x_train=x, y_train=y)

    class Rewrite(runner.Hook):
        def after_train(self, context):
            np.savez("data.npz", x_train=x + 1, y_train=y)

    with pytest.raises(runner.DataError, match=r"data\.npz is not as it was"):
        train(FOLDS | {"data": {"name": "arrays", "path": "data.npz"}}, hooks=[Rewrite()], run_dir="run")
    assert runner.load_run("run").status == "failed"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data.validation_fraction=0.2", "--jobs", 1], "each fold is the validation split in turn"),
        (["cross_validation.folds=1"], "cross_validation.folds"),
        (["cross_validation.fold=3"], "there are only 2 folds"),
        (["cross_validation=false", "--jobs", 2], "--jobs doesn't apply to a single run"),
        (["--distributed"], "side by side with --jobs"),
    ],
)
def test_what_folds_cannot_honour_is_refused_and_leaves_no_folder(arguments, message):
    result = cli("train", write("config.yaml", json.dumps(FOLDS)), *arguments, "--run-dir", "run")
    assert result.exit_code == 2 and message in " ".join(result.output.split())
    assert not Path("run").exists()


def test_one_live_view_shows_all_the_folds():
    console = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, width=100, color_system=None)
    reporter = LiveReporter(console)
    runs.train(compose(FOLDS, ["training.epochs=1", "data.test_fraction=0"]), Path("run"), Launch(reporter, []))
    reporter.close()
    last = console.file.getvalue().rpartition("╭")[2]
    assert last.count("completed") == 2 and "2 of 2 finished" in last


@pytest.mark.slow
def test_folds_side_by_side_survive_a_kill_and_equal_those_trained_in_turn():
    config = write(
        "config.yaml", json.dumps(FOLDS | {"cross_validation": 3, "hooks": {"checkpoint": {"every_steps": 5}}})
    )
    train_in = ("train", config, "training.threads=1", "training.epochs=8", "--quiet", "--resume", "--run-dir")
    process = subprocess.Popen(command(*train_in, "killed", "--jobs", 2), start_new_session=True)
    while process.poll() is None and not any(Path().glob("killed/folds/*/checkpoints/step-*/state.safetensors")):
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert runner.load_run("killed").status == "crashed"
    assert cli_process(*train_in, "killed", "--jobs", 2).returncode == 0
    assert cli_process(*train_in, "in-turn", "--jobs", 1).returncode == 0
    assert_same_folds(runner.load_run("killed"), runner.load_run("in-turn"))
