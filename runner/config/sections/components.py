"""Reading a section that names a component, and checking its parameters."""

import inspect
import sys
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.checking import Checker
from runner.config.paths import expand_home
from runner.errors import KeyPath, SettingError, dotted
from runner.plugins.registry import REGISTRIES, Component
from runner.plugins.signatures import Signature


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
