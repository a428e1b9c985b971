"""Finding the value that a reference names: a setting, its default, or an environment variable."""

import enum
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner import secrets
from runner.config import yaml_io
from runner.config.document import Document, Environment, Place, walk
from runner.config.references.templates import Template, without_templates
from runner.config.schema import (
    CadenceSettings,
    DataSettings,
    ModelSettings,
    RateSettings,
    TopSettings,
    TrainingSettings,
)
from runner.config.sections import DEFAULT_EPOCHS, SECTIONS
from runner.errors import ConfigError, KeyPath
from runner.plugins.registry import DATA, HOOKS, MODELS, SCHEDULES, Registry
from runner.plugins.signatures import Signature, read_signature

_DEFAULT_NAMES: dict[KeyPath, str] = {("optimizer",): "adam", ("optimizer", "schedule"): "constant"}
_IMPLIED_SECTIONS = (*((name,) for name in SECTIONS), ("optimizer", "schedule"), ("hooks", "checkpoint"))


class NoDefault(enum.Enum):
    """Why a key has no default to give."""

    NOT_A_SETTING = enum.auto()
    UNKNOWN = enum.auto()  # it depends on the data, the machine, Keras, or a plugin that isn't loaded yet


def is_section(path: KeyPath) -> bool:
    """Whether the key holds settings that have defaults even when nothing is written under it."""
    return path in _IMPLIED_SECTIONS


def default_of(path: KeyPath, written: Callable[[KeyPath], object]) -> object:
    """Return the default of the setting at `path`, or a `NoDefault`.

    Args:
        path: A key that the config doesn't give.
        written: Gives the value of another key, or None if the config doesn't give that either.
    """
    section, key = path[:-1], str(path[-1])
    if is_section(path):
        return NoDefault.UNKNOWN
    if key == "name" and section in _DEFAULT_NAMES:
        return _DEFAULT_NAMES[section]
    if path == ("training", "epochs") and written(("training", "steps")) is None:
        return DEFAULT_EPOCHS
    signature = _settings_of(section, written)
    if key not in signature.parameters:
        return NoDefault.UNKNOWN if signature.open_ended else NoDefault.NOT_A_SETTING
    default = signature.parameters[key].default
    if isinstance(default, list | tuple):
        return list(default)
    return default if isinstance(default, str | int | float) and default != "auto" else NoDefault.UNKNOWN


def _settings_of(section: KeyPath, written: Callable[[KeyPath], object]) -> Signature:
    """Return the settings that a section takes. The signature is open-ended if they aren't all known yet."""

    def of_component(registry: Registry, default_name: object = None) -> Signature:
        name = str(written((*section, "name")) or default_name)
        component = registry.find(name)
        if component is None:
            return Signature(open_ended=True)
        return component.signature

    match section:
        case ():
            return read_signature(TopSettings)
        case ("training",):
            return read_signature(TrainingSettings)
        case ("data",):
            return read_signature(DataSettings) | of_component(DATA)
        case ("model",):
            return read_signature(ModelSettings) | of_component(MODELS)
        case ("optimizer",) | ("optimizers", _):
            return read_signature(RateSettings) | Signature(open_ended=True)
        case ("optimizer", "schedule") | ("optimizers", _, "schedule"):
            return of_component(SCHEDULES, _DEFAULT_NAMES["optimizer", "schedule"])
        case ("hooks", label):
            return read_signature(CadenceSettings) | of_component(HOOKS, label)
    return Signature()


@dataclass(frozen=True)
class Found:
    """A value, and where its parts were written, by their paths inside it. A default was written nowhere."""

    value: object
    places: dict[KeyPath, Place] = field(default_factory=dict)

    @property
    def template(self) -> str | None:
        """As in `Place`."""
        return self.places[()].template if () in self.places else None


@dataclass(frozen=True)
class SettingFinder:
    """Looks keys up in a document that may still hold templates."""

    document: Document
    expand: Callable[[KeyPath], None]  # replaces the template at a path with its value
    require_fixed: Callable[[KeyPath], None]  # raises if the value at a path differs between a sweep's trials

    def find(self, path: KeyPath) -> Found | NoDefault:
        """Return the expanded value at `path` or, if the config doesn't give one, the setting's default."""
        self.require_fixed(path)
        depth = self.written_depth(path)
        if depth == len(path):
            return self._read(path)
        self.require_fixed(path[: depth + 1])  # a trial may add the section that is missing here
        while depth + 1 < len(path) and is_section(path[: depth + 1]):
            depth += 1
        default = default_of(path[: depth + 1], self._written)
        for key in path[depth + 1 :]:
            if isinstance(default, list) and key in range(len(default)):
                default = default[int(key)]
            elif default is not NoDefault.UNKNOWN:
                return NoDefault.NOT_A_SETTING
        return default if isinstance(default, NoDefault) else Found(default)

    def written_depth(self, path: KeyPath) -> int:
        """Return how many keys of `path` the config gives, expanding the templates that lie on the way."""
        for depth in range(len(path)):
            parent, inner = path[:depth], path[: depth + 1]
            if parent and not self.document.holds(inner):
                self.expand((*parent, "name"))  # `model: ${x-big}` is held as a name until it is expanded
            if not self.document.holds(inner):
                return depth
            self.expand(inner)
        return len(path)

    def _read(self, path: KeyPath) -> Found:
        for inner in templates_in(self.document, path):
            self.expand(inner)
        value = self.document.get(path)
        return Found(value, {inner: self.document.place((*path, *inner)) for inner, _ in walk(value)})

    def _written(self, path: KeyPath) -> object:
        self.require_fixed(path)
        return self.document.get(path) if self.written_depth(path) == len(path) else None


def templates_in(document: Document, path: KeyPath = ()) -> list[KeyPath]:
    """Return the paths of the values at and under `path` that are still to be expanded."""
    return [inner for inner, value in walk(document.get(path), path) if isinstance(value, Template)]


def find_variable(document: Document, name: str) -> Found | None:
    """Return the value of an environment variable, or None if it isn't set.

    A path in it is relative to the working directory, like any other path that is typed in a shell.
    """
    fixed = document.environment or Environment({}, Path.cwd())
    text = fixed.variables[name] if name in fixed.variables else secrets.read(name)
    if text is None or name in fixed.variables:
        return None if text is None else read_text(text, Place(name, fixed.folder))
    document.variables.add(name)
    found = read_text(text, Place(name, fixed.folder, template=""))
    return Found(found.value, found.places | {(): replace(found.places[()], template=f"${{env:{name}}}")})


def read_text(text: str, place: Place) -> Found:
    """Read a variable's text as a number, a boolean, null or a list in brackets. Anything else stays as it is."""
    typed: dict[KeyPath, Place] = {(): replace(place, text=text)}
    if text.startswith("[") and text.endswith("]"):
        with suppress(ConfigError):
            value, places = yaml_io.parse(text, lambda line: place)
            return Found(without_templates(value), places | typed)
    # In YAML these two are null. An empty variable must not pass for a setting's default, and `~` is a folder.
    return Found(text if text in ("", "~") else yaml_io.read_scalar(text), typed)
