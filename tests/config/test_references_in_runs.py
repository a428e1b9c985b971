import json
import shutil
from pathlib import Path

import pytest

import runner
from runner.config.compose import compose
from runner.config.sweep import read_sweep, require_one_split
from runner.errors import ConfigError
from tests.helpers import assert_same_run, cli, resume, train, write

CONFIG = """
    name: ${env:TAG} $${seed}
    data: digits
    model: {name: mlp, units: [4]}
    training:
      steps: 4
      batch_size: ${env:BATCH}
"""


def test_a_run_stores_numbers_from_the_environment_and_never_expands_them_again(monkeypatch):
    monkeypatch.setenv("TAG", "${env:BATCH}")
    monkeypatch.setenv("BATCH", "6")
    paused = train(write("c.yaml", CONFIG), pause_at_step=2)
    monkeypatch.delenv("BATCH")
    copy = train(shutil.copy(paused.path / "config.yaml", "copy.yaml"))
    assert_same_run(resume(paused), copy)
    assert paused.stats["name"] == copy.stats["name"] == "${env:TAG} $${seed}"
    assert paused.load_model().count_params() == 310
    assert runner.resume(paused.path, {"training.steps": "${training.batch_size}"}, quiet=True).stats["step"] == 6


@pytest.mark.slow
def test_each_run_of_a_sweep_gets_its_own_values_and_seed(monkeypatch, workers):
    monkeypatch.setenv("TAG", "a")
    sweep = "    sweep: {parameters: {model.units.0: [2, 3]}, seeds: [5]}"
    write("c.yaml", CONFIG.replace("$${seed}", "${model.units.0} ${seed} $${seed}").replace("BATCH", "B,8") + sweep)
    assert cli("sweep", "c.yaml", "--run-dir", "s").exit_code == 0
    names = [json.loads(file.read_text())["name"] for file in sorted(Path("s").rglob("run.json"))]
    assert names == ["${env:TAG} 2 5 $${seed}", "${env:TAG} 3 5 $${seed}"]
    assert compose("s/best.yaml").values["name"] in ("a 2 5 ${seed}", "a 3 5 ${seed}")
    assert cli("sweep", "c.yaml", "--run-dir", "s", "--resume").exit_code == 0
    monkeypatch.setenv("B", "16")
    assert "training.batch_size: was 8, now 16" in cli("sweep", "c.yaml", "--run-dir", "s", "--resume").stderr


@pytest.mark.parametrize(
    "text",
    [
        "data: digits\nsweep: {parameters: {data.split_seed: [1, 2]}}",
        "data: digits\nsweep: {parameters: {data.split_seed: {min: 0, max: 99}}, trials: 5}",
        "data: digits\nsweep: {parameters: {data: [{name: digits}, {name: digits, split_seed: 1}]}}",
        "sweep: {parameters: {seed: [1, 2]}}\ndata: {name: digits, split_seed: '${seed}'}",
    ],
)
def test_a_new_sweep_over_the_split_is_refused(text):
    result = cli("sweep", write("c.yaml", f"model: mlp\n{text}"))
    assert (result.exit_code, Path("runs").exists()) == (2, False)
    assert "c.yaml:3: data.split_seed can't be swept" in result.stderr
    assert "luckiest split" in result.stderr


def test_only_a_new_sweep_is_held_to_one_split():
    text = "data: {name: digits, split_seed: '${seed}'}\nsweep: {parameters: {%s: [1, 2]}, seeds: [1, 2]}"
    require_one_split(read_sweep(compose(write("c.yaml", text % "training.epochs"), expand=False)))
    stored = read_sweep(compose(write("c.yaml", text % "data.split_seed"), expand=False))
    assert stored.document_at({"data.split_seed": 2}).values["data"]["split_seed"] == 2
    with pytest.raises(ConfigError):
        require_one_split(stored)
