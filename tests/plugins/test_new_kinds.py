"""A new kind of column and a new kind of data are one file each: the ones on the page about extending."""

import re
from pathlib import Path

from runner.plugins.loading import unload_plugins
from tests.exports import export
from tests.helpers import ROOT, assert_resumes_exactly, cli, train, write
from tests.tables import numbered, save

WIND = numbered("wind_degrees,y", lambda i: f"{i * 37 % 360 if i % 25 else ''},{'NS'[90 < i * 37 % 360 < 270]}", 200)
CONFIG = {
    "plugins": ["angles.py"],
    "data": {"name": "table", "path": "wind.csv", "target": "y"},
    "model": {"name": "mlp", "units": [4]},
    "optimizer": {"learning_rate": 0.1},
    "training": {"epochs": 4},
}


def write_plugin(name):
    return write(name, re.search(rf"(?ms)^# {name}\n.*?(?=^```)", (ROOT / "docs/extending.md").read_text())[0])


def test_a_kind_of_column_trains_resumes_predicts_and_exports():
    write_plugin("angles.py")
    save("wind.csv", WIND)
    run = assert_resumes_exactly(lambda **options: train(CONFIG, **options))
    unload_plugins()
    Path("angles.py").unlink()
    rows = cli("predict", run.path, write("new.csv", "wind_degrees\n1\n359\n180\n")).stdout.splitlines()
    assert [row.split(",")[0] for row in rows[1:]] == ["N", "N", "S"]
    assert run.load_model("best").input_shape == (None, 2)
    for name in ("served", "model.keras"):
        export(run, name)


def test_init_detects_a_kind_of_column_which_a_config_can_name_only_with_its_plugin():
    write_plugin("angles.py")
    save("wind.csv", WIND)
    assert cli("init", "wind.csv", "--target", "y", "plugins=angles.py").exit_code == 0
    assert "wind_degrees: angle" in Path("config.yaml").read_text()
    assert "or 'image', not 'angle'" in cli("train", "config.yaml", "plugins=[]", "cross_validation=false").stderr


def test_a_kind_of_data_has_its_own_init_and_trains_predicts_and_exports():
    write_plugin("words.py")
    write("x.words", "".join(f"{'x' * size},{'long' if size > 10 else 'short'}\n" for size in [*range(1, 21)] * 5))
    result = cli("init", "x.words", "plugins=words.py", "--output", "configs/words.yaml")
    assert result.exit_code == 0, result.stderr
    unload_plugins()
    run = train("configs/words.yaml")
    assert run.load_model("best").layers[1].units == 16
    rows = cli("predict", run.path, write("new.txt", f"xy\n{'x' * 18}\n")).stdout.splitlines()
    assert [row.split(",")[:2] for row in rows[1:]] == [["xy", "short"], ["x" * 18, "long"]]
    assert "new.txt:1: write a word, a comma and a label." in cli("evaluate", run.path, "new.txt").stderr
    for name in ("served", "model.keras"):
        result = cli("export", run.path, name)
        assert ("word: string [rows, 1]" in result.stdout, "warning" in result.stderr) == (True, False), result.stderr
