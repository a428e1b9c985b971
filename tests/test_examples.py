"""The shipped configs, at small size."""

import pytest

from tests.helpers import ROOT, assert_resumes_exactly, cli, train

CONFIGS = ROOT / "configs"


def test_the_digits_config_reaches_96_percent():
    assert train(CONFIGS / "digits.yaml").stats["test"]["accuracy"] >= 0.96


def test_the_config_from_init_reaches_96_percent():
    assert cli("init").exit_code == 0
    assert train("config.yaml").stats["test"]["accuracy"] >= 0.96


@pytest.mark.parametrize(
    ("name", "overrides", "logged"),
    [
        ("char_lm", ["data.path={text}", "data.length=16", "model.units=16", "hooks.sample.length=5"], "val_accuracy"),
        ("vae", ["model.hidden=16"], "val_kl"),
        ("two_inputs", ["data.pairs=640"], "largest_gradient"),
    ],
)
def test_each_plugin_example_learns_and_resumes_exactly(name, overrides, logged, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("the quick brown fox jumps over the lazy dog. " * 250)
    overrides = [each.format(text=text) for each in (*overrides, "training.epochs=2")]
    run = assert_resumes_exactly(lambda **options: train(CONFIGS / f"examples/{name}.yaml", *overrides, **options), 13)
    first, last = run.history
    assert last["loss"] < first["loss"]
    assert logged in last
    assert not run.stats["inexact"]
    assert run.load_model().count_params() == run.stats["parameters"]
