from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import runner
from runner.data.sources.images.files import Decoding, ImageFiles
from tests.helpers import assert_same_run, cli, prepare, resume, train, write
from tests.pictures import colour_folder, save_picture


def decoded(image, name="a.png", **options):
    save_picture(name, image, **options)
    return ImageFiles([Path(name)], (4, 4, 3), Decoding(levels={}))[np.array([0])][0]


@pytest.mark.parametrize(
    ("image", "pixel"),
    [
        (Image.new("L", (9, 5), 70), [70, 70, 70]),
        (Image.new("I;16", (4, 4), 70 * 257), [70, 70, 70]),
        (Image.new("RGB", (4, 4), (255, 0, 0)).convert("P"), [255, 0, 0]),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), [255, 255, 255]),
        (Image.new("LA", (4, 4), (0, 255)), [0, 0, 0]),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_every_mode_becomes_what_the_eye_sees(image, pixel):
    assert (decoded(image) == pixel).all()


def test_exif_rotation_is_applied():
    upright = Image.fromarray(np.arange(48, dtype="uint8").reshape(4, 4, 3))
    exif = Image.Exif()
    exif[0x0112] = 6
    assert (decoded(upright.transpose(Image.Transpose.ROTATE_90), exif=exif) == np.asarray(upright)).all()


def test_stray_files_are_passed_over_and_split_folders_are_found():
    for split in ("Train", "val"):
        colour_folder(f"pictures/{split}", 3)
    for stray in ("Train/notes.txt", "Train/blue sky/Thumbs.db", "Train/blue sky/._00.png", "Train/.cache/a.png"):
        write(f"pictures/{stray}", "x")
    data = prepare(name="image_folder", path="pictures", size=[6, 8])
    assert (data.rows, data.spec.classes, data.spec.input_shape) == (
        {"train": 6, "validation": 6},
        ["=red", "blue sky"],
        (6, 8, 3),
    )
    assert "Train: skipped 2 stray files." in data.notes
    save_picture("pictures/val/green/a.png", Image.new("RGB", (4, 4)))
    with pytest.raises(runner.DataError, match=r"green/a.png is of the class 'green'"):
        prepare(name="image_folder", path="pictures")


@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_broken_image_is_named_before_training(kept):
    file = colour_folder("pictures") / "blue sky/04.JPG"
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    result = cli("init", "pictures")
    assert (result.exit_code, "blue sky/04.JPG is broken" in result.stderr) == (2, True)


def test_images_stream_with_augmentation_and_resume_exactly(monkeypatch):
    colour_folder("pictures", 20)
    assert cli("init", "pictures", "data.size=8").exit_code == 0
    augment = "data.augment=[RandomFlip, {name: RandomBrightness, factor: 0.1}]"

    def start(**options):
        return train("config.yaml", augment, "training={epochs: 6, batch_size: 4}", **options)

    in_memory = start()
    assert in_memory.stats["test"]["accuracy"] == 1
    monkeypatch.setattr("runner.engine.feeds._LOAD_WHOLE_BYTES", 0)
    monkeypatch.setattr("runner.engine.feeds.arrays._BLOCK_ROWS", 8)
    assert_same_run(resume(start(pause_at_step=10)), in_memory)
    save_picture("pictures/blue sky/03.png", Image.new("RGB", (4, 4)))
    with pytest.raises(runner.DataError, match=r"blue sky/03.png is not as it was"):
        resume(in_memory, "training.epochs=7")
