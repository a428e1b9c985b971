"""A run folder in format 1, which every later version must open and resume. Never write the fixture again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import runner
from tests.helpers import cli, resume, timeless, train

FIXTURE = Path(__file__).with_name("format_1") / "digits"


@pytest.fixture
def run():
    return runner.load_run(shutil.copytree(FIXTURE, "run"))


def test_it_opens_whole(run):
    stats = run.stats
    assert (stats["status"], stats["step"], stats["epochs_completed"]) == ("paused", 12, 2)
    assert [row["step"] for row in run.history] == [5, 10]
    assert [each["step"] for each in stats["checkpoints"]] == [5, 10, 12]
    assert [(each["step"], each["key"]) for each in stats["changes"]] == [(3, "training.epochs")]
    assert run.load_model("best")(np.zeros((1, 8, 8, 1))).shape == (1, 10)
    assert all(cli(*command, run.path).exit_code == 0 for command in (["stats"], ["compare"], ["evaluate"]))


def test_it_resumes_to_the_end_of_an_uninterrupted_run(run):
    """To rounding, since it was written on another processor."""
    before = run.history
    whole = train(FIXTURE / "config.yaml", "training.epochs=4", "training.threads=auto", "training.onednn=auto")
    assert (resume(run).status, run.history[:2]) == ("completed", before)
    for ours, theirs in zip(timeless(run.history), timeless(whole.history), strict=True):
        assert ours == pytest.approx(theirs, abs=0.02)
        assert ours["val_loss"] == pytest.approx(theirs["val_loss"], abs=1e-3)
    assert run.stats["events"] == whole.stats["events"] != []
