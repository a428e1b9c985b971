"""Images with more than eight bits a channel, and images that are too large."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import runner
from runner.config.compose import compose
from runner.config.sections import check_config
from runner.data.prepare import prepare_data
from runner.data.sources.images.files import Decoding, ImageFiles
from runner.data.spec import LoadContext
from runner.rundir.migration.data import upgrade_run
from tests.helpers import cli, prepare, train

RAMP = np.linspace(0, 1, 64).reshape(8, 8)
WHOLE = {"name": "image_folder", "path": "images", "validation_fraction": 0, "test_fraction": 0}


def save(file, values):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    if values.ndim == 3:  # Pillow can't write 16 bits in colour
        Path(file).write_bytes(tf.io.encode_png(values).numpy())
    else:
        Image.fromarray(values).save(file)


def pixels(data):
    return data.splits["train"].take(slice(None))["x"][""][..., 0] / 255


@pytest.mark.parametrize(
    ("suffix", "store"),
    [
        ("tif", lambda shade: shade.astype("float32")),
        ("tif", lambda shade: (shade * 255).astype("float32")),
        ("tif", lambda shade: (shade * 0.02 - 0.01).astype("float32")),
        ("tif", lambda shade: (shade * 3e6).astype("int32")),
        ("png", lambda shade: (shade * 65535).astype("uint16")),
        ("png", lambda shade: (shade * 4095).astype("uint16")),
        ("png", lambda shade: (shade * 1000 + 30000).astype("uint16")),
        ("png", lambda shade: np.dstack([shade * 1023] * 3).astype("uint16")),
    ],
)
def test_a_deep_image_looks_like_its_eight_bit_twin_and_a_darker_one_stays_darker(suffix, store):
    save(f"images/a/1.{suffix}", store(RAMP))
    save(f"images/b/1.{suffix}", store(RAMP / 2))
    assert pixels(prepare(**WHOLE)) == pytest.approx(np.stack([RAMP, RAMP / 2]), abs=0.005)


@pytest.mark.parametrize("levels", [{}, {"floats": (0, 255)}, {"floats": (0, 0.01)}])
def test_an_image_on_another_scale_than_in_training_gets_its_own(levels):
    save("new.tif", np.where(RAMP == 0, np.nan, RAMP).astype("float32"))
    shown = ImageFiles([Path("new.tif")], (8, 8, 1), Decoding(levels))[np.array([0])]
    assert shown[0, ..., 0] / 255 == pytest.approx(RAMP, abs=0.005)


def test_a_run_of_format_1_keeps_its_rule():
    stored = (RAMP * 4095).astype("uint16")
    for name in "ab":
        save(f"images/{name}/1.png", stored)
    config = check_config(compose({"data": WHOLE, "model": "mlp"}))
    record = {"data_spec": {}, "config": {"data": WHOLE, "model": {"name": "mlp"}}}
    upgrade_run(record, version=1)
    context = LoadContext(record["data_spec"]["preprocessing"])
    assert pixels(prepare_data(config, context))[0] * 255 == pytest.approx(stored // 257)


def test_an_image_past_the_limit_is_refused_before_it_is_decoded():
    for name in "ab":
        save(f"images/{name}/1.png", (RAMP * 255).astype("uint8"))
    run = train({"data": WHOLE | {"max_pixels": 64}, "model": "mlp", "training": {"epochs": 1}})
    save("larger.png", np.zeros((9, 9), "uint8"))
    assert "raise data.max_pixels" in cli("predict", run.path, "larger.png").stderr
    assert cli("predict", run.path, "larger.png", "data.max_pixels=81").exit_code == 0
    for side in (15_000, 90_000):  # a header alone, so decoding would call it broken
        Path("images/a/2.pgm").write_text(f"P5 {side} {side} 255\n")
        with pytest.raises(runner.RunnerError, match=r"2\.pgm has more than 200,000,000 pixels"):
            prepare(**WHOLE)
