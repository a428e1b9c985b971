import shutil

import keras
import numpy as np
import pytest

import runner
from tests.helpers import assert_same_run, blobs, checkpoint, resume, train_on

X, Y = blobs(80)
DATA = runner.Data(train=(X, Y), scale=0.5)  # two steps an epoch
UNFREEZE = "hooks.unfreeze={at_epoch: 3, layers: upper}"


class Counting(keras.Layer):
    """Counts the rows that pass through it."""

    rows = 0

    def call(self, x):
        import tensorflow as tf

        def count(rows):
            Counting.rows += int(rows)

        tf.numpy_function(count, [tf.shape(x)[0]], [])
        return x

    def compute_output_shape(self, shape):
        return shape


def model(spec, marked=True):
    inputs = keras.Input((5,))
    lower = keras.layers.Dense(300, "tanh", trainable=False, name="lower")(Counting()(inputs))
    features = keras.layers.Dense(40, trainable=False, name="upper")(lower)
    whole = keras.Model(inputs, keras.layers.Dense(3)(keras.layers.Concatenate()([features, inputs])))
    return runner.mark_front(whole, [features, inputs]) if marked else whole


def trained(*overrides, data=DATA, **options):
    Counting.rows = 0
    return train_on(data, model, "training.epochs=4", "optimizer.learning_rate=0.01", *overrides, **options)


def frozen_files(run):
    return sorted((run.path / "checkpoints").glob("frozen-*"))


def test_each_example_passes_once_and_training_is_that_of_the_whole_model():
    once = trained()
    assert Counting.rows == len(X)
    whole = trained("model.marked=false")
    assert Counting.rows > 3 * len(X)
    for ours, theirs in zip(once.load_model("last").weights, whole.load_model("last").weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert once.history[-1]["val_loss"] == pytest.approx(whole.history[-1]["val_loss"], rel=1e-4)
    assert once.stats["test"] == pytest.approx(whole.stats["test"], rel=1e-4)


def test_augmented_examples_pass_in_every_epoch():
    noisy = runner.Data(train=(X, Y), validation=(X[:9], Y[:9]), augment=[{"name": "GaussianNoise", "stddev": 0.1}])
    trained("data.test_fraction=0", data=noisy)
    assert Counting.rows == 4 * len(X) + 9


def test_a_resume_is_exact_before_and_after_unfreezing_and_with_the_weights_of_another_run():
    other = trained("seed=5", "training.epochs=1")
    settings = UNFREEZE, f"training.init_from={other.path}"
    whole = trained(*settings)
    assert_same_run(resume(resume(trained(*settings, pause_at_step=3), pause_at_step=5)), whole)
    before, after = checkpoint(other).arrays["model"], checkpoint(whole).arrays["model"]
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [True] * 2 + [False] * 4


def test_frozen_weights_are_stored_once_shared_with_neighbours_and_checked():
    run = trained()
    [file] = frozen_files(run)
    assert all(each.stat().st_size < file.stat().st_size / 4 for each in run.path.glob("checkpoints/step-*/*"))

    fork = resume(run, UNFREEZE, "training.epochs=5", into="fork", pause_at_step=9)
    assert len(frozen_files(fork)) == 2 and (fork.path / "checkpoints" / file.name).samefile(file)
    fork = resume(fork, "training.epochs=12", "hooks.checkpoint.keep=1")
    assert file.name not in [each.name for each in frozen_files(fork)]

    shutil.copytree(run.path, "copy")
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    with pytest.raises(runner.RunnerError, match=f"{file.name}, with its frozen weights, is damaged"):
        run.load_model()
    assert runner.load_run("copy").load_model().count_params() == 13_978
    assert not frozen_files(trained("training.epochs=1"))[0].samefile(file)


def test_a_model_can_be_saved_when_an_input_is_among_its_features():
    whole = model(None)
    whole.save("whole.keras")
    np.testing.assert_array_equal(keras.saving.load_model("whole.keras", {"Counting": Counting})(X), whole(X))


def test_features_that_a_path_goes_around_are_refused():
    inputs = keras.Input((5,))
    features = keras.layers.Dense(5)(inputs)
    with pytest.raises(runner.ConfigError, match="every path"):
        runner.mark_front(keras.Model(inputs, features + inputs), features)


def test_calibration_is_that_of_the_whole_model():
    skewed = "training.class_weights={0: 20}"
    once, whole = (trained(skewed, "training.calibrate=true", f"model.marked={each}") for each in ("true", "false"))
    assert once.stats["test"] == pytest.approx(whole.stats["test"], rel=1e-3)
    uncalibrated = trained(skewed, "training.undo_class_weights=false")
    assert once.stats["test"]["loss"] != pytest.approx(uncalibrated.stats["test"]["loss"], rel=1e-2)


def test_a_regression_gets_the_intervals_of_the_whole_model():
    x, _ = blobs(400)
    data = runner.Data(train=(x, x[:, :3] * 2.5), task="regression")
    once, whole = (trained(f"model.marked={marked}", data=data) for marked in ("true", "false"))
    assert once.status == "completed"
    np.testing.assert_allclose(once.predict(x[:5], interval=0.8), whole.predict(x[:5], interval=0.8), atol=1e-3)
