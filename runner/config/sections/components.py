"""Checking the sections that name a component: its parameters, and what optimizers and hooks add to them."""

import inspect
import sys
from dataclasses import replace
from pathlib import Path

from runner.aliases import JsonObject, Note
from runner.config.checking import Checker
from runner.config.document import Document
from runner.config.paths import expand_home
from runner.config.schema import (
    CadenceSettings,
    Choice,
    HookChoice,
    OptimizerChoice,
    RateSettings,
)
from runner.errors import KeyPath, SettingError, bad_setting, dotted
from runner.plugins.registry import HOOKS, REGISTRIES, SCHEDULES, Component
from runner.plugins.signatures import Signature, read_signature


def mapping_at(parent: JsonObject, path: KeyPath) -> JsonObject:
    """Return a copy of the section at `path` in its `parent`, or refuse a value that is no mapping."""
    value = parent.get(str(path[-1]))
    if isinstance(value, dict | None):
        return dict(value or {})
    kind = "a list" if isinstance(value, list) else repr(value)
    advice = "Write `key: value` lines under it, with a space after each colon and no dashes."
    raise SettingError(path, f"{dotted(path)} should be a mapping, not {kind}. {advice}")


def name_in(section: JsonObject, path: KeyPath) -> str:
    """Return the section's `name`, or refuse one that is missing or no text."""
    name = section.get("name")
    if not isinstance(name, str):
        raise SettingError((*path, "name"), f"{dotted(path)} needs a 'name', as text. `runner list` shows the names.")
    return name


def check_parameters(
    checker: Checker, component: Component, shared: Signature, given: JsonObject, path: KeyPath
) -> tuple[JsonObject, JsonObject]:
    """Check a component's section, and return its own parameters and the settings that all of its kind share."""
    given = {key: value for key, value in given.items() if key != "name"}
    own = component.signature
    if any(registry.kind == component.kind and registry.replaces_built_in(component) for registry in REGISTRIES):
        checker.note(
            f"The {component.kind} {component.name!r} at {component.file}:{component.line} replaces the built-in."
        )
    checked = checker.section(shared | own, given, path, component.name)
    parameters = {key: value for key, value in checked.items() if key in own.parameters or key not in shared.parameters}
    for key, value in parameters.items():
        if isinstance(value, Path) and not value.is_absolute():  # a default: relative to the file that declares it
            parameters[key] = (_folder_of(component) / expand_home(value)).resolve()
    return parameters, {key: checked[key] for key in shared.parameters}


def _folder_of(component: Component) -> Path:
    module = sys.modules.get(inspect.unwrap(component.target).__module__)
    file = getattr(module, "__file__", None)
    return Path(file).parent if file else Path.cwd()


def optimizer_paths(document: Document) -> list[KeyPath]:
    """Return the place of the one optimizer, or of each named one."""
    names = list(mapping_at(document.values, ("optimizers",)))
    if names and document.has("optimizer"):
        fix = f"Give each setting under its optimizer, such as optimizers.{names[0]}.learning_rate"
        raise bad_setting(("optimizer",), f"`optimizers` replaces it. {fix}, or write `optimizer: null`.")
    for name in names:
        if name in ("name", "schedule", *read_signature(RateSettings).parameters) or "." in name:
            example = "`optimizers: {generator: {name: adam}, critic: {name: sgd}}`"
            raise bad_setting(("optimizers", name), f"can't be the name of an optimizer. Write, say, {example}.")
    return [("optimizers", name) for name in names] or [("optimizer",)]


def check_optimizer(checker: Checker, path: KeyPath) -> OptimizerChoice:
    """Check an optimizer's rate and schedule. Its other settings need Keras, and are checked when it is made."""
    document, schedule_path = checker.document, (*path, "schedule")
    given = _section_at(document, path, "adam")
    name_in(given, path)
    written = _section_at(document, schedule_path, "constant")
    component = SCHEDULES.get(name_in(written, schedule_path), (*schedule_path, "name"))
    schedule = Choice(component, check_parameters(checker, component, Signature(), written, schedule_path)[0])
    given.pop("schedule", None)
    signature = read_signature(RateSettings)
    rate_settings = {key: given.pop(key) for key in signature.parameters if key in given}
    choice = OptimizerChoice(path, given, RateSettings(**checker.section(signature, rate_settings, path)), schedule)
    return _without_rate(checker, choice) if choice.schedule_gives_rate and choice.rate.learning_rate else choice


def _section_at(document: Document, path: KeyPath, default_name: str) -> JsonObject:
    parent = document.get(path[:-1])
    return {"name": default_name} | mapping_at(parent if isinstance(parent, dict) else {}, path)


def _without_rate(checker: Checker, choice: OptimizerChoice) -> OptimizerChoice:
    """Drop a `learning_rate` that a later file or an override has replaced with a schedule, and refuse any other."""
    path, place = (*choice.path, "learning_rate"), checker.document.place
    cause = f"the schedule {choice.schedule.component.name} gives the rate itself"
    if place(path).rank >= place((*choice.path, "schedule", "name")).rank:
        raise bad_setting(path, f"{cause}, so this would be ignored. Remove it, or change the schedule's settings.")
    checker.note(f"Dropped {dotted(path)}: {cause}.")
    return replace(choice, rate=replace(choice.rate, learning_rate=None))


def check_hooks(document: Document, note: Note) -> dict[str, HookChoice]:
    """Return the hooks that are on, by label, always with a checkpoint hook."""
    hooks = {}
    for label, value in mapping_at(document.values, ("hooks",)).items():
        path = ("hooks", label)
        switch = value.lower() if isinstance(value, str) else value
        if switch is False or switch in ("no", "off"):
            if label == "checkpoint":
                raise bad_setting(path, "checkpoints can't be turned off. Use `keep: 1` to keep fewer.")
            if path not in document.replaced:
                HOOKS.get(label, path)  # a misspelling would leave the hook on
            continue
        given = {} if switch is True or switch in ("yes", "on") else mapping_at(document.values["hooks"], path)
        name = name_in({"name": label} | given, path)
        component = HOOKS.get(name, (*path, "name") if "name" in given else path)
        hooks[label] = _hook(Checker(document, note), component, given, path)
    checkpoint_labels = [label for label, hook in hooks.items() if hook.component.name == "checkpoint"]
    if len(checkpoint_labels) > 1:
        first, second = checkpoint_labels[:2]
        raise bad_setting(("hooks", second), f"there is one checkpoint hook, and hooks.{first} is it.")
    if not checkpoint_labels:
        hooks["checkpoint"] = _hook(Checker(document, note), HOOKS.get("checkpoint", ()), {}, ("hooks",))
    return hooks


def _hook(checker: Checker, component: Component, given: JsonObject, path: KeyPath) -> HookChoice:
    # A hook that declares `every_steps` itself keeps it.
    shared = read_signature(CadenceSettings).without(*component.signature.parameters)
    parameters, cadence = check_parameters(checker, component, shared, given, path)
    if all(cadence.get(key) for key in ("every_steps", "every_epochs")):
        raise bad_setting(path, "give every_steps or every_epochs, not both.")
    return HookChoice(component, parameters, CadenceSettings(**cadence))
