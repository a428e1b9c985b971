"""Config values together with the place where each was written."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from runner.aliases import JsonObject
from runner.errors import ConfigError, KeyPath, SettingError


@dataclass(frozen=True)
class Place:
    """Where a value was written, for error messages and for relative paths."""

    label: str  # "digits.yaml:14", or the override as typed
    folder: Path  # what a relative path written here is relative to
    rank: int = 0  # a file outranks those it extends, and overrides outrank files
    text: str | None = None  # a scalar as typed, for a setting that wants `1.10` as text

    def resolve(self, path: str | Path) -> Path:
        """Return the absolute form of a path that was written here."""
        return (self.folder / Path(path).expanduser()).resolve()


@dataclass
class Document:
    """A config's values as written, not yet checked, with the place of each key."""

    values: JsonObject
    places: dict[KeyPath, Place]
    renamed: set[KeyPath] = field(default_factory=set)  # components whose `name` a later file or override changed
    replaced: set[KeyPath] = field(default_factory=set)  # keys that a later file or override gave again

    def place(self, path: KeyPath) -> Place:
        """Return where the key was written or, if it wasn't, where its nearest parent was."""
        while path not in self.places:
            path = path[:-1]
        return self.places[path]

    def has(self, *path: str) -> bool:
        """Whether the user gave this key a value, as opposed to leaving it to its default."""
        return self.get(path) is not None

    def get(self, path: KeyPath) -> object:
        """Return the value under these mapping keys, or None if there is none."""
        value: object = self.values
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def is_leftover(self, path: KeyPath) -> bool:
        """Whether the key was written for the component that its section named before."""
        section = path[:-1]
        return section in self.renamed and self.place(path).rank < self.place((*section, "name")).rank

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Turn a `SettingError` into a `ConfigError` that begins with the file and the line of its key."""
        try:
            yield
        except SettingError as error:
            raise ConfigError(f"{self.place(error.path).label}: {error}") from error


def walk(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    """Yield `value` and everything inside it, each with its key path. `path` is that of `value` itself."""
    yield path, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, (*path, key))
