"""Configs as people type and paste them give the clean result, or a message that names the cause."""

import os

import pytest

from runner.config.compose import compose
from runner.config.sections import check_structure
from runner.errors import ConfigError
from tests.helpers import cli_process, write


def check(text):
    document = compose(write("c.yaml", text))
    with document.placing_errors():
        return check_structure(document, pytest.fail)


def full_width(text):
    return "".join(chr(ord(character) + 0xFEE0) for character in text)


def test_a_component_is_found_by_a_name_in_full_width_letters():
    assert check(f"data: {full_width('digits')}\nmodel: mlp").batch_size == 32


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing yet\n", "c.yaml: the config is empty"),
        ("data: `digits`", "c.yaml:1: a backtick"),
        (f"data: digits\n{full_width('model')}: mlp", "c.yaml:2: .* Did you mean 'model'"),
        (f"data: digits\nmodel: mlp\nseed: {full_width('12')}", "c.yaml:3: .* full-width .* type it as 12"),
    ],
)
def test_the_message_names_the_cause(text, message):
    with pytest.raises(ConfigError, match=message):
        check(text)


def test_a_path_that_an_ascii_locale_cannot_name_says_so():
    write("c.yaml", "extends: café.yaml")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "PYTHONUTF8=1" in cli_process("list", "c.yaml", env=ascii_only).stderr
