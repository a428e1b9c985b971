"""Both formats against `predict`, in a process that doesn't import runner."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import special

import runner
from runner.data.columns.iso_dates import iso_seconds
from tests.exports import export
from tests.helpers import blobs, cli, train_on
from tests.tables import as_csv, sales, save

CONSUMER = """
import json, sys
import keras, numpy as np, tensorflow as tf

results = {}
for name, inputs in json.load(open("inputs.json")).items():
    if name.endswith(".keras"):
        model = keras.saving.load_model(name)
        tensors = {key: tf.constant(value, model.input[key].dtype) for key, value in inputs.items() if key != "x"}
        results[name] = np.asarray(model(tensors or np.array(inputs["x"]))).tolist()
    else:
        model = tf.saved_model.load(name)
        serve = model.signatures["serving_default"]
        specs = serve.structured_input_signature[1]
        outputs = serve(**{key: tf.constant(value, specs[key].dtype) for key, value in inputs.items()})
        results[name] = {key: value.numpy().tolist() for key, value in outputs.items()}
assert "runner" not in sys.modules
json.dump(results, open("results.json", "w"), default=bytes.decode)
"""


def table_inputs(rows, names, date):
    def cell(name, value):
        if name in ("sold", "listed on"):
            return date(value)
        return (value or "") if name in ("town", "grade") else float("nan") if value is None else value

    return {name.replace(" ", "_"): [cell(name, row[name]) for row in rows] for name in names}


@pytest.mark.slow
def test_exported_models_take_raw_values_and_agree_with_predict(home):
    rows = [row | {"listed on": row["sold"].replace(hour=0)} for row in sales(30, seed=2)]
    rows[1] |= {"town": "Oslo", "area": 5000.0, "sold": None}
    save("new.csv", as_csv(rows))
    pixels = np.random.default_rng(0).integers(256, size=(1, 8, 8, 3), dtype="uint8")
    Image.fromarray(pixels[0]).save("new.png")
    np.save("new.npy", blobs(9, seed=4)[0])
    inputs, expected = {}, {}
    for name, file in {"price": "new.csv", "grade": "new.csv", "pictures": "new.png", "blobs": "new.npy"}.items():
        result = cli("predict", home / name, file, "-o", "p.npz")
        assert result.exit_code == 0, result.stderr
        assert export(home / name, name)["inputs"] and export(home / name, f"{name}.keras")["inputs"]
        expected[name] = dict(np.load("p.npz"))
        if file == "new.csv":
            names = ["sold", "listed on", "town", "area", "visits", *["grade"] * (name == "price")]
            inputs[name] = table_inputs(rows, names, lambda date: str(date or ""))
            inputs[f"{name}.keras"] = table_inputs(
                rows, names, lambda d: d.replace(tzinfo=UTC).timestamp() if d else np.nan
            )
        else:
            inputs[name] = inputs[f"{name}.keras"] = {"x": (pixels if name == "pictures" else np.load(file)).tolist()}
    Path("inputs.json").write_text(json.dumps(inputs))
    consumer = subprocess.run([sys.executable, "-c", CONSUMER], capture_output=True, text=True)
    assert consumer.returncode == 0, consumer.stderr
    results = json.loads(Path("results.json").read_text())

    for served in (results["price"]["prediction"], np.ravel(results["price.keras"])):
        np.testing.assert_allclose(served, expected["price"]["prediction"], rtol=1e-5)
    for name in ("grade", "pictures", "blobs"):
        assert results[name]["prediction"] == expected[name]["prediction"].tolist()
        logits = np.array(results[f"{name}.keras"])
        logits = logits if logits.shape[1] > 1 else np.c_[0 * logits, logits]
        for served in (results[name]["probabilities"], special.softmax(logits, 1)):
            np.testing.assert_allclose(served, expected[name]["probabilities"], atol=1e-5)


def test_dates_in_a_saved_model():
    texts = ["1969-12-31", "2000-02-29 23:59", "2100-03-01T01:02:03.5+01:00"]
    expected = [datetime.fromisoformat(text).replace(tzinfo=UTC, microsecond=0).timestamp() for text in texts]
    assert iso_seconds(tf.constant(texts)).numpy().tolist() == expected
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be written as"):
        iso_seconds(tf.constant(["01/02/2024"]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be written as"):
        iso_seconds(tf.constant(["2024-03-09 02:30 PM"]))


class Scaled(keras.layers.Layer):
    def call(self, x):
        return 2 * x


class NeedsSpec(keras.Model):
    def __init__(self, spec: runner.DataSpec):
        super().__init__()
        self.dense = keras.layers.Dense(spec.outputs)

    def call(self, x):
        return self.dense(x)


def test_own_classes_export_or_are_refused_with_the_fix():
    x, y = blobs()
    run = train_on(
        runner.Data(train=(x, y)), lambda spec: keras.Sequential([keras.Input((5,)), Scaled(), keras.layers.Dense(3)])
    )
    assert cli("export", run.path, "own.keras").exit_code == 0
    assert (keras.saving.load_model("own.keras", {"Scaled": Scaled})(x) == run.load_model()(x)).numpy().all()
    assert "already exists" in cli("export", run.path, "own.keras").stderr
    run = train_on(runner.Data(train=(x, y)), NeedsSpec)
    assert "get_config" in cli("export", run.path, "sub.keras").stderr
    assert not list(Path().glob("*sub*"))
    assert cli("export", run.path, "sub").exit_code == 0
    served = tf.saved_model.load("sub")
    assert (served.serve(x)["prediction"] == run.load_model()(x).numpy().argmax(1)).numpy().all()
