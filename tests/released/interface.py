"""The public interface as plain data, read the way that a user's program sees it."""

import dataclasses
import inspect
import json
import re
import shutil
from pathlib import Path

import runner
from tests.helpers import resume, train
from tests.released.results import FIXTURES, json_output, output

PINNED = Path(__file__).with_name("interface.json")
REQUIRED = "<required>"


class _Triggered(runner.Hook):
    def trigger(self, context):
        pass


def python_names():
    """Return each public name and member, with its parameters if it can be called."""
    public = {name: getattr(runner, name) for name in runner.__all__}
    found = {name: _parameters(each) for name, each in public.items()}
    instances = _instances()
    for name, kind in public.items():
        if inspect.isclass(kind):
            found |= _members(name, kind, instances.get(name))
            bases = {base: each for base, each in public.items() if inspect.isclass(each) and each is not kind}
            found |= {f"{name} is a {base}": None for base, each in bases.items() if issubclass(kind, each)}
    for field in ("inputs", "targets"):
        [held] = getattr(instances["DataSpec"], field).values()
        found |= _members(f"DataSpec.{field}[]", type(held), held)
    return found


def _instances():
    """Return an object of each class that sets public attributes in `__init__`, and a DataSpec."""
    return {
        "DataSpec": runner.DataSpec.from_json(json.loads((FIXTURES / "digits/run.json").read_text())["data_spec"]),
        "TrainingStats": runner.TrainingStats(),
        "ProxyHook": runner.ProxyHook(runner.Hook()),
        "PeriodicHook": runner.PeriodicHook(_Triggered(), every_steps=1),
        "CallbackHook": runner.CallbackHook(["loss"], print),
        "ConfigError": runner.ConfigError("cause"),
    }


def _members(owner, kind, instance):
    names = set(getattr(instance, "__dict__", ()))
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] == "runner":
            names |= {*vars(base), *inspect.get_annotations(base)}
    members = {name: getattr(kind, name, None) for name in sorted(names) if not name.startswith("_")}
    return {f"{owner}.{name}": _parameters(each) if inspect.isroutine(each) else None for name, each in members.items()}


def _parameters(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a constant, or an exception with Python's own constructor
        return None
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    made = {each.name: each.default_factory() for each in fields if callable(each.default_factory)}
    return [
        {"name": each.name, "kind": each.kind.name, "default": _default(made.get(each.name, each.default))}
        for each in parameters
    ]


def _default(value):
    if value is inspect.Parameter.empty:
        return REQUIRED
    return "<function>" if callable(value) else repr(value)


def commands():
    """Return each command's arguments and flags, from the layout of its --help."""
    names = [entry.split()[0] for entry in _help_entries(output("--help"), "Commands")]
    return {" ".join(["runner", *words]): _command(output(*words, "--help")) for words in [[], *zip(names)]}


def _command(page):
    arguments = [
        {"required": "[required]" in entry, "many": "<list[" in entry} for entry in _help_entries(page, "Arguments")
    ]
    flags = {}
    for entry in _help_entries(page, "Options"):
        words = re.split(r"\s{2,}", entry)[0].replace(",", " ").split()
        default = re.search(r"\[default: ([^;\]]*)", " ".join(entry.split()))
        facts = {
            "takes_value": not words[-1].startswith("-"),
            "required": "required]" in entry,
            "default": default and default[1],
        }
        flags |= {word: facts for word in words if word.startswith("-")}
    return {"arguments": arguments, "flags": flags}


def _help_entries(page, heading):
    section = page.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    return [entry.strip() for entry in re.split(r"^  (?=\S)", section, flags=re.MULTILINE) if entry.strip()]


def config_keys():
    """Return each key of the config with its default, and each of its choices, from `runner schema`."""
    schema = json.loads(output("schema"))
    return dict(_keys(schema, "config", schema["$defs"]))


def _keys(schema, path, definitions):
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield from _keys(definitions[schema["$ref"].rpartition("/")[2]], path, definitions)
    for choice in [*schema.get("enum", ()), *schema.get("examples", ())]:
        yield f"{path}={choice}", "<choice>"
    for name, each in schema.get("properties", {}).items():
        yield f"{path}.{name}", each.get("default", "<no default>")
        yield from _keys(each, f"{path}.{name}", definitions)
    for part in ("items", "additionalProperties"):
        yield from _keys(schema.get(part), f"{path}.*", definitions)
    for case in [*schema.get("allOf", ()), *schema.get("anyOf", ())]:
        chosen = case.get("if", {}).get("properties", {}).get("name", {}).get("const")
        yield from _keys(case.get("then", case), f"{path}({chosen})" if chosen else path, definitions)


def json_fields():
    """Return the fields of each --json output. Writes runs into the current folder."""
    config = FIXTURES / "fork/config.yaml"
    train(config, run_dir="runs/parent", pause_at_step=7)
    resume("runs/parent", "optimizer.learning_rate=0.02", into="runs/fork")
    shutil.copytree(FIXTURES / "sweep/run", "sweep")
    Path("runs/damaged").mkdir()
    Path("runs/damaged/run.json").write_text("{")
    outputs = {
        "stats of a run": json_output("stats", "runs/fork"),
        "stats of a sweep": json_output("stats", "sweep"),
        "compare": json_output("compare", "runs"),
        "evaluate": json_output("evaluate", "runs/fork"),
        "find-lr": json_output("find-lr", config, "--steps", 60),
    }
    return {name: sorted(set(_fields(content, ""))) for name, content in outputs.items()}


def _fields(content, path):
    if isinstance(content, dict):
        for name, value in content.items():
            yield f"{path}.{name}"
            yield from _fields(value, f"{path}.{name}")
    elif isinstance(content, list):
        for value in content:
            yield from _fields(value, f"{path}[]")


PARTS = {"python": python_names, "commands": commands, "config": config_keys, "json": json_fields}
