import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import runner
from runner.internals.keras_hub import keras_hub
from tests.extras.examples import predicted
from tests.helpers import assert_same_run, checkpoint, cli, cli_process, resume, train, train_on, write
from tests.pictures import colour_folder, save_picture

FINE_TUNING = "hooks.unfreeze.at_epoch=3", "optimizer.rate_factors={'backbone/*': 0.1}"
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), "uint8")
LOAD = "import keras, numpy; numpy.save('y', keras.saving.load_model('m.keras')(numpy.load('x.npy')))"


def config(preset):
    return {
        "data": {"name": "image_folder", "path": colour_folder("pictures", 20), "size": 16},
        "model": {"name": "pretrained", "preset": preset},
        "optimizer": {"learning_rate": 0.05},
        "training": {"epochs": 4, "batch_size": 8},
    }


def features(run, x):
    return run.load_model().get_layer("backbone")(x)


def test_a_run_fine_tunes_resumes_predicts_and_exports_after_its_preset_is_gone(image_preset):
    shutil.copytree(image_preset, "configs/preset")
    colour_folder("pictures", 20)
    file = write(
        "configs/c.yaml",
        """
        data: {name: image_folder, path: ../pictures, size: 16}
        model: {name: pretrained, preset: preset}
        optimizer: {learning_rate: 0.05}
        training: {epochs: 4, batch_size: 8}
        """,
    )
    whole, paused = train(file, *FINE_TUNING), train(file, *FINE_TUNING, pause_at_step=5)
    shutil.rmtree("configs/preset")

    [frozen] = paused.path.glob("checkpoints/frozen-*")
    assert all(each.stat().st_size < frozen.stat().st_size for each in paused.path.glob("checkpoints/step-*/*"))
    before = list(checkpoint(paused).arrays["model"])
    assert cli_process("resume", paused.path, "--pause-at-step", 10).returncode == 75
    assert_same_run(resume(paused, into="fork"), whole)
    assert not np.array_equal(before[0], checkpoint(whole).arrays["model"][0])
    assert [each.path.partition("/")[0] for each in whole.load_model().weights][-3:] == ["backbone", *["output"] * 2]
    assert cli("evaluate", whole.path).exit_code == 0

    for index, pixels in enumerate(PIXELS):
        save_picture(f"new/{index:02}.png", Image.fromarray(pixels))
    expected = predicted(whole, "new", "blue sky")
    assert [cli("export", whole.path, name).exit_code for name in ("served", "m.keras")] == [0, 0]
    served = tf.saved_model.load("served")  # kept, since its functions don't keep its variables alive
    np.testing.assert_allclose(served.serve(PIXELS)["probabilities"][:, 1], expected, atol=1e-4)
    np.save("x.npy", PIXELS)
    subprocess.run([sys.executable, "-c", LOAD], check=True)  # with Keras alone
    np.testing.assert_allclose(tf.sigmoid(np.load("y.npy"))[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("x", "scale", "settings"),
    [
        (PIXELS, 1 / 255, ()),
        (PIXELS[..., 0], None, ()),
        (PIXELS[:, :10] / np.float32(255), None, ("model.pixel_max=1",)),
    ],
    ids=["scaled bytes", "grey bytes", "floats of another size"],
)
def test_the_backbone_gets_what_the_presets_own_converter_gives(image_preset, x, scale, settings):
    data = runner.Data(train=(x, np.arange(12) % 2), scale=scale)
    run = train_on(data, "pretrained", f"model.preset={image_preset}", "training.epochs=1", *settings)
    x = x.reshape(*x.shape[:3], -1).astype("float32")
    pixels = np.broadcast_to(x * (255 if settings else 1), (*x.shape[:3], 3))
    converted = keras_hub.layers.ImageConverter.from_preset(str(image_preset))(pixels)
    expected = np.mean(keras_hub.models.Backbone.from_preset(str(image_preset))(converted), (1, 2))
    np.testing.assert_allclose(features(run, x * (scale or 1)), expected, atol=1e-4)


def test_a_backbone_that_is_not_frozen_trains_on_augmented_images_in_mixed_precision(image_preset):
    settings = "model.frozen=false", "data.augment=[RandomFlip]", "training.dtype_policy=mixed_bfloat16"
    run = train(config(image_preset), *settings, "training.epochs=1", "model.image_size=8")
    network = run.load_model().get_layer("backbone").layers[-2]
    assert (network.input_shape, network.layers[2].compute_dtype) == ((None, 8, 8, 3), "bfloat16")
    original = keras_hub.models.Backbone.from_preset(str(image_preset)).weights[0]
    assert not np.array_equal(network.weights[0], original)
    assert not list(run.path.glob("checkpoints/frozen-*"))


def test_mistakes_are_named(image_preset, text_preset):
    shutil.copytree(image_preset, "cut")
    Path("cut/model.weights.h5").write_bytes(b"")
    for override, message in {
        f"model.preset={text_preset}": "the data is images, and .* is no model for images",
        "model.preset=timm/resnet18.a1_in1k": "there is no folder .*hf://OWNER/NAME",
        "model.preset=resnet_18_imagnet": "Did you mean 'resnet_18_imagenet'",
        "model.preset=pictures": "holds its config.json",
        "model.preset=cut": "keras-hub can't load .*cut",
        "model.max_tokens=9": "model.max_tokens: it has no meaning for images",
    }.items():
        with pytest.raises(runner.ConfigError, match=message):
            train(config(image_preset), override)


def test_init_picks_resnet_for_a_few_photos_and_it_tells_stripes_from_noise():
    generator = np.random.default_rng(0)
    for index in range(24):
        noise = generator.integers(0, 256, (64, 80, 3), "uint8")
        stripes = np.broadcast_to(noise[:1].repeat(4, 1)[:, :80], noise.shape)
        save_picture(f"photos/{'ab'[index % 2]}/{index}.png", Image.fromarray((noise, stripes)[index % 2]))
    assert cli("init", "photos").exit_code == 0
    run = train("config.yaml", "model.image_size=64", "training.epochs=15")
    assert (run.load_model().input_shape, run.stats["test"]["accuracy"]) == ((None, 64, 80, 3), 1)
    assert run.load_model().count_params() > 11_000_000
    assert cli("init", "photos", "model=cnn", "-o", "cnn.yaml").exit_code == 0
    assert "name: cnn" in Path("cnn.yaml").read_text()
