"""A stored result is returned only for the call that made it, and a resume trains as a whole run would."""

import argparse
import functools
import shutil

import keras
import numpy as np
import pytest
from keras import callbacks

import runner
from runner.internals.session import separate_session
from runner.script import same_run
from tests.helpers import SMALL, assert_same_run, cli, copy_of, resume, train
from tests.script.scripts import restart

X = np.random.default_rng(0).normal(size=(24, 4, 3)).astype("float32")
OPTIONS = argparse.Namespace(decay=0.5)


def model(seed=1):
    with separate_session(seed):
        if seed is not None:
            keras.utils.set_random_seed(seed)
        made = keras.Sequential([keras.Input((4, 3)), keras.layers.GRU(2), keras.layers.Dense(1)])
    made.compile("sgd", "mse")
    return made


def fit(made, seed=1, **arguments):
    with separate_session(seed):
        return runner.fit(made, X, X[:, 0, 0], **{"epochs": 2, "verbose": 0, "run_dir": "run"} | arguments)


def decayed(epoch, rate, factor=1.0):
    return rate * OPTIONS.decay * factor


@pytest.mark.slow
def test_a_finished_folder_is_refused_to_another_call_with_the_difference(monkeypatch):
    def usual(schedule=decayed, patience=5):
        return [callbacks.LearningRateScheduler(schedule), callbacks.EarlyStopping("loss", patience=patience)]

    trained, loaded = model(), model()
    first = fit(trained, callbacks=usual())
    loaded.layers[1].kernel.assign(np.ones((2, 1)))
    for made, arguments, difference in [
        (model(), {"callbacks": usual()[:1]}, "callback 2.class: was EarlyStopping, now null"),
        (model(), {"callbacks": usual(patience=1)}, "callback 2.patience: was 5, now 1"),
        (model(), {"callbacks": usual(lambda epoch, rate: 0.1)}, "callback 1.code"),
        (model(), {"callbacks": usual(functools.partial(decayed, factor=2))}, "callback 1.options"),
        (model(), {"callbacks": usual(), "hooks": [runner.Hook()]}, "hook 1.class"),
        (model(2), {"callbacks": usual(), "seed": 2}, "first weights.seed: was 1, now 2"),
        (loaded, {"callbacks": usual()}, "first weights.given"),
        (trained, {"callbacks": usual()}, "this model has its trained weights"),
    ]:
        with pytest.raises(runner.RunnerError, match=difference):
            fit(made, **arguments)
    assert fit(model(), callbacks=usual()).history == first.history
    monkeypatch.setattr(OPTIONS, "decay", 0.25)
    with pytest.raises(runner.RunnerError, match=r"callback 1\.options"):
        fit(model(), callbacks=usual())


def test_a_script_without_a_seed_goes_on_when_started_again_but_each_turn_of_a_loop_trains(monkeypatch):
    fit(model(None), None, pause_at_step=1)
    first = fit(model(None), None)
    assert fit(model(None), None).history != first.history
    assert len(runner.load_run("run").stats["stages"]) == 2
    restart()
    monkeypatch.setattr(same_run, "_handed_back", {})  # as in a new process
    assert fit(model(None), None).history == first.history


@pytest.mark.parametrize("schedule", ["cosine", "one_cycle", "{name: linear, warmup_steps: 0.2}"])
@pytest.mark.slow
def test_a_schedule_that_followed_the_runs_length_follows_the_new_one(schedule):
    def rates(run):
        return [row["learning_rate"] for row in run.history]

    settings = f"optimizer.schedule={schedule}", "training.batch_size=512"
    run = train(SMALL, *settings)
    for epochs in (5, 9):
        before = len(run.history)
        resume(run, f"training.epochs={epochs}")
        assert rates(run)[before:] == rates(train(SMALL, *settings, f"training.epochs={epochs}"))[before:]
    lengths = [(each["old"], each["new"]) for each in run.stats["changes"] if each["key"] == "optimizer.schedule.steps"]
    assert lengths == [(9, 15), (15, 27)]


def test_a_longer_run_resumes_exactly_and_keeps_a_rate_that_was_set_late():
    run = resume(train(SMALL, "optimizer.schedule=cosine", pause_at_step=28), "optimizer.learning_rate=1e-3")
    whole = resume(copy_of(run), "training.epochs=6")
    assert_same_run(resume(resume(run, "training.epochs=6", pause_at_step=44)), whole)
    assert 1e-4 < whole.history[3]["learning_rate"] < 1e-3


@pytest.mark.parametrize(
    ("schedule", "length"),
    [
        ("{name: cosine, steps: 30}", "steps"),
        ("{name: CosineDecay, initial_learning_rate: 0.1, decay_steps: 30}", "decay_steps"),
    ],
)
def test_epochs_that_would_train_at_a_rate_of_0_are_refused(schedule, length):
    run = train(SMALL, f"optimizer.schedule={schedule}")
    fix = f"optimizer.schedule.{length}=50"
    refused = cli("resume", run.path, "training.epochs=5")
    assert (refused.exit_code, fix in refused.stderr) == (2, True)
    assert resume(run, "training.epochs=5", fix).history[3]["learning_rate"] > 0


@pytest.mark.slow
def test_later_folds_start_from_the_weights_that_the_run_began_with():
    class FailInSecondFold(runner.Hook):
        def before_train(self, context):
            if context.config["cross_validation"]["fold"] == 2 and parent.path.exists():
                raise RuntimeError("interrupted")

    folds = SMALL | {"cross_validation": 2, "training": {"epochs": 1, "batch_size": 256}}
    parent = train(folds, run_dir="parent")
    whole = train(folds, "training.init_from=parent")
    with pytest.raises(RuntimeError, match="interrupted"):
        train(folds, "training.init_from=parent", run_dir="run", hooks=[FailInSecondFold()])
    shutil.rmtree("parent")
    assert resume("run").stats["weights_sha256"] == whole.stats["weights_sha256"]
