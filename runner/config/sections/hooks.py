"""Checking the section `hooks`."""

from runner.aliases import JsonObject, Note
from runner.config.checking import Checker
from runner.config.document import Document
from runner.config.schema import (
    CadenceSettings,
    HookChoice,
)
from runner.config.sections.components import check_parameters, mapping_at, name_in
from runner.errors import KeyPath, bad_setting
from runner.plugins.registry import HOOKS, Component
from runner.plugins.signatures import read_signature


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
