import json
from pathlib import Path

import numpy as np
import pytest

from runner.sweep.find_lr import read_curve
from tests.helpers import ROOT, cli, train

DIGITS = ROOT / "configs/digits.yaml"


def test_digits_reaches_95_percent_at_the_suggested_rate_and_the_test_leaves_no_run():
    result = cli("find-lr", DIGITS, "hooks.tensorboard=", "--json", "--plot", "rates.svg")
    found = json.loads(result.stdout, parse_constant=pytest.fail)
    assert [path.name for path in Path().iterdir()] == ["rates.svg"]
    assert f"suggested: {found['suggested']:g}" in Path("rates.svg").read_text()
    assert (
        train(DIGITS, "training.epochs=15", f"optimizer.learning_rate={found['suggested']}").stats["test"]["accuracy"]
        >= 0.95
    )


def test_a_range_in_which_nothing_is_learned_suggests_nothing():
    result = cli("find-lr", DIGITS, "--min-rate", "1e-12", "--max-rate", "1e-9")
    assert (result.exit_code, "suggested" in result.stdout) == (1, False)
    assert "never clearly fell" in result.stderr


def test_a_range_that_ends_too_early_says_so():
    result = cli("find-lr", DIGITS, "--max-rate", "2e-3")
    assert "still falling" in result.stderr
    assert f"runner train {DIGITS} optimizer.learning_rate=0.0002" in result.stdout


@pytest.mark.parametrize("offset", [0, -50])
def test_the_suggestion_is_a_tenth_of_the_rate_at_the_lowest_loss(offset):
    rates = np.geomspace(1e-5, 1, 201)
    losses = offset + 2 - np.exp(-((np.log10(rates) + 2) ** 2))
    losses[7] = np.nan
    assert read_curve(rates.tolist(), losses.tolist())["suggested"] == 1e-3


def test_noise_is_no_fall():
    rates = np.geomspace(1e-6, 10, 200).tolist()
    curves = np.random.default_rng(0).normal(2, 0.3, (50, 200)).tolist()
    assert [read_curve(rates, losses)["suggested"] for losses in curves] == [None] * 50


def test_a_range_must_rise():
    assert cli("find-lr", DIGITS, "--min-rate", "1", "--max-rate", "0.1").exit_code == 2
