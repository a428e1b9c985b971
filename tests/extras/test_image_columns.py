"""A table with a column of paths to images."""

import io
import shutil
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import polars as pl
import pytest
from PIL import Image

import runner
from runner.config.compose import compose
from runner.data.columns.image_features import SHAPE, pixels_of
from tests.helpers import assert_resumes_exactly, cli, prepare, resume, train

ROWS = 80


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """The price follows from the photo's colour and from the size, and neither tells it alone."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("data/photos").mkdir(parents=True)
    generator, is_red = np.random.default_rng(0), np.arange(ROWS) % 2
    for row in range(ROWS):
        pixels = generator.integers(60, size=(9, 12, 3)) + 150 * np.eye(3)[0 if is_red[row] else 2]
        Image.fromarray(pixels.astype("uint8")).save(f"data/photos/{row}.png")
    size = generator.normal(size=ROWS).round(2)
    photos = [None if row == 4 else f"photos/{row}.png" for row in range(ROWS)]
    pl.DataFrame({"photo": photos, "size": size, "price": 4 * is_red + 2 * size}).write_csv("data/items.csv")


def start(preset, *overrides, **options):
    data = {"name": "table", "path": "data/items.csv", "target": "price", "columns": {"photo": "image"}}
    config = {"data": data | {"image_preset": str(preset)}, "model": {"name": "mlp", "units": [16]}}
    config |= {"optimizer": {"learning_rate": 0.03}, "training": {"epochs": 15, "batch_size": 16}}
    return train(config, *overrides, **options)


def test_photos_and_numbers_train_resume_predict_and_export_together(image_preset):
    def without_the_cache(**options):
        shutil.rmtree("cache", ignore_errors=True)
        return start(image_preset, **options)

    run = assert_resumes_exactly(without_the_cache)
    assert run.stats["test"]["r2"] > 0.9
    scores = run.evaluate(baselines=True, importance=True)
    assert scores["baselines"]["linear"]["r2"] > 0.9 and scores["importance"]["photo"] > 0.2

    shutil.move("data", "moved")  # the paths are relative to the file, wherever that is
    predicted = pl.read_csv(io.StringIO(cli("predict", run.path, "moved/items.csv").stdout))["prediction"][:6]
    pixels = pixels_of([Path(f"moved/photos/{row}.png") for row in range(6)])
    pixels[4] = 0  # as it has no photo
    inputs = {"photo": pixels, "size": pl.read_csv("moved/items.csv")["size"].to_numpy()[:6]}
    for name in ("model.keras", "model.onnx"):
        result = cli("export", run.path, name)
        assert f"photo: uint8 [rows, {', '.join(map(str, SHAPE))}]" in result.stdout, result.stderr
    np.testing.assert_allclose(keras.saving.load_model("model.keras")(inputs)[:, 0], predicted, atol=1e-3)
    np.testing.assert_allclose(onnxruntime.InferenceSession("model.onnx").run(None, inputs)[0], predicted, atol=1e-3)


def test_init_finds_the_column_and_every_member_of_a_blend_learns_from_it(image_preset):
    items = pl.read_csv("data/items.csv")
    items.with_columns(note=pl.format("a thing that has the number {} on it", pl.row_index())).write_csv(
        "data/items.csv"
    )
    result = cli("init", "data/items.csv", "--target", "price", f"data.image_preset={image_preset}")
    assert compose("config.yaml").values["data"]["columns"] == {"size": "number", "photo": "image", "note": "text"}
    assert "like an ID" not in result.stderr
    run = train("config.yaml", "cross_validation.folds=2", "training.epochs=5", "blend=[model, trees, linear]", jobs=1)
    assert run.stats["test"]["r2"] > 0.8


def test_the_column_is_left_out_unless_it_is_declared_or_if_its_files_are_not_there():
    assert "photo (to use it, set data.columns.photo=image)" in str(
        prepare(name="table", path="data/items.csv", target="price").notes
    )
    shutil.rmtree("data/photos")
    assert "names of images that aren't there" in cli("init", "data/items.csv", "--target", "price").stderr


def test_a_changed_missing_or_broken_photo_is_named(image_preset):
    paused = start(image_preset, pause_at_step=2)
    shutil.copy("data/photos/0.png", "data/photos/7.png")
    with pytest.raises(runner.RunnerError, match=r"photos/7\.png is not as it was|Files were moved"):
        resume(paused)
    Path("data/photos/7.png").write_text("no image")
    with pytest.raises(runner.RunnerError, match=r"The image .*photos/7\.png is broken"):
        start(image_preset)
    Path("data/photos/7.png").unlink()
    with pytest.raises(
        runner.RunnerError, match=r"items\.csv:9: there is no file .*photos/7\.png, which 'photo' names"
    ):
        start(image_preset)
    with pytest.raises(runner.RunnerError, match=r"data\.image_preset: no input is a column of images"):
        start(image_preset, "data.columns.photo=category")
