"""Config values together with the place where each was written."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.errors import ConfigError, KeyPath, SettingError


@dataclass(frozen=True)
class Place:
    label: str  # "digits.yaml:14", or the override as typed
    folder: Path  # what a relative path written here is relative to
    rank: int = 0  # a file outranks those it extends, and overrides outrank files
    text: str | None = None  # a scalar as typed, for a setting that wants `1.10` as text

    def resolve(self, path: str | Path) -> Path:
        return (self.folder / Path(path).expanduser()).resolve()


@dataclass
class Document:
    values: dict[str, Any]
    places: dict[KeyPath, Place]
    renamed: set[KeyPath] = field(default_factory=set)  # components whose `name` a later file or override changed
    replaced: set[KeyPath] = field(default_factory=set)  # keys that a later file or override gave again

    def place(self, path: KeyPath) -> Place:
        """Where the key was written or, for a key that wasn't, its nearest parent."""
        while path not in self.places:
            path = path[:-1]
        return self.places[path]

    def has(self, *path: str) -> bool:
        """Whether the user gave this key a value, as opposed to leaving it to its default."""
        value: Any = self.values
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value is not None

    def is_leftover(self, path: KeyPath) -> bool:
        """Whether the key was written for the component that its section named before."""
        section = path[:-1]
        return section in self.renamed and self.place(path).rank < self.place((*section, "name")).rank

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        try:
            yield
        except SettingError as error:
            raise ConfigError(f"{self.place(error.path).label}: {error}") from error
