"""A program written against the released interface keeps working: it may grow, but not shrink or change."""

import json

from tests.released import interface

PINNED = json.loads(interface.PINNED.read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def assert_takes_the_same_calls(now, then, owner):
    positional = [each for each in then if each["kind"] in POSITIONAL]
    assert now[: len(positional)] == positional, owner
    assert [each for each in now if each in then] == then, owner
    added = [each for each in now if each not in then and not each["kind"].startswith("VAR_")]
    assert [each["name"] for each in added if each["default"] == interface.REQUIRED] == [], owner


def test_python_names_keep_their_members_and_signatures():
    now = interface.python_names()
    assert PINNED["python"].keys() - now.keys() == set()
    for name, parameters in PINNED["python"].items():
        if parameters is not None:
            assert now[name] is not None, name
            assert_takes_the_same_calls(now[name], parameters, name)


def test_commands_keep_their_arguments_and_flags():
    commands = interface.commands()
    assert PINNED["commands"].keys() - commands.keys() == set()
    for name, then in PINNED["commands"].items():
        arguments, flags = commands[name]["arguments"], commands[name]["flags"]
        count = len(then["arguments"])
        assert arguments[:count] == then["arguments"], name
        assert {flag: flags.get(flag) for flag in then["flags"]} == then["flags"], name
        added = [*arguments[count:], *(flags[flag] for flag in flags.keys() - then["flags"].keys())]
        assert not any(each["required"] for each in added), name


def test_config_keys_keep_their_defaults_and_choices():
    now = interface.config_keys()
    assert {key: now.get(key, "<removed>") for key in PINNED["config"]} == PINNED["config"]


def test_json_outputs_keep_their_fields():
    now = interface.json_fields()
    missing = {name: set(fields) - set(now[name]) for name, fields in PINNED["json"].items()}
    assert missing == {name: set() for name in PINNED["json"]}
