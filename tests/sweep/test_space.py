"""The sweep section, and the checks before the first trial."""

from pathlib import Path

import jsonschema
import pytest

from runner.config.compose import compose
from runner.config.json_schema import config_schema
from runner.config.space import grid_point, probes, values_of
from runner.config.sweep import read_sweep
from tests.helpers import ROOT, cli, write
from tests.sweeps import RATE, config


def read(sweep, *overrides):
    return read_sweep(compose(config(sweep), overrides))


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ({"min": 1e-4, "max": 0.1, "log": True, "points": 4}, [1e-4, 1e-3, 0.01, 0.1]),
        ({"min": 16, "max": 128, "log": True, "points": 4}, [16, 32, 64, 128]),
        ({"min": 0, "max": 0.3, "step": 0.1}, [0.0, 0.1, 0.2, 0.3]),
        ({"min": 0, "max": 1, "points": 3}, [0.0, 0.5, 1.0]),
        ({"min": 1.0, "max": 2, "points": 3}, [1.0, 1.5, 2.0]),
        ({"min": 2, "max": 4}, [2, 3, 4]),
    ],
)
def test_a_range_gives_the_values_that_one_would_write(given, values):
    assert repr(values_of(read({"parameters": {RATE: given}}).space[RATE])) == repr(values)


def test_a_grid_has_each_point_once():
    sweep = read({"parameters": {RATE: [0.1, 0.2, 0.3], "model.units": [[4], [4, 4]]}})
    points = [tuple(map(str, grid_point(sweep.space, number).values())) for number in range(sweep.total)]
    assert len(points) == len(set(points)) == 6


def test_a_large_space_is_probed_at_every_value_with_every_component():
    space = {"optimizer.name": ["adam", "sgd"], **{f"model.{key}": list(range(9)) for key in "abc"}}
    seen = {(point["optimizer.name"], key, point[key]) for point in probes(space, 100) for key in point}
    assert len(seen) == 2 * (1 + 3 * 9)


def test_overrides_reach_into_a_swept_key_and_can_remove_it():
    given = {"trials": 3, "parameters": {RATE: {"min": 0.1, "max": 0.2}, "model.dropout": [0, 0.1]}}
    sweep = read(given, f"sweep.parameters.{RATE}.max=0.5", "sweep.parameters.model.dropout=", "model.dropout=0.3")
    assert (list(sweep.space), sweep.space[RATE].high, sweep.settings.method) == ([RATE], 0.5, "tpe")


def test_a_component_is_chosen_before_its_settings_whatever_the_order():
    sweep = read({"parameters": {RATE: [0.5], "optimizer": [{"name": "sgd", "learning_rate": 0.1}]}})
    assert sweep.document_at(grid_point(sweep.space, 0)).values["optimizer"] == {"name": "sgd", "learning_rate": 0.5}


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("", "needs a 'sweep' section"),
        ("{parameters: {}}", "at least one setting"),
        ("{paramters: {}}", "Did you mean 'parameters'?"),
        ("{parameters: {model.dropot: [0.1]}}", "bad.yaml:4: model (mlp) has no setting 'dropot'. Did you mean"),
        ("{parameters: {batch_size: [8]}}", "Give its whole key"),
        ("{parameters: {model.dropout: [0.1, 1.5]}}", "with model.dropout=1.5"),
        ("{trials: 2, parameters: {model.dropout: {min: 0.1, max: 1.5}}}", "with model.dropout=1.5"),
        ("{parameters: {model.dropout: [0.1, 0.1]}}", "comes twice"),
        ("{parameters: {model.dropout: 0.1}}", "give a list of choices"),
        ("{parameters: {model.dropout: {min: 0.1, max: 0.5}}}", "Add `points: N`"),
        ("{parameters: {model.dropout: {min: 0.5, max: 0.1}}}", "must be below max"),
        ("{parameters: {model.dropout: {min: 0, max: 0.5, log: true}}}", "must lie above 0"),
        ("{parameters: {model.dropout: {min: 0, max: 0.5, step: 0.2}}}", "don't land on 0.5"),
        ("{parameters: {training.threads: [1, 2]}}", "fixed when the sweep starts"),
        ("{method: grid, trials: 2, parameters: {seed: [1]}}", "a grid tries each"),
        ("{method: random, parameters: {seed: [1]}}", "needs sweep.trials"),
        ("{seeds: [1, 1], parameters: {model.dropout: [0.1]}}", "none twice"),
        ("{objective: test_loss, parameters: {seed: [1]}}", "never ranks on the test split"),
        ("{objective: steps_to_target, prune: true, parameters: {seed: [1]}}", "can't go with"),
        ("{objective: steps_to_target, parameters: {seed: [1]}}", "needs a target"),
        ("{objective: val_acuracy, parameters: {seed: [1]}}", "Did you mean 'val_accuracy'?"),
        ("{parameters: {optimizer.name: [sgd, adam], optimizer.momentum: [0.9]}}", "(adam) has no setting 'momentum'"),
        ("{parameters: {model.activation: [relu, rleu]}}", "with model.activation=rleu"),
        ("{parameters: {training.loss: [crossentropy, hingee]}}", "with training.loss=hingee"),
    ],
)
def test_a_bad_space_is_refused_before_any_folder_is_made(section, message):
    file = write("bad.yaml", f"data: digits\nmodel: {{name: mlp, units: [4]}}\n\nsweep: {section}")
    result = cli("sweep", file)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not Path("runs").exists()


def test_an_override_of_a_swept_setting_is_refused_rather_than_ignored():
    result = cli("sweep", config({"parameters": {RATE: [0.1, 0.2]}}), f"{RATE}=0.3")
    assert result.exit_code == 2
    assert "is swept" in result.stderr


def test_train_says_that_it_leaves_the_sweep_section_alone():
    result = cli("train", ROOT / "configs/time_to_target.yaml", "--dry-run")
    assert result.exit_code == 0
    assert "read by `runner sweep` only" in result.stderr


def test_the_schema_covers_the_sweep_section():
    validator = jsonschema.Draft202012Validator(config_schema())
    assert validator.is_valid({"sweep": {"method": "tpe", "parameters": {RATE: {"min": 0.1, "max": 1}, "seed": [1]}}})
    for wrong in ({"method": "bayes"}, {"trails": 3}, {"parameters": {RATE: {"low": 0.1}}}, {"parameters": {RATE: 1}}):
        assert not validator.is_valid({"sweep": wrong})
