"""Batch norm, padding, stateful layers, whole graphs, precision, and the caller's own Keras."""

import json
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import runner
from runner.internals.tensorflow import is_deterministic
from tests.helpers import (
    SMALL,
    assert_same_run,
    blobs,
    checkpoint,
    cli,
    resume,
    train,
    train_on,
)

X, Y = blobs(33)
FROZEN = "optimizer={name: sgd, learning_rate: 1e-30}"


def normalising(spec):
    return keras.Sequential([keras.Input((5,)), layers.BatchNormalization(momentum=0.1), layers.Dense(3)])


def moving_variance(run):
    return run.load_model("last").layers[0].moving_variance.numpy()


@pytest.mark.parametrize("split", [(X, Y), lambda seed: tf.data.Dataset.from_tensor_slices((X, Y))])
def test_a_last_batch_of_one_row_leaves_the_moving_variance_alone(split):
    run = train_on(runner.Data(train=split, validation=(X, Y)), normalising)
    assert moving_variance(run) == pytest.approx(X.var(axis=0), rel=0.2)


def test_a_run_from_before_that_rule_resumes_as_it_began():
    data, setting = runner.Data(train=(X, Y), validation=(X, Y)), "training.batch_norm_on_single_row=true"
    paused = train_on(data, normalising, setting, pause_at_step=1)
    record = json.loads((paused.path / "run.json").read_text())
    del record["config"]["training"]["batch_norm_on_single_row"]
    (paused.path / "run.json").write_text(json.dumps(record | {"format_version": 1}))
    run = resume(paused)
    assert not run.stats["changes"]
    assert (moving_variance(run) < 0.2 * X.var(axis=0)).all()
    assert_same_run(run, train_on(data, normalising, setting))


def test_balanced_class_weights_count_no_padding():
    tokens = np.random.default_rng(0).integers(1, 7, (32, 8)) * (np.arange(8) < 3)
    labels = tokens % 3  # 0 where padded

    def loss(y, *weights, mask_zero=False):
        def tagger(spec):
            embedding = layers.Embedding(7, 3, mask_zero=mask_zero, embeddings_initializer="he_normal")
            return keras.Sequential([keras.Input((8,), dtype="int32"), embedding])

        data = runner.Data(train=(tokens, y, *weights), validation=(tokens, y), task="classification")
        return train_on(data, tagger, FROZEN, "training={epochs: 1, class_weights: balanced}").history[0]["loss"]

    expected = pytest.approx(loss(np.where(tokens, labels, -1)), rel=1e-6)
    assert loss(labels, mask_zero=True) == expected
    assert loss(labels, tokens > 0) == expected


@pytest.mark.slow
def test_padding_counts_in_no_layer_after_a_recurrent_one_and_in_no_export():
    tokens = np.random.default_rng(0).integers(1, 7, (24, 5))
    tokens[::2, 3:] = 0
    np.savez("tokens.npz", x_train=tokens, y_train=tokens[:, 0] % 3)
    stack = [
        {"name": "Embedding", "input_dim": 7, "output_dim": 3, "mask_zero": True},
        {"name": "Bidirectional", "layer": {"name": "SimpleRNN", "units": 3, "return_sequences": True}},
        {"name": "SimpleRNN", "units": 3, "return_sequences": True},
        "GlobalAveragePooling1D",
    ]
    config = {"data": {"name": "arrays", "path": "tokens.npz"}, "model": {"name": "sequential", "layers": stack}}

    run = train(config, "training.epochs=1")
    assert "drops its mask" in cli("export", run.path, "m.keras").stderr
    assert cli("export", run.path, "served").exit_code == 0
    model, plain = run.load_model(), train(config, "training.epochs=1", "training.recurrent_masks=false").load_model()

    def effect_of_padding(model):
        cut = tokens[:1, :3]
        for layer in model.layers[1:]:
            cut = layer(cut)
        return np.abs(model(tokens[:1]) - cut).max()

    assert effect_of_padding(model) < 1e-6 < 1e-3 < effect_of_padding(plain)


class Stateful(keras.Model):
    def __init__(self):
        super().__init__()
        self.recurrent, self.last = layers.GRU(4, stateful=True), layers.Dense(3)

    def call(self, x):
        return self.last(self.recurrent(x[..., None]))


def test_a_stateful_layer_gets_its_batches_in_order_and_resumes_its_state(capsys):
    def start(*overrides, rows=32, **options):
        data = runner.Data(train=(X[:rows], Y[:rows]), validation=(X[:16], Y[:16]))
        return train_on(data, lambda spec: Stateful(), "training.batch_size=8", *overrides, **options)

    assert_same_run(resume(start(pause_at_step=3)), start("training.shuffle=false"))
    assert "shuffle" not in capsys.readouterr().err
    start("training.shuffle=true", pause_at_step=1)
    assert "training.shuffle: false" in capsys.readouterr().err
    with pytest.raises(runner.ConfigError, match="needs full batches"):
        start(rows=33)


