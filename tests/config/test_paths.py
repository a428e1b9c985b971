from pathlib import Path

import numpy as np
import pytest

import runner
from runner.config.compose import compose
from runner.config.sections import check_config
from tests.helpers import blobs, cli, write


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write("home/mine.py", "")
    write("home/base.yaml", "plugins: [~/mine.py]\nmodel: {name: mlp, units: [4]}\ntraining: {steps: 2}")
    write("home/configs/c.yaml", "extends: ~/base.yaml\ndata: {name: arrays, path: ~/blobs.npz}")
    x, y = blobs()
    np.savez("home/blobs.npz", x_train=x, y_train=y, x_test=x[:9] + 1, y_test=y[:9])
    np.savez("home/new.npz", x=x, y=y)
    yield tmp_path / "home"
    assert not list(tmp_path.rglob("~"))


def test_a_tilde_is_the_home_folder_in_every_argument_of_a_command(home):
    for line in (
        "train ~/configs/c.yaml --run-dir=~/run --pause-at-step=9 data.path=~/blobs.npz",
        "resume ~/run --into=~/fork training.steps=3",
        "stats ~/run --plot=~/curves.svg",
        "compare ~/run ~/fork",
        "evaluate ~/run ~/new.npz",
        "predict ~/run ~/new.npz --output=~/out.csv",
        "init ~/blobs.npz --output=~/new.yaml",
        "list ~/configs/c.yaml",
    ):
        result = cli(*line.split())
        assert result.exit_code == 0, result.stderr
    assert all((home / name).exists() for name in ("run", "fork", "curves.svg", "out.csv", "new.yaml"))


def test_a_tilde_is_the_home_folder_in_python(home):
    assert runner.train("~/configs/c.yaml", "~/run", quiet=True).path == home / "run"
    assert runner.resume("~/run", into=Path("~/fork"), quiet=True).path == home / "fork"
    assert runner.load_run("~/run").status == "completed"


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    document = compose({"data": {"name": "arrays", "path": "~$old.npz"}, "model": "mlp"})
    assert check_config(document).to_mapping()["data"]["path"] == str(Path("~$old.npz").resolve())
