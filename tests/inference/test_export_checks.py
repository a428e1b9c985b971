"""What `export` checks and prints, in the formats that need no extra, and --part."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import runner
from runner.extras import install_command
from tests.exports import export, refusal
from tests.helpers import blobs, cli, train, train_on

X, Y = blobs()
SEQUENCES = np.random.default_rng(0).normal(size=(40, 6, 3)).astype("float32")


def around(*middle):
    return train_on(
        runner.Data(train=(X, Y)),
        lambda spec: keras.Sequential([keras.Input((5,)), *middle, layers.Dense(3, name="output")]),
    )


def test_the_printed_lines_give_litert_raw_pixels(home):
    assert export(home / "pictures", "m.tflite")["inputs"]["x"].dtype == np.uint8


def test_litert_gives_the_labels_and_probabilities_of_predict(home):
    found = export(home / "blobs", "it's.tflite")["serve"](x=X)
    expected = runner.load_run(home / "blobs").predict(X)
    assert found["prediction"].tolist() == expected["prediction"].to_list()
    np.testing.assert_allclose(found["probabilities"], expected.drop("prediction"), atol=1e-5)
    assert "NAME.onnx" in refusal(runner.load_run(home / "price"), "m.tflite")


def test_a_recurrent_model_needs_no_gpu_even_if_it_was_exported_beside_one(monkeypatch):
    run = train_on(
        runner.Data(train=(SEQUENCES, Y[:40])),
        lambda spec: keras.Sequential([keras.Input((6, 3)), layers.LSTM(4), layers.Dense(3)]),
    )
    assert export(run, "m.tflite")["inputs"]["x"].shape == (1, 6, 3)
    monkeypatch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True)
    beside_a_gpu = tf.function(run.load_model()).get_concrete_function(tf.TensorSpec((None, 6, 3)))
    assert "CudnnRNN" in str(beside_a_gpu.graph.as_graph_def())
    assert cli("export", run.path, "served").exit_code == 0
    assert b"CudnnRNN" not in Path("served/saved_model.pb").read_bytes()


def test_a_lambda_is_exported_or_named():
    export(around(layers.Lambda(lambda x: x * 2)), "plain.keras")
    run = around(layers.Dense(4), layers.Lambda(lambda x: keras.ops.tanh(x), name="squash"))
    message = refusal(run, "m.keras")
    assert "'squash' (Lambda)" in message
    assert "subclass of keras.Layer" in message
    export(run, "served")


class Forgetful(layers.Layer):
    def __init__(self, factor=1.0, **settings):
        super().__init__(**settings)
        self.factor = factor

    def call(self, x):
        return self.factor * x

    def get_config(self):
        return {"name": self.name}


def test_a_file_that_loads_but_disagrees_is_not_kept():
    message = refusal(around(layers.Dense(4), Forgetful(3.0, name="gain")), "m.keras")
    assert "where the run gives" in message
    assert "'gain' (Forgetful)" in message
    export(around(Forgetful(1.0)), "same.keras", Forgetful=Forgetful)


class Bessel(layers.Layer):
    def call(self, x):
        return tf.math.bessel_i0e(x)


def test_an_operation_that_litert_lacks_is_named():
    message = refusal(around(Bessel(name="odd")), "m.tflite")
    assert "no operation BesselI0e" in message
    assert "'odd'" in message


class Noisy(layers.Layer):
    def call(self, x):
        return x + tf.random.normal(tf.shape(x))


def test_a_random_model_is_kept_with_a_warning():
    result = cli("export", around(Noisy()).path, "served")
    assert (result.exit_code, "other values at each call" in result.stderr) == (0, True)
    assert "largest difference" not in result.stdout


def test_half_precision_becomes_single_for_litert():
    export(
        train({"data": "digits", "model": "mlp"}, "training.epochs=1", "training.dtype_policy=mixed_bfloat16"),
        "m.tflite",
    )


class Autoencoder(keras.Model):
    def __init__(self, spec: runner.DataSpec):
        super().__init__()
        self.encoder = keras.Sequential([layers.Flatten(), layers.Dense(2)])
        self.decoder = keras.Sequential([layers.Dense(spec.outputs, name="last")])
        self.critic = keras.Sequential([keras.Input((7,)), layers.Dense(1)])

    def call(self, x):
        return self.decoder(self.encoder(x))


def test_an_encoder_takes_raw_pixels_and_any_other_part_its_own_inputs():
    pixels = np.random.default_rng(0).integers(256, size=(120, 4, 4, 1), dtype="uint8")
    run = train_on(runner.Data(train=(pixels, Y), scale=1 / 255), Autoencoder)
    model, codes, wide = run.load_model(), X[:, :2], X[:, [0] * 7]

    def use(part, suffix, x):
        found = export(run, part + suffix, "--part", part)
        if "serve" in found:
            return found["serve"](x=x)["output"]
        return found["model"](x) if suffix == ".keras" else found["model"].serve(x)["output"]

    for suffix in (".keras", ".tflite", ""):
        np.testing.assert_allclose(use("encoder", suffix, pixels), model.encoder(pixels / 255), atol=1e-5)
        np.testing.assert_allclose(use("last", suffix, codes), model.decoder(codes), atol=1e-5)
        np.testing.assert_allclose(use("critic", suffix, wide), model.critic(wide), atol=1e-5)
    assert "Did you mean 'encoder'?" in refusal(run, "none.keras", "--part", "encodr")


def test_onnx_without_its_extra_gives_the_install_command(home, monkeypatch):
    monkeypatch.setattr("runner.extras.find_spec", lambda name: None)
    assert install_command("onnx") in refusal(runner.load_run(home / "blobs"), "m.onnx")
