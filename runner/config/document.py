"""Config values together with the place where each was written."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.paths import expand_home
from runner.errors import ConfigError, KeyPath, SettingError

KEPT_DATA = "source/data_frame.parquet"  # the `data.path` of a run that holds its data
SCRIPT_KEYS = (
    "extends", "plugins", "name", "seed", "tags", "mirror", "script", "args", "flags", "training", "hooks", "sweep",
)  # fmt: skip
MAX_FILES = 100
OVERRIDE_RANK = MAX_FILES + 1


@dataclass(frozen=True)
class Place:
    """Where a value was written, for error messages and for relative paths."""

    label: str  # "digits.yaml:14", or the override as typed
    folder: Path  # what a relative path written here is relative to
    rank: int = 0  # a file outranks those it extends, and overrides outrank files
    text: str | None = None  # a scalar as typed, for a setting that wants `1.10` as text
    # If the value came from the environment, the text that gives it again. Empty for an item of a variable's list.
    template: str | None = None

    def resolve(self, path: str | Path) -> Path:
        """Return the absolute form of a path that was written here."""
        return (self.folder / expand_home(path)).resolve()


@dataclass(frozen=True)
class Environment:
    """The working directory in which a sweep began, and the variables that it doesn't read again: None if unset."""

    variables: dict[str, str | None]
    folder: Path


@dataclass
class Document:
    """A config's values as written, not yet checked, with the place of each key."""

    values: JsonObject
    places: dict[KeyPath, Place]
    renamed: set[KeyPath] = field(default_factory=set)  # components whose `name` a later file or override changed
    replaced: set[KeyPath] = field(default_factory=set)  # keys that a later file or override gave again
    environment: Environment | None = None  # None: that of this process
    files: list[Path] = field(default_factory=list)  # that it was read from
    variables: set[str] = field(default_factory=set)  # that it has read
    kept_in: list[Path] = field(default_factory=list)  # folders that hold copies of what it names, such as `init_from`
    name: str = "run"  # of a run whose config gives none

    @property
    def keeps_data(self) -> bool:
        """Whether the data is a file that each run of this config holds a copy of."""
        return self.get(("data", "path")) == KEPT_DATA

    def place(self, path: KeyPath) -> Place:
        """Return where the key was written or, if it wasn't, where its nearest parent was."""
        while path not in self.places:
            path = path[:-1]
        return self.places[path]

    def has(self, *path: str) -> bool:
        """Whether the user gave this key a value, as opposed to leaving it to its default."""
        return self.get(path) is not None

    def get(self, path: KeyPath) -> object:
        """Return the value at `path`, or None if there is none."""
        value: object = self.values
        for key in path:
            if isinstance(value, dict):
                value = value.get(str(key))
            else:
                value = value[int(key)] if isinstance(value, list) and key in range(len(value)) else None
        return value

    def holds(self, path: KeyPath) -> bool:
        """Whether the key is written, even if as null."""
        parent = self.get(path[:-1])
        if isinstance(parent, list):
            return path[-1] in range(len(parent))
        return isinstance(parent, dict) and str(path[-1]) in parent

    def put(self, path: KeyPath, value: object) -> None:
        """Set the value at `path`, inside a mapping or a list that exists."""
        parent = self.get(path[:-1])
        if isinstance(parent, list):
            parent[int(path[-1])] = value
        else:
            assert isinstance(parent, dict)
            parent[str(path[-1])] = value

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


def split_key(key: str) -> list[str]:
    """Split a dotted key into its names. `layers[0].units` is the same as `layers.0.units`."""
    return re.sub(r"\[(\d+)\]", r".\1", key.strip()).split(".")


def key_path(key: str) -> KeyPath:
    """Return the path of a dotted key, with a list's index as a number."""
    return tuple(int(name) if re.fullmatch(r"0|[1-9][0-9]{0,8}", name) else name for name in split_key(key))


def is_optimizer_section(path: KeyPath) -> bool:
    """Whether the key is `optimizer`, or one of those under `optimizers`."""
    return path == ("optimizer",) or path[:-1] == ("optimizers",)


def is_component_section(path: KeyPath) -> bool:
    """Whether the section chooses a component by `name`, and can be written as that name alone."""
    is_schedule = path[-1:] == ("schedule",) and is_optimizer_section(path[:-1])
    return path in (("data",), ("model",)) or is_optimizer_section(path) or is_schedule


def overridden_keys(overrides: Sequence[str]) -> list[str]:
    """Return the KEY of each KEY=VALUE."""
    return [override.partition("=")[0].strip() for override in overrides]
