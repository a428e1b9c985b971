"""tf.data splits."""

import numpy as np
import pytest
import tensorflow as tf
from keras import Input, Sequential, layers

import runner
from tests.helpers import Recorder, assert_resumes_exactly, assert_same_run, blobs, resume, train_on

X, Y = blobs(100)


def slices(seed):
    return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(100, seed=seed)


def of_unknown_length(seed):
    return slices(seed).filter(lambda x, y: True)


def resumes_exactly(data, model="mlp", *overrides, pause_at=6):
    return assert_resumes_exactly(lambda **options: train_on(data, model, *overrides, **options), pause_at)


@pytest.mark.parametrize(("split", "mode"), [(slices, "graph"), (of_unknown_length, "xla"), (slices, "eager")])
@pytest.mark.slow
def test_a_stream_resumes_in_mid_epoch(split, mode):
    data = runner.Data(train=split, validation=split, test=(X, Y))
    run = resumes_exactly(data, "mlp", "model.dropout=0.1", "optimizer.schedule=cosine", f"training.compile={mode}")
    assert [row["step"] for row in run.history] == [4, 8]
    assert run.stats["config"]["optimizer"]["schedule"]["steps"] == 8
    assert run.stats["test"]["loss"] == pytest.approx(run.best["value"], rel=1e-5)
    assert not run.stats["inexact"]


def test_an_unknown_length_ends_its_epoch_at_the_same_step_however_calls_fall():
    data = runner.Data(train=of_unknown_length, validation=(X, Y))
    run = resumes_exactly(data, "mlp", "hooks.lr_decay=", pause_at=4)
    assert_same_run(train_on(data, "mlp", "hooks.lr_decay=", "training.steps_per_call=1"), run)


def test_tfrecord_files_with_parallel_parsing():
    with tf.io.TFRecordWriter("data.tfrecord") as writer:
        for x, y in zip(X, Y, strict=True):
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.extend(x)
            example.features.feature["y"].int64_list.value.append(y)
            writer.write(example.SerializeToString())

    def parse(record):
        fields = {"x": tf.io.FixedLenFeature([5], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64)}
        parsed = tf.io.parse_single_example(record, fields)
        return parsed["x"], parsed["y"]

    def records(seed):
        return tf.data.TFRecordDataset("data.tfrecord").shuffle(50, seed=seed).map(parse, tf.data.AUTOTUNE).prefetch(2)

    assert resumes_exactly(runner.Data(train=records, validation=records)).history[-1]["val_accuracy"] > 0.5


@pytest.mark.slow
def test_whole_batches_of_varying_shape_give_their_outputs_step_by_step():
    def batches(seed):
        def generate():
            for length in np.random.default_rng(seed).permutation([2, 3, 4, 5]):
                yield np.ones((length, length, 2), "float32"), np.arange(length * length).reshape(length, -1) % 3

        signature = tf.TensorSpec((None, None, 2)), tf.TensorSpec((None, None), tf.int32)
        return tf.data.Dataset.from_generator(generate, output_signature=signature)

    def per_position(spec):
        return Sequential([Input(spec.input_shape), layers.Dense(spec.outputs)])

    data, recorder = runner.Data(train=batches, validation=batches, batched=True), Recorder("outputs")
    whole = train_on(data, per_position, hooks=[recorder])
    assert_same_run(resume(train_on(data, per_position, pause_at_step=6)), whole)
    assert [each.shape for each in recorder.all("outputs")] == [(rows, rows, 3) for rows in recorder.all("rows")]


def test_sparse_batches():
    def batches(seed):
        return slices(seed).batch(25).map(lambda x, y: (tf.sparse.from_dense(tf.nn.relu(x)), y))

    assert resumes_exactly(runner.Data(train=batches, batched=True)).stats["step"] == 8


def test_an_endless_stream_needs_steps():
    data = runner.Data(train=lambda seed: slices(seed).repeat(), validation=slices, classes=3)
    with pytest.raises(runner.ConfigError, match="never ends"):
        train_on(data)
    run = resumes_exactly(data, "mlp", "training={epochs: null, steps: 10, validate_every_steps: 5}")
    assert [row["step"] for row in run.history] == [5, 10]


@pytest.mark.parametrize(
    "split",
    [
        lambda seed: tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(100),
        lambda seed: slices(seed).map(lambda x, y: (x, y), 2, deterministic=False),
    ],
)
def test_a_pipeline_that_cannot_be_repeated_is_reported(split, capsys):
    assert train_on(runner.Data(train=split)).stats["inexact"]
    assert "Seed shuffle()" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "override", "message"),
    [
        (lambda: runner.Data(train=lambda seed: [1]), "seed=0", "must return a tf.data.Dataset"),
        (lambda: runner.Data(train=lambda seed: slices(seed).take(0)), "seed=0", "has no examples"),
        (lambda: runner.Data(train=slices, batched=True), "seed=0", "whole batches"),
        (lambda: runner.Data(train=slices), "data.validation_fraction=0.2", "can't be divided"),
        (lambda: runner.Data(train=lambda seed: tf.data.TFRecordDataset("gone")), "seed=0", "can't be read"),
    ],
)
def test_a_wrong_pipeline_is_explained(data, override, message):
    with pytest.raises(runner.RunnerError, match=message):
        train_on(data(), "mlp", override)
