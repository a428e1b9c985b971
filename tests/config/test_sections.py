import dataclasses
import math
from pathlib import Path
from typing import Literal

import jsonschema
import pytest
import yaml

import runner
from runner.config.compose import compose
from runner.config.json_schema import config_schema
from runner.display.live.reporter import Reporter
from runner.plugins.snapshot import Snapshot
from runner.training.setup import load_config
from tests.helpers import ROOT, write

BASE = "data: digits\nmodel: mlp\n"


class Notes(Reporter):
    def __init__(self):
        self.notes = set()

    def note(self, message):
        self.notes.add(message)


def load(text, *overrides, notes=None):
    document = compose(write("c.yaml", text) if isinstance(text, str) else text, overrides)
    with document.placing_errors():
        return load_config(document, Snapshot(), notes or Notes()).to_mapping()


def test_only_data_and_model_are_required():
    config = load(BASE)
    assert (config["name"], config["seed"], config["optimizer"]["name"]) == ("c", 0, "adam")
    assert (config["training"]["epochs"], config["training"]["batch_size"]) == (20, 32)
    assert config["hooks"] == {"checkpoint": {"name": "checkpoint", "keep": 5, "every_seconds": 600}}
    assert load(BASE, "training.steps=9")["training"]["epochs"] is None


def test_a_setting_is_read_as_its_type_wants():
    config = load("name: 1.10\ndata: {name: Digits, positive: true}\nmodel: {name: MLP, units: 64, batch_norm: yes}")
    assert (config["name"], config["data"]["positive"], config["model"]["name"]) == ("1.10", "true", "mlp")
    assert (config["model"]["units"], config["model"]["batch_norm"]) == ([64], True)
    assert load(BASE, "training.steps=1e4", "name=012")["training"]["steps"] == 10_000


def test_extends_merges_mappings_and_replaces_the_rest():
    write("bases/a.yaml", "data: {name: arrays, path: a.npz}\nmodel: {name: mlp, units: [1, 2], l2: 0.1}\nseed: 1")
    write(
        "bases/b.yaml",
        "seed: 2\nhooks: {early_stopping: {patience: 3}, mine: {name: lr_decay}, lr_decay: {factor: 0.1}}",
    )
    config = load("extends: [bases/a.yaml, bases/b.yaml]\nmodel: {units: [3]}\nhooks: {mine: false, lr_decay: }")
    assert (config["seed"], config["model"]["units"], config["model"]["l2"]) == (2, [3], 0.1)
    assert list(config["hooks"]) == ["early_stopping", "lr_decay", "checkpoint"]
    assert config["hooks"]["lr_decay"]["factor"] is None


def test_a_path_is_relative_to_where_it_was_written(tmp_path):
    file = write("configs/c.yaml", "data: {name: arrays, path: a.npz}\nmodel: mlp")
    assert load(file)["data"]["path"] == str(tmp_path / "configs/a.npz")
    assert load(file, "data.path=b.npz")["data"]["path"] == str(tmp_path / "b.npz")


def test_a_change_of_name_drops_only_what_the_new_component_does_not_take():
    text, notes = "data: digits\nmodel: {name: mlp, activation: tanh, dropout: 0.5}", Notes()
    model = load(text, "model.filters=[4]", "model.name=cnn", notes=notes)["model"]
    assert (model["filters"], model["dropout"], "activation" in model) == ([4], 0.5, False)
    assert notes.notes == {"Dropped model.activation, which cnn doesn't take."}
    with pytest.raises(runner.ConfigError, match="no setting 'batch_nrom'"):
        load(text, "model.batch_nrom=true", "model=cnn")


