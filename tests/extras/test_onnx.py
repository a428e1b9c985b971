"""ONNX files against `predict`, on real rows and not the made-up ones that `export` itself checks."""

import json
import subprocess
import sys
from datetime import datetime

import keras
import numpy as np
import onnx
import polars as pl
import pytest
import tensorflow as tf
from keras import layers

import runner
from tests.exports import export, refusal, usage
from tests.helpers import ROOT, blobs, cli, train, train_on
from tests.plugins.test_new_kinds import CONFIG, WIND, write_plugin
from tests.tables import sales, save
from tests.test_docs import blocks

NAMES = {"town": "Städte / towns", "visits": "prediction", "area": "class"}
SALES = pl.DataFrame(sales(300)).drop("id").rename(NAMES)
NEW = pl.DataFrame([row | {"town": "Oslo", "sold": None} if row["id"] == 2 else row for row in sales(40, 3)]).rename(
    NAMES
)


def as_input(column):
    if column.dtype == pl.String:
        return column.fill_null("").to_numpy()
    return (column.dt.epoch("s") if column.dtype.is_temporal() else column).cast(pl.Float64).to_numpy()


def run_on(session, inputs):
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


def on_new_rows(session):
    assert all(each.shape == ["rows"] for each in session.get_inputs())
    return run_on(
        session, {each.name: as_input(NEW[each.name.removeprefix("input_")]) for each in session.get_inputs()}
    )


def test_folds_with_a_calibration_and_a_threshold_are_one_file():
    config = {"data": {"target": "grade", "ignore": "price"}, "model": "tabular", "cross_validation": {"folds": 2}}
    run = train(config, "training={epochs: 3, calibrate: true, threshold: 0.3}", data=SALES)
    session, expected = export(run, "m.onnx")["session"], run.predict(NEW)
    assert {each.name for each in session.get_inputs()} == {"sold", "Städte / towns", "class", "input_prediction"}
    found, classes = on_new_rows(session), json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert found["prediction"].tolist() == expected["prediction"].to_list()
    assert found["prediction"].tolist() == [classes[int(each > 0.3)] for each in found["probabilities"][:, 1]]
    np.testing.assert_allclose(found["probabilities"], expected[[f"probability_{each}" for each in classes]], atol=1e-5)


def test_values_are_in_their_units_and_need_onnxruntime_alone():
    config = {"data": {"target": "price", "target_transform": "log"}, "model": {"name": "mlp", "activation": "gelu"}}
    run = train(config, "training.epochs=3", data=SALES)
    lines = usage(cli("export", run.path, "m.onnx"))
    alone = "import sys; assert not {'runner', 'tensorflow', 'keras', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"{lines}\n{alone}"], check=True)
    found = on_new_rows(export(run, "again.onnx")["session"])
    np.testing.assert_allclose(found["prediction"], run.predict(NEW)["prediction"], rtol=1e-4)


def test_raw_values_mean_what_they_do_to_predict():
    tiers = ["gold", "30", "Щёлк", None]
    rows = pl.DataFrame(sales(80)).select("sold", "area", "price", tier=pl.Series(tiers * 20))
    run = train({"data": {"target": "price", "missing": [-1]}, "model": "mlp"}, "training.epochs=1", data=rows)
    new = rows.head(5).with_columns(
        tier=pl.Series(["Gold ", "30.0", "ЩЁЛК", " n/a", "new"]), area=pl.Series([-1.0, 9] * 2 + [5])
    )
    found = run_on(export(run, "m.onnx")["session"], {name: as_input(new[name]) for name in ("sold", "area", "tier")})
    expected = run.predict(new.with_columns(tier=pl.Series([*tiers, "other"])))["prediction"]
    np.testing.assert_allclose(found["prediction"], expected, rtol=1e-4)
    # ONNX Runtime 1.22, the lowest that is allowed, has no cosine in float64.
    assert "Cos" not in {node.op_type for node in onnx.load("m.onnx").graph.node}


def hours_past_a_clock_change():
    """Enough of them for the networks."""
    times = pl.datetime_range(
        datetime(2024, 1, 1), datetime(2024, 3, 31, 12), "1h", time_zone="Europe/Berlin", eager=True
    )
    return times.dt.replace_time_zone(None), {"timezone": "Europe/Berlin"}


def twice_a_month():
    months = pl.datetime_range(datetime(2001, 1, 1), datetime(2012, 12, 1), "1mo", eager=True)
    return pl.concat([months.dt.replace(day=15), months.dt.month_end()]).sort(), {}


