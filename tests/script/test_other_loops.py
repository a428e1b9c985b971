"""Stages whose steps the engine doesn't take: Keras's own `fit`, and `runner.track`."""

import csv
import itertools
import random
from pathlib import Path

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from keras import callbacks

import runner
from tests.helpers import timeless
from tests.script.scripts import X, Y, plain, restart
from tests.script.test_like_fit import Diary, side_by_side


def batches():
    while True:
        yield from ((X[start : start + 14], Y[start : start + 14]) for start in range(0, 70, 14))


def from_generator():
    return plain()[0], {"x": batches(), "steps_per_epoch": 5, "epochs": 3, "validation_data": (X, Y), "verbose": 0}


def from_sparse():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((5,), sparse=True), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model, {"x": scipy.sparse.csr_matrix(X), "y": Y, "epochs": 2, "shuffle": False, "verbose": 0}


def in_a_strategy():
    arguments = plain()[1]
    with tf.distribute.OneDeviceStrategy("/cpu:0").scope():
        model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    return model, arguments


@pytest.mark.parametrize(
    ("script", "used", "cause"),
    [
        (from_generator, list, "x is a generator"),
        (from_sparse, list, "x is a csr_matrix"),
        (in_a_strategy, list, "tf.distribute strategy"),
        (plain, lambda: [callbacks.BackupAndRestore("backup")], "BackupAndRestore"),
    ],
)
@pytest.mark.slow
def test_what_the_engine_cannot_take_runs_on_keras_and_is_marked(script, used, cause):
    ours, theirs = side_by_side(script, lambda side: used())
    stats = ours.run.stats
    assert (stats["status"], cause in stats["inexact"][0]) == ("completed", True)
    assert [row["loss"] for row in stats["history"]] == pytest.approx(theirs.history["loss"])


def test_data_of_unknown_length_ends_its_epochs_on_keras():
    def script(**changes):
        signature = (tf.TensorSpec((None, 5)), tf.TensorSpec((None, *Y.shape[1:]), Y.dtype))
        rows = tf.data.Dataset.from_generator(lambda: itertools.islice(batches(), 5), output_signature=signature)
        given = {"x": rows, "epochs": 3, "validation_data": (X, Y), "shuffle": False, "verbose": 0}
        return plain()[0], given | {"callbacks": [callbacks.BackupAndRestore("backup")]} | changes

    class Counting(runner.Hook):
        cadence, steps = runner.Cadence("steps", 5), ()

        def trigger(self, context):
            self.steps += (context.global_step,)

    (model, arguments), hook = script(), Counting()
    expected = model.fit(**arguments).history
    rows = runner.fit(script()[0], **script()[1], hooks=[hook]).run.history
    assert ([(row["epoch"], row["step"]) for row in rows], hook.steps) == ([(1, 5), (2, 10), (3, 15)], (5, 10, 15))
    for name in ("loss", "val_loss"):
        assert [row[name] for row in rows] == pytest.approx(expected[name])

    model, arguments = script(steps_per_epoch=5)  # Keras finds the end only in the next epoch, which so has no step
    history = runner.fit(model, **arguments)
    assert (history.epoch, [row["epoch"] for row in history.run.history]) == ([0, 1, 2], [1, 3])


def test_callbacks_see_batches_in_groups_of_steps_per_execution():
    def grouped():
        model, arguments = plain()
        model.compile("sgd", model.loss, steps_per_execution=2)
        return model, arguments

    diaries = {"ours": Diary(), "theirs": Diary()}
    diaries["ours"].approximate, diaries["theirs"].approximate = False, True
    side_by_side(grouped, lambda side: [diaries[side]])
    assert diaries["ours"].calls == diaries["theirs"].calls


def test_a_stage_on_keras_goes_on_from_its_epoch_with_its_callbacks_state():
    def fitted(name, **options):
        restart()
        model, arguments = from_generator()
        used = [callbacks.CSVLogger(f"{name}.csv"), callbacks.EarlyStopping(patience=2, min_delta=9)]
        history = runner.fit(model, **arguments | {"epochs": 9}, callbacks=used, run_dir=name, **options)
        epochs = [row["epoch"] for row in csv.DictReader(Path(f"{name}.csv").read_text().splitlines())]
        return history.run.status, history.epoch, epochs, model.get_weights()

    assert fitted("run", pause_at_step=10)[:2] == ("paused", [0, 1])
    resumed = fitted("run")
    assert resumed[:3] == ("stopped", [0, 1, 2], ["0", "1", "2"])
    np.testing.assert_equal(fitted("run"), resumed)


