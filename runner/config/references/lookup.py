"""Finding the value that a reference names: a setting, its default, or an environment variable."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner import secrets
from runner.config import yaml_io
from runner.config.document import Document, Environment, Place, walk
from runner.config.references.defaults import NoDefault, default_of, is_section
from runner.config.references.templates import Template, without_templates
from runner.errors import ConfigError, KeyPath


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