@pytest.mark.parametrize("calendar", [hours_past_a_clock_change, twice_a_month])
def test_a_forecast_from_raw_windows(calendar):
    times, settings = calendar()
    steps = np.arange(len(times))
    rows = pl.DataFrame({"when": times, "load": 50 + 9 * np.sin(steps / 2), "heat": steps % 5, "day": steps % 7 == 0})
    rows = rows.with_columns(pl.col("day").replace_strict({True: "off", False: "work"}))
    data = {"name": "series", "time": "when", "target": "load", "horizon": 3, "lookback": 24, "known": ["day"]}
    run = train({"data": data | settings, "model": "forecaster", "training": {"steps": 20}}, data=rows)
    history = rows.with_columns(pl.when(steps < len(times) - 3, steps != len(times) - 10).then("load"))
    inputs = {name: as_input(history[name][-27:-3])[None] for name in ("load", "heat")}
    inputs |= {"day": as_input(rows["day"][-27:])[None], "when": as_input(rows["when"][-4:-3])}
    found = run_on(export(run, "m.onnx")["session"], inputs)["prediction"]
    np.testing.assert_allclose(found[0], run.predict(history)["prediction"], rtol=1e-4)


@pytest.mark.parametrize("model", ["cnn", "resnet"])
def test_pictures_are_taken_as_bytes(model):
    pixels = np.random.default_rng(0).integers(256, size=(40, 12, 12, 3), dtype="uint8")
    run = train_on(runner.Data(train=(pixels, np.arange(40) % 3 * 10), scale=1 / 255), model, "training.epochs=1")
    found, expected = run_on(export(run, "m.onnx")["session"], {"x": pixels}), run.predict(pixels)
    assert found["prediction"].tolist() == expected["prediction"].to_list()
    np.testing.assert_allclose(found["probabilities"], expected.drop("prediction"), atol=1e-4)


def test_a_recurrent_model_and_its_part():
    x = np.random.default_rng(0).integers(9, size=(40, 6))

    def model(spec):
        stack = [layers.Embedding(9, 4), layers.GRU(4, name="gru"), layers.Dense(1)]
        return keras.Sequential([keras.Input((6,), dtype="int64"), *stack])

    run = train_on(runner.Data(train=(x, np.arange(40) % 2)), model)
    found = run_on(export(run, "m.onnx")["session"], {"x": x})
    np.testing.assert_allclose(found["probabilities"], run.predict(x).drop("prediction"), atol=1e-5)
    assert export(run, "gru.onnx", "--part", "gru")["inputs"]["x"].shape == (1, 6, 4)


class Bessel(layers.Layer):
    def call(self, x):
        return tf.math.bessel_i0e(x)


def test_an_unknown_operation_is_named_with_its_layer():
    run = train_on(
        runner.Data(train=blobs()),
        lambda spec: keras.Sequential([keras.Input((5,)), Bessel(name="odd"), layers.Dense(3)]),
    )
    message = refusal(run, "m.onnx")
    assert "BesselI0e" in message
    assert "'odd' (Bessel)" in message


def test_text_is_refused_by_its_column():
    rows = pl.DataFrame({"review": [f"it was {word} and I say so" for word in ["good", "bad"] * 30], "y": [1, 0] * 30})
    run = train(
        {"data": {"target": "y", "columns": {"review": "text"}}, "model": "tabular"}, "training.epochs=1", data=rows
    )
    assert "'review'" in refusal(run, "m.onnx")


def test_a_pretrained_backbone(image_preset):
    pixels = np.random.default_rng(0).integers(256, size=(20, 12, 12, 3), dtype="uint8")
    data = runner.Data(train=(pixels, np.arange(20) % 2), scale=1 / 255)
    run = train_on(data, "pretrained", f"model.preset={image_preset}")
    expected = run.predict(pixels).drop("prediction")
    np.testing.assert_allclose(
        export(run, "m.onnx")["session"].run(["probabilities"], {"x": pixels})[0], expected, atol=1e-4
    )
    np.testing.assert_allclose(export(run, "m.tflite")["serve"](x=pixels)["probabilities"], expected, atol=1e-4)


def test_the_function_that_the_docs_serve():
    run = train({"data": {"target": "price", "ignore": "sold"}, "model": "mlp"}, "training.epochs=1", data=sales())
    export(run, "model.onnx")
    names, rows = (
        {},
        [{"area": 80.0, "town": "Nice", "visits": 1000, "grade": "low"}, {"visits": 4000, "grade": "high"}],
    )
    exec(blocks(ROOT / "docs/export.md", "python")[0], names)
    np.testing.assert_allclose(names["predict"](rows), run.predict(rows)["prediction"], rtol=1e-4)


def test_a_plugins_kind_of_column_is_exported():
    write_plugin("angles.py")
    save("wind.csv", WIND)
    export(train(CONFIG, "training.epochs=1"), "model.onnx")


def test_a_blend_with_many_categories_is_one_file():
    frame = SALES.drop("grade").with_columns(street=pl.Series([f"street {row % 50}" for row in range(len(SALES))]))
    trees = {"name": "trees", "rounds": 20, "extra_trees": 5}
    data = {"name": "table", "target": "price", "test_fraction": 0}
    run = train({"data": data, "model": "mlp", "cross_validation": 2, "blend": [trees]}, data=frame)
    export(run, "blend.onnx")