def test_an_override_reaches_into_lists_and_bare_names():
    text = (
        "data: digits\nmodel: {name: sequential, layers: [Flatten, {name: Dense, units: 4}]}\ntraining: {loss: huber}"
    )
    config = load(text, "model.layers[1].units=9", "training.loss.delta=2")
    assert config["model"]["layers"][1]["units"] == 9
    assert config["training"]["loss"] == {"name": "huber", "delta": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hooks:\n  early_stopping:\n    patince: 3",
         "c.yaml:5: hooks.early_stopping has no setting 'patince'. Did you mean 'patience'?"),
        ("training:\n  epochs: true", "c.yaml:4: training.epochs should be a number, not true."),
        ("training:\n  epochs: 2.5", "c.yaml:4: training.epochs should be a whole number, not 2.5."),
        ("training:\n  batch_size: 0", "c.yaml:4: training.batch_size should be greater than 0, not 0."),
        ("training:\n  compile: grpah", "Did you mean 'graph'?"),
        ("training:\n  threads: many", "should be 'auto' or a whole number, not 'many'."),
        ("optimizer:\n  learning_rate: 0,01", "Write a number with a decimal point"),
        ("optimizer:\n  schedule: cosin", "Did you mean 'cosine'?"),
        ("epochs: 3", "c.yaml:3: the config has no setting 'epochs'. Did you mean 'training.epochs'?"),
        ("hooks: [early_stopping]", "hooks should be a mapping, not a list"),
        ("hooks:\n  early_stoping:", "c.yaml:4: hooks.early_stoping: there is no hook"),
        ("hooks:\n  early_stoping: false", "Did you mean 'early_stopping'?"),
        ("hooks:\n  checkpoint: false", "can't be turned off"),
        ("hooks:\n  time_limit:", "hooks.time_limit needs the setting 'seconds'."),
        ("hooks:\n  early_stopping: {every_steps: 5}", "set training.validate_every_steps"),
        ("hooks:\n  lr_decay: {every_steps: 5, every_epochs: 1}", "not both"),
        ("hooks:\n  lr_decay: {min_delta: 1}", "no effect without patience"),
        ("extends: missing.yaml", "c.yaml:3: extends: can't read missing.yaml"),
    ],
)  # fmt: skip
def test_an_error_gives_the_place_the_cause_and_a_way_out(text, message):
    with pytest.raises(runner.ConfigError) as caught:
        load(BASE + text)
    assert message in str(caught.value)


def test_an_error_in_a_base_or_an_override_points_there():
    write("base.yaml", "data: digits\nmodel:\n  name: mlp\n  units:\n    - 4\n    - wide")
    with pytest.raises(runner.ConfigError, match=r"^base.yaml:6: model.units.1 should be a whole number"):
        load("extends: base.yaml")
    with pytest.raises(runner.ConfigError, match=r"^override 'seed=-1': seed should be"):
        load(BASE, "seed=-1")


def test_any_signature_is_a_schema_and_survives_being_stored():
    @dataclasses.dataclass
    class Block:
        width: int

    @runner.register_model
    def MyNet(spec, block: Block, kind: Literal["a", "b"] = "a", size: int = None, cap=math.inf, norm=False, act=abs,  # noqa: RUF013
              files: tuple[Path, ...] = ()):  # fmt: skip
        raise NotImplementedError

    config = load("data: digits\nmodel: {name: my_net, block: {width: 3}, norm: no, files: [a]}")
    expected = {"block": {"width": 3}, "size": None, "cap": "inf", "norm": False, "files": [str(Path("a").absolute())]}
    assert expected.items() <= config["model"].items()
    assert load(config) == config
    validator = jsonschema.Draft202012Validator(config_schema())
    assert [validator.is_valid({"model": {"name": "my_net", "block": {"width": w}}}) for w in (3, "x")] == [True, False]


def test_the_json_schema_accepts_the_shipped_configs_and_rejects_a_typo():
    validator = jsonschema.Draft202012Validator(config_schema())
    validator.check_schema(validator.schema)
    for file in (ROOT / "configs").glob("*.yaml"):
        validator.validate(compose(file).values)
    validator.validate(load(BASE, "hooks.mine={name: lr_decay, every_steps: 3}"))
    for wrong in ("hooks: {early_stopping: {patince: 3}}", "model: {name: mlp, dropout: 2}", "data: digts"):
        assert not validator.is_valid(yaml.safe_load(wrong)), wrong
