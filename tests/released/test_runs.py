"""Folders that the released code wrote open, predict and resume as they did with it, and new runs train as they did."""

import json
import shutil
from pathlib import Path

import pytest

import runner
from tests.helpers import train
from tests.released import results

SWEEPS = ["format_1/sweep", "format_2/sweep"]
RUNS = [
    *(f"format_1/{name}" for name in ("csv", "xlsx", "parquet", "images", "plugin", "fork", "two_workers")),
    *(f"format_2/{name}" for name in ("payments", "folds", "series", "text", "fit", "plugin")),
]


def unpack(folder):
    """Copy a fixture into the current folder, and return what the released code gave for it."""
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    for file in Path().glob("*/run.json"):
        runner.load_run(file.parent, trust=True)
    return json.loads(Path("expected.json").read_text())


def assert_includes(actual, expected, path=""):
    """Fields may have been added, and another processor may round differently."""
    if isinstance(expected, dict):
        assert expected.keys() - actual.keys() == set(), path
        for name, value in expected.items():
            assert_includes(actual[name], value, f"{path}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_includes(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-5), path
    else:
        assert actual == expected, path


def assert_ends_as_expected(run, expected, resumed=False):
    """To rounding always, and bit for bit on the same platform or where a resume claims to be exact."""
    assert_includes(results.outcome(run), expected["outcome"])
    bits = results.bits(run)
    claims_exact = resumed and not runner.load_run(run).stats["inexact"]
    if claims_exact or bits["platform"] == expected["bits"]["platform"]:
        assert bits["weights_sha256"] == expected["bits"]["weights_sha256"]


@pytest.mark.parametrize("name", RUNS)
def test_a_paused_run_opens_loads_and_predicts(name):
    expected = unpack(results.FIXTURES / name)
    assert_includes(results.opened(), expected["opened"])
    run, stats = runner.load_run("run"), expected["opened"]["stats"]
    assert_includes([run.status, run.best, run.history], ["paused", stats["best"], stats["history"]])
    assert_includes(results.used("run"), expected["used"])


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_a_paused_run_resumes_and_then_predicts(name):
    expected = unpack(results.FIXTURES / name)
    results.resume_to_the_end()
    assert_ends_as_expected("run", expected, resumed=True)
    assert_includes(results.used("run"), expected["used_after"])


@pytest.mark.parametrize("name", [name for name in RUNS if name.startswith("format_2")])
def test_a_finished_run_opens_and_predicts(name):
    expected = unpack(results.FIXTURES / name)
    stats, outcome = results.json_output("stats", "finished"), expected["outcome"]
    assert_includes(stats, {key: outcome[key] for key in outcome.keys() - {"evaluate", "event_steps"}})
    assert stats["weights_sha256"] == expected["bits"]["weights_sha256"]
    assert_includes(results.used("finished"), expected["used_after"])


@pytest.mark.parametrize("name", SWEEPS)
def test_a_half_finished_sweep_opens(name):
    expected = unpack(results.FIXTURES / name)
    assert_includes(results.opened(), expected["opened"])


def test_a_finished_sweep_opens_and_predicts():
    expected = unpack(results.FIXTURES / "format_2/sweep")
    assert_includes(results.sweep_outcome("finished"), expected["outcome"])
    assert_includes(results.used("finished/trials/001"), expected["used_after"])


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.slow
def test_a_half_finished_sweep_goes_on_to_the_same_trials(name):
    expected = unpack(results.FIXTURES / name)
    paused = "run/trials/001"
    assert_includes(results.used(paused), expected["used"])
    results.resume_to_the_end()
    assert_includes(results.sweep_outcome(), expected["outcome"])
    for run, ending in expected["runs"].items():
        assert_ends_as_expected(run, ending, resumed=run == paused)
    assert_includes(results.used(paused), expected["used_after"])


@pytest.mark.parametrize("name", ["digits", "table"])
def test_a_fresh_run_ends_on_the_released_weights(name):
    expected = unpack(Path(__file__).with_name("fresh") / name)
    train("config.yaml", run_dir="run")
    assert_ends_as_expected("run", expected)