@pytest.mark.parametrize("as_given", [tf.constant, tf.sparse.from_dense])
def test_a_whole_graph_is_never_sliced(as_given):
    class Graph(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(3)

        def call(self, x):
            return keras.ops.matmul(x["edges"], self.dense(x["nodes"]))

    graph = tf.data.Dataset.from_tensors(({"nodes": X, "edges": as_given(np.eye(33, dtype="float32"))}, Y))
    run = train_on(runner.Data(train=graph, validation=graph, batched=True), lambda spec: Graph())
    assert (run.status, run.load_model().dense.kernel.shape) == ("completed", (5, 3))


@pytest.mark.parametrize("policy", ["bfloat16", "mixed_bfloat16"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_nan_under_bfloat16_is_noticed(policy, task):
    def broken(spec):
        return keras.Sequential([keras.Input((5,)), layers.Dense(spec.outputs), layers.Lambda(keras.ops.sqrt)])

    run = train_on(runner.Data(train=(X, Y), task=task), broken, f"training.dtype_policy={policy}")
    assert run.status == "diverged"


def test_a_bfloat16_embedding_that_is_nan_is_never_saved():
    class Spoil(runner.Hook):
        def after_epoch(self, context):
            table = context.model.layers[0].embeddings
            table.assign(tf.tensor_scatter_nd_update(table.value, [[8, 0]], tf.constant([np.nan], tf.bfloat16)))

    def embedded(spec):
        return keras.Sequential([keras.Input((), dtype="int32"), layers.Embedding(9, 3)])

    run = train_on(runner.Data(train=(Y, Y)), embedded, "training.dtype_policy=bfloat16", hooks=[Spoil()])
    assert run.status == "diverged"


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_float64_is_kept_from_the_data_to_the_metrics_and_predictions(task):
    x = np.random.default_rng(0).normal(size=(33, 5))
    y = x[:, 0] / 3 if task == "regression" else Y
    data = runner.Data(train=(x, y), validation=(x, y))
    run = train_on(data, "mlp", "model={units: [], l2: 0}", "training.dtype_policy=float64")
    kernel, bias = checkpoint(run, run.best["step"]).arrays["model"]
    outputs = x @ kernel + bias
    np.save("x.npy", x)
    assert cli("predict", run.path, "x.npy", "--output", "out.npz").exit_code == 0
    if task == "regression":
        loss, (name, predicted) = np.mean((outputs[:, 0] - y) ** 2), ("prediction", outputs[:, 0])
        assert run.history[-1]["val_mae"] == pytest.approx(np.abs(outputs[:, 0] - y).mean(), rel=1e-12)
    else:
        name, predicted = "probabilities", np.exp(outputs) / np.exp(outputs).sum(axis=1, keepdims=True)
        loss = -np.log(predicted[np.arange(33), y]).mean()
    assert run.best["value"] == pytest.approx(loss, rel=1e-12)
    assert np.load("out.npz")[name] == pytest.approx(predicted, rel=1e-11)


def test_keras_json_changes_nothing():
    config = SMALL | {"model": {"name": "cnn", "filters": [2], "units": []}, "training": {"steps": 2}}
    expected = train(config)
    keras.config.set_floatx("float16")
    keras.config.set_image_data_format("channels_first")
    try:
        run = train(config)
        assert run.load_model().get_weights()[0].shape == (3, 3, 1, 2)
        assert (keras.config.floatx(), keras.config.image_data_format()) == ("float16", "channels_first")
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_image_data_format("channels_last")
    assert_same_run(run, expected)


def test_load_model_touches_nothing_of_the_callers():
    def draws(in_between):
        keras.utils.clear_session()
        keras.utils.set_random_seed(5)
        for _ in range(2):
            found = [random.random(), np.random.rand(), layers.Dense(1).name, float(keras.random.normal(()))]
            found += [float(tf.random.uniform(())), float(tf.random.uniform((), seed=1))]
            in_between()
        return found

    run = train(SMALL, "training.epochs=1", "model.dropout=0.1")
    assert draws(lambda: runner.load_run(run.path).load_model()) == draws(lambda: None)


def test_with_a_gpu_determinism_is_on_before_anything_is_traced(monkeypatch):
    class Watching(layers.Dense):
        def call(self, x):
            seen.add(is_deterministic())
            return super().call(x)

    seen = set()
    monkeypatch.setattr("runner.engine.execution.devices.accelerators", lambda: ["a GPU"])
    train_on(runner.Data(train=(X, Y)), lambda spec: keras.Sequential([keras.Input((5,)), Watching(3)]))
    assert (seen, is_deterministic()) == ({True}, False)
