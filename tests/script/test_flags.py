"""A script's flags. These scripts end before they import Keras."""

import ast
import json
from pathlib import Path

import pytest

from runner.plugins.constants import constants, set_constants
from tests.helpers import cli, write

SHOW = "import json; json.dump({}, open('seen.json', 'w'), default=str)"
PARSERS = {
    "constants": "learning_rate = 0.1\nunits = (8,)\naugment = True\nname = 'a'\n"
    + SHOW.format("[learning_rate, units, augment, name]"),
    "argparse": """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--learning-rate", "--lr", type=float, required=True)
parser.add_argument("--units", type=int, nargs="+", default=[8])
parser.add_argument("--no-augment", dest="augment", action="store_false")
parser.add_argument("--name", default="a")
args = parser.parse_args()
"""
    + SHOW.format("[args.learning_rate, args.units, args.augment, args.name]"),
    "typer": """
import typer
def main(learning_rate: float = 0.1, units: list[int] = [8], augment: bool = True, name: str = "a"):
    """
    + SHOW.format("[learning_rate, units, augment, name]")
    + "\ntyper.run(main)",
    "absl": """
from absl import app, flags
flags.DEFINE_float("learning_rate", 0.1, "")
flags.DEFINE_list("units", ["8"], "")
flags.DEFINE_bool("augment", True, "")
flags.DEFINE_string("name", "a", "")
F = flags.FLAGS
def main(_):
    """
    + SHOW.format("[F.learning_rate, [int(each) for each in F.units], F.augment, F.name]")
    + "\napp.run(main)",
}


def seen(*arguments):
    result = cli("train", "train.py", *arguments)
    assert "ended without training anything" in result.stderr, result.stderr
    assert (result.exit_code, list(Path("runs").iterdir())) == (2, [])
    return json.loads(Path("seen.json").read_text())


@pytest.mark.parametrize("kind", PARSERS)
def test_each_kind_of_flag_is_set_and_an_unknown_one_is_refused(kind):
    write("train.py", PARSERS[kind])
    flags = ("learning-rate=1e-2", "units=[4,2]", "augment=false", "flags.name=1.10")
    assert seen(*flags) == [0.01, [4, 2], False, "1.10"]
    refused = cli("train", "train.py", "learning_rat=3")
    assert (refused.exit_code, "Did you mean 'learning_rate'?" in refused.stderr) == (2, True), refused.stderr
    assert cli("train", "train.py", "learning_rate=fast").exit_code != 0


def test_the_scripts_own_command_line_follows_two_dashes():
    write("train.py", PARSERS["argparse"])
    assert seen("units=[3]", "--", "--lr", "0.5", "--name", "${x} é") == [0.5, [3], True, "${x} é"]
    assert seen("lr=2", "no-augment=true") == [2, [8], False, "a"]
    assert "has --lr too" in cli("train", "train.py", "lr=1", "--", "--lr=2").stderr


def test_a_config_names_the_script_beside_it():
    write("project/train.py", PARSERS["constants"])
    write("project/run.yaml", "script: train.py\nflags: {learning_rate: 3}\nhooks: {early_stopping: {patienc: 1}}")
    assert "run.yaml:3" in cli("train", "project/run.yaml").stderr
    cli("train", "project/run.yaml", "hooks=", "augment=no")
    assert json.loads(Path("seen.json").read_text()) == [3.0, [8], False, "a"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("model=cnn", "write flags.model"),
        ("training.epochs=3", "write epochs=VALUE"),
        ("learning_rate=[1,2]", "use `runner sweep`"),
        ("augment=3", "should be true or false"),
    ],
)
def test_what_a_script_cannot_take_is_refused_before_it_runs(given, message):
    write("train.py", PARSERS["constants"])
    result = cli("train", "train.py", given)
    assert (result.exit_code, message in result.stderr, Path("seen.json").exists()) == (2, True, False), result.stderr


def test_a_constant_is_the_literal_that_the_script_first_reads():
    tree = ast.parse(
        "a = 1\na = 2\nprint(a)\na = 3\nsize = 28 * 28\nlosses = []\n_own = 1\nlate = 1\nlate = len(losses)\n"
        "options = dict(rate=0.1, inner={'on': True})\nif __name__ == '__main__':\n    limit: float = 1"
    )
    assert constants(tree) == {"a": 2, "size": 784, "options.rate": 0.1, "options.inner.on": True, "limit": 1}
    set_constants(tree, {"a": 5, "options.inner.on": False, "limit": float("inf")})
    printed = []
    exec(compile(tree, "", "exec"), names := {"__name__": "__main__", "print": printed.append})
    assert (printed, names["options"], names["limit"]) == ([5], {"rate": 0.1, "inner": {"on": False}}, float("inf"))


def test_a_scripts_error_shows_its_own_lines():
    write("helper.py", "def fail():\n    raise ValueError('no data')")
    write("train.py", "import helper\nhelper.fail()")
    result = cli("train", "train.py")
    assert result.exit_code == 1
    assert [each in result.stderr for each in ("helper.fail()", "no data", "execution.py")] == [True, True, False]
