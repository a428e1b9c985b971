"""`runner.fit` beside `model.fit`."""

import csv
from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest
from keras import callbacks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import runner
from runner.engine.engine import Engine
from runner.script import first_weights
from tests.script.scripts import SCRIPTS, X, Y, plain


def assert_close(ours, theirs):
    assert (ours.epoch, sorted(ours.history)) == (theirs.epoch, sorted(theirs.history))
    for name, values in theirs.history.items():
        np.testing.assert_allclose(ours.history[name], values, rtol=2e-4, atol=1e-6, err_msg=name)
    for our_weight, their_weight in zip(ours.model.get_weights(), theirs.model.get_weights(), strict=True):
        np.testing.assert_allclose(our_weight, their_weight, atol=1e-4)


def side_by_side(script, make_callbacks=lambda side: [], **changes):
    model, arguments = script()
    theirs = model.fit(**arguments | changes, callbacks=make_callbacks("theirs"))
    model, arguments = script()
    ours = runner.fit(model, **arguments | changes, callbacks=make_callbacks("ours"))
    assert_close(ours, theirs)
    return ours, theirs


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.slow
def test_the_history_and_the_weights_are_those_of_fit_and_a_restart_is_exact(name, monkeypatch):
    monkeypatch.setattr(first_weights, "global_seed", lambda: None)  # as in a script that draws anew at each start
    whole, _ = side_by_side(SCRIPTS[name])
    assert whole.run.stats["inexact"] == []
    stop = whole.run.stats["step"] // 2 + 1
    model, arguments = SCRIPTS[name]()
    assert runner.fit(model, **arguments, run_dir="run", pause_at_step=stop).run.status == "paused"
    model, arguments = SCRIPTS[name](seed=0 if "pipeline" in name else 1)  # tf.data mixes the global seed into its own
    again = runner.fit(model, **arguments, run_dir="run")
    np.testing.assert_equal(again.history, whole.history)
    np.testing.assert_equal(model.get_weights(), whole.model.get_weights())


def test_kerass_callbacks_act_as_under_fit_and_keep_many_steps_per_call(monkeypatch):
    def usual(side):
        return [
            callbacks.TerminateOnNaN(),
            callbacks.LearningRateScheduler(lambda epoch, rate: rate * (4 if epoch == 2 else 1)),
            callbacks.ReduceLROnPlateau(patience=1, factor=0.5, min_delta=0.1),
            callbacks.EarlyStopping(patience=3, min_delta=0.1, restore_best_weights=True),
            callbacks.ModelCheckpoint(side + "/{epoch}.weights.h5", save_best_only=True, save_weights_only=True),
            callbacks.CSVLogger(f"{side}.csv"),
            callbacks.TensorBoard(f"{side}-board"),
        ]

    def train(engine, *arguments):
        results = original(engine, *arguments)
        lengths.append(len(results))
        return results

    lengths, original = [], Engine.train
    monkeypatch.setattr(Engine, "train", train)
    monkeypatch.setattr("runner.engine.step_results.CALL_SECONDS", 1e9)
    ours, theirs = side_by_side(plain, usual, epochs=30)
    assert (len(ours.epoch) < 30, len(set(ours.history["learning_rate"])) > 2, max(lengths)) == (True, True, 3)
    assert float(ours.model.optimizer.learning_rate) == pytest.approx(float(theirs.model.optimizer.learning_rate))
    assert sorted(each.name for each in Path("ours").iterdir()) == sorted(
        each.name for each in Path("theirs").iterdir()
    )
    our_rows, their_rows = (list(csv.reader(Path(f"{side}.csv").read_text().split())) for side in ("ours", "theirs"))
    assert our_rows[0] == their_rows[0]
    np.testing.assert_allclose(np.array(our_rows[1:], float), np.array(their_rows[1:], float), rtol=2e-4)
    for part in ("train", "validation"):
        our_tags, their_tags = (
            EventAccumulator(f"{side}-board/{part}").Reload().Tags()["tensors"] for side in ("ours", "theirs")
        )
        assert our_tags == their_tags != []


