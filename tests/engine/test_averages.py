"""Averaged weights: those of `use_ema`, also where a callback swaps them, and those of a schedule-free optimizer."""

import keras
import numpy as np
import pytest

import runner
from tests.helpers import assert_resumes_exactly, blobs, checkpoint, resume, train_on

X, _ = blobs(96)
Y = (X[:, :1] - X[:, 1:2]).astype("float32")
DATA = runner.Data((X, Y), (X, Y), (X, Y))
PLAIN = "data.task=custom", "training={epochs: 3, batch_size: 32, shuffle: false, loss: mse}"
EMA = "optimizer={name: sgd, learning_rate: 0.05, use_ema: true, ema_momentum: 0.8}"
SCHEDULE_FREE = "optimizer={name: ScheduleFreeAdamW, learning_rate: 0.1}"
SAVING = "{name: ModelCheckpoint, filepath: saved.weights.h5, save_weights_only: true}"


def line(spec=None):
    return keras.Sequential([keras.Input((5,)), keras.layers.Dense(1, kernel_initializer="zeros")])


def error_of(model):
    return float(np.mean(np.square(model(X).numpy() - Y)))


def saved(file="saved.weights.h5"):
    model = line()
    model.load_weights(file)
    return model


@pytest.mark.parametrize("on_epoch", [False, True])
def test_swapped_averages_are_scored_and_saved_as_under_fit(on_epoch):
    model = line()
    model.compile(keras.optimizers.SGD(0.05, use_ema=True, ema_momentum=0.8), "mse")
    saving = keras.callbacks.ModelCheckpoint("fit.weights.h5", save_weights_only=True)
    callbacks = [keras.callbacks.SwapEMAWeights(on_epoch), saving]
    expected = model.fit(X, Y, 32, 3, 0, callbacks, validation_data=(X, Y), shuffle=False).history["val_loss"]

    listed = f"callbacks=[{{name: SwapEMAWeights, swap_on_epoch: {on_epoch}}}, {SAVING}]"
    run = assert_resumes_exactly(lambda **options: train_on(DATA, line, *PLAIN, EMA, listed, **options), pause_at=3)
    assert [row["val_loss"] for row in run.history] == pytest.approx(expected, rel=1e-4)
    assert error_of(saved()) == pytest.approx(error_of(saved("fit.weights.h5")), rel=1e-4)
    assert run.stats["test"]["loss"] == pytest.approx(expected[-1], rel=1e-4)
    assert error_of(run.load_model(6)) == pytest.approx(expected[1], rel=1e-4)


def test_a_best_checkpoint_with_swapped_averages_is_tested_with_them():
    listed = "callbacks=[{name: SwapEMAWeights, swap_on_epoch: true}]"
    run = train_on(DATA, line, *PLAIN, EMA, listed, "training.mode=max", "training.monitor=val_loss")
    assert run.stats["test"]["loss"] == pytest.approx(run.history[0]["val_loss"], rel=1e-5)


@pytest.mark.parametrize("optimizer", [EMA, SCHEDULE_FREE])
def test_the_averages_are_scored_loaded_and_saved_by_model_checkpoint(optimizer):
    run = train_on(DATA, line, *PLAIN, optimizer, f"callbacks=[{SAVING}]")
    model = run.load_model("last")
    assert not np.allclose(model.get_weights()[0], checkpoint(run).arrays["model"][0])
    assert [error_of(model), error_of(saved())] == pytest.approx([run.history[-1]["val_loss"]] * 2, rel=1e-5)


def test_a_schedule_free_run_is_scored_and_loaded_with_its_averaged_weights():
    model = line()
    model.compile(keras.optimizers.ScheduleFreeAdamW(0.1), "mse")
    model.fit(X, Y, 32, 3, 0, shuffle=False)
    # Keras trains with 0.9 of the average and 0.1 of the momentum.
    pairs = zip(model.get_weights(), model.optimizer._momentums, strict=True)
    model.set_weights([(weight - 0.1 * momentum.numpy()) / 0.9 for weight, momentum in pairs])

    run = assert_resumes_exactly(lambda **options: train_on(DATA, line, *PLAIN, SCHEDULE_FREE, **options), pause_at=4)
    np.testing.assert_allclose(run.load_model().get_weights()[0], model.get_weights()[0], atol=1e-5)
    assert run.history[-1]["val_loss"] == run.stats["test"]["loss"] == pytest.approx(error_of(model), rel=1e-4)


def test_averages_can_be_left_unused():
    run = resume(train_on(DATA, line, *PLAIN, SCHEDULE_FREE, "training.use_averages=false", pause_at_step=4))
    np.testing.assert_array_equal(run.load_model().get_weights()[0], checkpoint(run).arrays["model"][0])
    assert run.history[-1]["val_loss"] == pytest.approx(error_of(run.load_model()), rel=1e-5)