def test_a_model_that_overrides_fit_trains_on_the_engine():
    class Centred(keras.Sequential):
        def fit(self, x, y, **named):
            return super().fit(x - 1, y, **named)

    def script():
        model, arguments = plain()
        centred = Centred(model.layers)
        centred.compile("adam", model.loss)
        return centred, arguments

    assert side_by_side(script)[0].run.stats["inexact"] == []


def test_later_calls_on_the_same_arrays_are_not_traced_again_and_train_as_under_fit():
    (ours, arguments), theirs, traces = plain(), plain()[0], []
    step = ours.train_step
    ours.train_step = lambda data: (traces.append(1), step(data))[1]
    counts = []
    for _ in range(3):
        history, expected = runner.fit(ours, **arguments, run_dir="run"), theirs.fit(**arguments)
        assert history.history["val_loss"] == pytest.approx(expected.history["val_loss"], rel=1e-3)
        counts.append(len(traces))
    assert (counts, len(history.run.stats["stages"])) == (counts[:1] * 3, 3)


class Shuffled:
    """Draws from the global generator, and from one of its own."""

    def __init__(self):
        self.own = np.random.default_rng(0)

    def __iter__(self):
        for rows in np.random.permutation(70).reshape(5, -1):
            yield X[rows] + self.own.normal(size=(14, 5)).astype("float32"), Y[rows]


def tracked(name, make_dataset, hooks=(), **options):
    restart()
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    optimizer, seen, dataset = keras.optimizers.Adam(0.1), {"validations": 0}, make_dataset()

    @tf.function
    def step(x, y, scale):
        with tf.GradientTape() as tape:
            noisy = x + 0.1 * tf.random.normal(tf.shape(x)) + 0.1 * keras.random.normal(tf.shape(x))
            loss = scale * tf.reduce_mean((model(noisy, training=True)[:, 0] - tf.cast(y, "float32")) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    with runner.track(name, model=model, optimizer=optimizer, seen=seen, hooks=hooks, quiet=True, **options) as run:
        for _ in range(4):
            for x, y in run.batches(dataset):
                run.log(loss=step(x, y, tf.constant(1 + random.random())))
            seen["validations"] += 1
            optimizer.learning_rate.assign(0.5 * optimizer.learning_rate)
            run.log(val_loss=np.mean((model(X)[:, 0] - Y) ** 2))
    stats = runner.load_run(name).stats
    return stats["status"], timeless(stats["history"]), [each.tobytes() for each in model.get_weights()], seen


def pipeline():
    noisy = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(70).batch(14)
    return noisy.map(lambda x, y: (x + tf.random.normal(tf.shape(x)), y), num_parallel_calls=2)


@pytest.mark.parametrize("make_dataset", [pipeline, Shuffled])
def test_a_tracked_loop_resumes_exactly_and_a_finished_one_is_restored(make_dataset):
    whole = tracked("whole", make_dataset)
    assert ([row["step"] for row in whole[1] if "val_loss" in row], whole[3]) == ([5, 10, 15, 20], {"validations": 4})
    for step in (7, 15):
        assert tracked("run", make_dataset, pause_at_step=step)[0] == "paused"
    assert tracked("run", make_dataset) == whole == tracked("run", make_dataset)


def test_hooks_steer_a_tracked_loop():
    class Steering(runner.Hook):
        def after_epoch(self, context):
            context.scale_learning_rate(0.1)
            if context.epochs_completed == 2:
                context.request_stop("enough")

    status, history, *_ = tracked("run", Shuffled, [Steering()])
    assert (status, [row["learning_rate"] for row in history]) == ("stopped", pytest.approx([0.1, 0.005]))


def test_what_a_tracked_loop_cannot_keep_is_refused():
    with pytest.raises(runner.RunnerError, match="can't save count, a int"), runner.track("run", count=3):
        pass
    with pytest.raises(runner.RunnerError, match="no batch for epoch 2"), runner.track("run", quiet=True) as run:
        list(run.batches(iter([1, 2]), epochs=2))