class Diary(callbacks.Callback):
    """Notes every call, evaluates the model on the side, and stops in the middle of the second epoch."""

    def __init__(self):
        super().__init__()
        self.calls = []
        for method in (
            name for name in dir(callbacks.Callback) if name.startswith(("on_train", "on_test", "on_epoch"))
        ):
            setattr(self, method, lambda *arguments, logs=None, method=method: self.note(method, *arguments, logs))

    def note(self, method, *arguments):
        numbers = [each for each in arguments if isinstance(each, int)]
        logs = next((each for each in arguments if isinstance(each, dict)), {})
        self.calls.append(
            (
                method,
                numbers,
                {name: pytest.approx(value, rel=2e-4) if self.approximate else value for name, value in logs.items()},
            )
        )
        if method == "on_epoch_end":
            self.model.evaluate(X[:9], Y[:9], verbose=0)
        self.model.stop_training |= [call[0] for call in self.calls].count("on_train_batch_end") == 6


def test_a_callback_of_the_users_gets_every_call_with_the_same_logs():
    diaries = {"ours": Diary(), "theirs": Diary()}
    diaries["ours"].approximate, diaries["theirs"].approximate = False, True
    ours, _ = side_by_side(plain, lambda side: [diaries[side]], validation_batch_size=8)
    assert diaries["ours"].calls == diaries["theirs"].calls
    assert (diaries["ours"].params, ours.epoch) == (diaries["theirs"].params, [0, 1])


def test_a_loss_that_is_not_finite_ends_the_run_with_the_best_weights_restored():
    model, arguments = plain()
    explode = callbacks.LearningRateScheduler(lambda epoch, rate: 1e38 if epoch == 2 else rate)
    keeper = callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    history = runner.fit(model, **arguments | {"epochs": 5}, callbacks=[explode, keeper, callbacks.TerminateOnNaN()])
    assert (history.run.status, history.epoch) == ("diverged", [0, 1, 2])
    assert np.isnan(history.history["loss"]).tolist() == [False, False, True]
    assert model.evaluate(X[56:], Y[56:], verbose=0)[0] == pytest.approx(min(history.history["val_loss"][:2]))
    with pytest.raises(RuntimeError, match="NaN or Inf loss"):
        runner.fit(plain()[0], X * np.nan, Y, verbose=0, callbacks=[callbacks.TerminateOnNaN(raise_error=True)])


def test_an_earlier_evaluation_leaves_no_trace():
    def evaluated():
        model, arguments = plain()
        model.evaluate(X * 9, Y, verbose=0)
        return model, arguments

    side_by_side(evaluated, epochs=1)


def test_frames_and_lists_are_taken_as_arrays():
    model, arguments = plain()
    expected = runner.fit(model, **arguments).history
    assert runner.fit(plain()[0], **arguments | {"x": pl.DataFrame(X), "y": Y.tolist()}).history == expected


def test_shuffling_follows_the_seed_and_leaves_the_callers_generators_alone():
    def weights(seed):
        model, arguments = plain()
        before = np.random.get_state()[1].copy()
        runner.fit(model, **arguments | {"shuffle": True, "epochs": 1}, seed=seed)
        assert (np.random.get_state()[1] == before).all()
        assert "update_step" not in vars(model.optimizer)
        return model.get_weights()[0].tobytes()

    assert weights(1) == weights(1) != weights(2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": {"pair": [X, X]}}, "is itself a list of arrays"),
        ({"y": Y[:5], "validation_split": 0}, "different numbers of rows"),
        ({"validation_split": 1.0}, "validation_split=1.0 leaves 0 of 70 rows"),
        ({"class_weight": [1, 2, 3]}, "class_weight should map"),
        ({"class_weight": {0: 2}, "sample_weight": Y}, "not both"),
        ({"batch_size": -1}, "batch_size should be greater than 0"),
        ({"callbacks": [runner.Hook()]}, "under `hooks`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_keras_would_refuse_too_is_refused_by_name(changes, message):
    model, arguments = plain()
    with pytest.raises(runner.RunnerError, match=message):
        runner.fit(model, **arguments | changes, run_dir="run")
    assert not Path("run").exists()


def test_a_model_that_is_not_compiled_is_refused():
    with pytest.raises(runner.RunnerError, match=r"model.compile\(\)"):
        runner.fit(keras.Sequential([keras.layers.Dense(1)]), X, Y)
