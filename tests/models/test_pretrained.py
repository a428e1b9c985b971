"""What needs no keras-hub. The rest is in tests/extras."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import runner
from runner.extras import install_command
from tests.helpers import cli, train, train_on
from tests.pictures import save_picture


def set_installed(monkeypatch, installed):
    monkeypatch.setattr("runner.extras.find_spec", lambda name: installed)


def init(side, *settings):
    for index in range(20):
        save_picture(f"photos/{index % 2}/{index}.png", Image.new("RGB", (side + index, side), (index, 0, 0)))
    result = cli("init", "photos", *settings)
    return result, None if result.exit_code else yaml.safe_load(Path("config.yaml").read_text())


@pytest.mark.parametrize(
    ("installed", "side", "model", "size", "mentioned"),
    [(True, 300, "pretrained", 224, False), (False, 300, "cnn", 64, True), (True, 8, "cnn", 27, False)],
)
def test_init_picks_it_for_photos_or_mentions_it(monkeypatch, installed, side, model, size, mentioned):
    set_installed(monkeypatch, installed)
    result, config = init(side)
    assert (config["model"]["name"], config["data"]["size"]) == (model, [size, size])
    assert (install_command("pretrained") in result.stderr) == mentioned


def test_init_writes_the_settings_that_it_is_given_and_training_names_the_missing_extra(monkeypatch):
    set_installed(monkeypatch, False)
    _, config = init(8, "model.name=pretrained", "model.preset=mine", "model.frozen=false")
    assert config["model"] == {"name": "pretrained", "preset": "mine", "frozen": False}
    assert config["optimizer"]["rate_factors"].keys() == {"backbone/*"}
    with pytest.raises(runner.RunnerError, match=re.escape(install_command("pretrained"))):
        train("config.yaml")


@pytest.mark.parametrize(
    ("repeats", "frozen", "folds"), [(1, "true", {"folds": 5}), (1, "false", None), (300, "true", None)]
)
def test_init_adds_folds_where_a_frozen_encoder_has_little_text_to_read(repeats, frozen, folds):
    rows = (f"{f'this is what guest number {row} said ' * repeats},{'ab'[row % 2]}\n" for row in range(200))
    Path("said.csv").write_text("review,mood\n" + "".join(rows))
    settings = "data.columns.review=text", "model.name=pretrained", f"model.frozen={frozen}"
    assert cli("init", "said.csv", "--target", "mood", *settings).exit_code == 0
    config = yaml.safe_load(Path("config.yaml").read_text())
    assert (config.get("cross_validation"), config["training"]["calibrate"]) == (folds, True)


@pytest.mark.parametrize(("setting", "message"), [("model=mlp", "init takes only"), ("model.preste=a", "'preset'?")])
def test_init_refuses_other_settings(setting, message):
    assert message in init(8, setting)[0].stderr


@pytest.mark.parametrize(("shape", "message"), [((5,), "takes text, or images"), ((4, 4, 3), "which value is white")])
def test_data_that_it_cannot_take_is_refused_before_any_download(shape, message):
    with pytest.raises(runner.ConfigError, match=message):
        train_on(runner.Data(train=(np.zeros((20, *shape), "float32"), np.arange(20) % 2)), "pretrained")
