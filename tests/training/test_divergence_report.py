"""What a diverged run says about the cause."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import runner
from runner.training.steps import divergence
from tests.helpers import blobs, train, train_on, write

X, Y = blobs(128)
X = np.abs(X) + 0.1


class Log(keras.layers.Layer):
    def call(self, x):
        return keras.ops.log(x)


def model(spec=None):
    block = keras.Sequential([keras.Input((5,)), keras.layers.Identity(), Log(name="log")], name="block")
    return keras.Sequential([keras.Input((5,)), block, keras.layers.Dense(3, name="head")])


def with_value(value, row=77):
    x = X.copy()
    x[row, 2] = value
    return x


def details(run):
    lines = map(json.loads, (run.path / "metrics.jsonl").read_text().splitlines())
    return next(line for line in lines if line["kind"] == "divergence")


@pytest.mark.parametrize(("setting", "distributed"), [("compile=xla", False), ("compile=graph", True)])
def test_it_names_the_inner_layer_and_the_row_as_counted_before_the_split(setting, distributed):
    data = runner.Data(train=(with_value(-1), Y))
    run = train_on(data, model, f"training.{setting}", "training.batch_size=8", distributed=distributed)
    found = details(run)
    assert (run.stats["diverged_at"] > 1, found["layer"], len(found["rows"])) == (True, "block/log", 8)
    assert run.stats["stop_reason"].endswith(
        "the first such value is in the output of the layer 'block/log'. "
        f"The batch has the rows (counted from 0) {', '.join(map(str, found['rows']))}; it is in 77"
    )


def test_a_compiled_model_under_fit_keeps_its_diverged_weights():
    compiled = model()
    compiled.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    run = runner.fit(compiled, with_value(-1), Y, shuffle=False, verbose=0, run_dir="run").run
    assert details(run) == {"kind": "divergence", "step": 3, "layer": "block/log", "rows": list(range(64, 96))}
    assert np.isnan(compiled.get_weights()[0]).any()


def test_for_a_stream_it_names_the_batch_and_bad_inputs():
    def batches(seed):
        return tf.data.Dataset.from_tensor_slices((with_value(np.nan), Y))

    reason = train_on(runner.Data(train=batches, classes=3), "mlp").stats["stop_reason"]
    assert "the batch's inputs aren't finite" in reason
    assert reason.endswith("That was batch 3 of the epoch, at its positions 13 (from 0)")


@pytest.mark.parametrize("snapshot_bytes", [2**28, 0])
def test_weights_that_grow_too_large_are_traced_from_a_snapshot_or_a_checkpoint(snapshot_bytes, monkeypatch):
    monkeypatch.setattr(divergence, "_SNAPSHOT_BYTES", snapshot_bytes)
    write("t.csv", "a,y\n\n" + "".join(f"{x[0]},{x[1] if row != 3 else ''}\n" for row, x in enumerate(X[:20])))
    config = {"data": {"name": "table", "path": "t.csv", "target": "y"}, "model": {"name": "mlp", "units": []}}
    run = train(config, "optimizer={name: sgd, learning_rate: 1e4}", "data={validation_fraction: 0, test_fraction: 0}")
    assert run.stats["diverged_at"] > 2
    assert re.search(
        r"so the loss itself gave that value. The batch has the file's lines 3, 4, 5, 7,", run.stats["stop_reason"]
    )


def test_rows_keep_their_numbers_when_a_preprocessor_is_fitted_to_some_of_them():
    class Fitted(runner.Preprocessor):
        name, learns = "fitted", True

        def fit(self, x):
            return self

        def transform(self, x):
            return x

        def to_json(self):
            return {}

        @classmethod
        def from_json(cls, saved):
            return cls()

    run = train_on(runner.Data(train=(with_value(-1), Y), preprocessor=Fitted()), model)
    assert run.stats["stop_reason"].endswith("; it is in 77")
