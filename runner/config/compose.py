"""Building one document from a file, the files that it extends, and overrides."""

import copy
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.config.document import Document, Place, walk
from runner.config.text import EncodingError, decode_text
from runner.config.values import to_plain
from runner.errors import ConfigError, KeyPath, closest, dotted
from runner.plugins.names import name_key

MAX_BYTES = 1_000_000
MAX_FILES = 100

ConfigSource = str | os.PathLike[str] | Mapping[str, object]

Container = JsonObject | list[object]

OVERRIDE_RANK = MAX_FILES + 1
RANGE_KEYS = ("min", "max", "log", "points", "step")
# Sections that choose a component by `name`, and can be written as that name alone.
_COMPONENTS: tuple[KeyPath, ...] = (("data",), ("model",), ("optimizer",), ("optimizer", "schedule"))


class Composed(dict[str, object]):
    """A composed `Document` in the form of a mapping, for functions that take a config.

    `compose` unwraps it, so its errors still name the original files and lines.
    """

    def __init__(self, document: Document) -> None:
        super().__init__(document.values)
        self.document = document


def compose(source: ConfigSource, overrides: Sequence[str] = (), *, label: str = "config") -> Document:
    """Read a config, merge in the files that it extends, and apply the overrides.

    Args:
        source: A YAML file's path, or a mapping of the same shape.
        overrides: Texts of the form KEY=VALUE.
        label: What errors call a mapping, in place of a file's name.
    """
    document = copy.deepcopy(source.document) if isinstance(source, Composed) else _read(source, label)
    for override in overrides:
        _apply_override(document, override)
    return document


def assign(document: Document, key: str, value: object, place: Place) -> None:
    """Set a dotted key, as an override would."""
    parent, path = _make_parent(document, split_key(key), place)
    _merge(document, parent, path, copy.deepcopy(value), {inner: place for inner, _ in walk(value, path)})


def split_key(key: str) -> list[str]:
    """Split a dotted key into its names. `layers[0].units` is the same as `layers.0.units`."""
    return re.sub(r"\[(\d+)\]", r".\1", key.strip()).split(".")


def _read(source: ConfigSource, label: str) -> Document:
    top = _from_mapping(source, label) if isinstance(source, Mapping) else _from_file(Path(source), "")
    chain = () if isinstance(source, Mapping) else (Path(source),)
    document = Document({}, {(): top.places[()]})
    for rank, part in enumerate(_with_bases(top, chain, itertools.count(1))):
        places = {path: replace(place, rank=rank) for path, place in part.places.items()}
        for key, value in part.values.items():
            _merge(document, document.values, (key,), value, places)
    return document


def _from_file(path: Path, error_prefix: str) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{error_prefix}can't read {path}: {error.strerror}. {_advice(path)}".strip()) from None
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{error_prefix}{path} is over the limit of {MAX_BYTES:,} bytes for a config.")
    try:
        text = decode_text(raw).text
    except EncodingError as error:
        raise ConfigError(f"{path}:{error.line}: {error.cause} Save the config as UTF-8.") from None
    folder = path.absolute().parent
    values, places = yaml_io.parse(text, lambda line: Place(f"{path}:{line}", folder))
    if values is not None and not isinstance(values, dict):
        raise ConfigError(f"{path}:1: a config is a mapping, with lines such as `data: digits` and `model: mlp`.")
    return Document(values or {}, places | {(): Place(str(path), folder)})


def _advice(path: Path) -> str:
    if (path / "run.json").is_file():
        return f"To continue that run: runner resume {path}"
    if (path / "sweep.json").is_file():
        return f"To continue that sweep: runner resume {path}"
    match = closest(path.name, (other.name for other in path.parent.glob("*.y*ml")))
    if match and match != path.name:
        return f"Did you mean {path.with_name(match)}?"
    return "" if path.exists() else "`runner init` writes a config to start from."


def _from_mapping(values: Mapping[str, object], label: str) -> Document:
    try:
        plain = to_plain(values)
    except TypeError as error:
        raise ConfigError(f"{label}: {error}. Register your object under a name, and give the name.") from None
    place = Place(label, Path.cwd())
    return Document(plain, {path: place for path, _ in walk(plain)})


def _with_bases(document: Document, chain: tuple[Path, ...], files_read: Iterator[int]) -> Iterator[Document]:
    """Yield the files that the document extends, in the order to merge them, and then the document."""
    bases = document.values.pop("extends", None) or []
    place = document.place(("extends",))
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, str):
            raise ConfigError(f"{place.label}: extends takes a file's name, or a list of them.")
        path = _relative_to_cwd(place.resolve(base))
        if path.resolve() in (earlier.resolve() for earlier in chain):
            raise ConfigError(f"{place.label}: extends goes in a circle: {' -> '.join(map(str, (*chain, path)))}.")
        if next(files_read) > MAX_FILES:
            raise ConfigError(f"{place.label}: extends reads more than {MAX_FILES} files.")
        yield from _with_bases(_from_file(path, f"{place.label}: extends: "), (*chain, path), files_read)
    yield document


def _relative_to_cwd(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _merge(document: Document, parent: Container, path: KeyPath, value: object, places: dict[KeyPath, Place]) -> None:
    """Put `value` into `parent` under the last key of `path`. Mappings merge; anything else replaces."""
    if path in _COMPONENTS and isinstance(value, str):
        value, places = {"name": value}, places | {(*path, "name"): places[path]}
    key = path[-1]
    old = _child(parent, key)
    if isinstance(parent, dict) and key in parent:
        document.replaced.add(path)
    if key == "name" and _changes_component(path[:-1], old, value):
        document.renamed.add(path[:-1])
    if not isinstance(value, dict):
        _set_child(parent, key, value)
        document.places.update({inner: places[inner] for inner, _ in walk(value, path)})
        return
    if not isinstance(old, dict):
        old = {}
        _set_child(parent, key, old)
        document.places[path] = places[path]
    for name, item in value.items():
        _merge(document, old, (*path, name), item, places)


def _child(parent: Container, key: str | int) -> object:
    return parent[int(key)] if isinstance(parent, list) else parent.get(str(key))


def _set_child(parent: Container, key: str | int, value: object) -> None:
    if isinstance(parent, list):
        parent[int(key)] = value
    else:
        parent[str(key)] = value


def _changes_component(section: KeyPath, old: object, new: object) -> bool:
    if old is None:  # these two stand for a component even when no name is written
        return section == ("optimizer",) or section[:1] == ("hooks",)
    return name_key(str(old)) != name_key(str(new))


def _apply_override(document: Document, override: str) -> None:
    place = Place(f"override {override!r}", Path.cwd(), OVERRIDE_RANK)
    key, equals, text = override.partition("=")
    names = split_key(key)
    if not equals or not all(names) or len(names) > yaml_io.MAX_DEPTH:
        raise ConfigError(f"{place.label}: write it as KEY=VALUE, such as training.epochs=5.")
    if names[0] == "extends":
        raise ConfigError(f"{place.label}: extends belongs in a file.")
    value, places = yaml_io.parse(text.strip(), lambda line: place)
    parent, path = _make_parent(document, _join_swept_key(names), place)
    places = {(*path, *inner): inner_place for inner, inner_place in ({(): place} | places).items()}
    _merge(document, parent, path, value, places)


def _join_swept_key(names: list[str]) -> list[str]:
    """Join the names that make up a swept key.

    In `sweep.parameters.optimizer.learning_rate.max`, `optimizer.learning_rate` is one key with a dot in it.
    """
    if names[:2] != ["sweep", "parameters"] or len(names) < 4:
        return names
    end = -1 if names[-1] in RANGE_KEYS else len(names)
    return [*names[:2], ".".join(names[2:end]), *names[end:]]


def _make_parent(document: Document, names: list[str], place: Place) -> tuple[Container, KeyPath]:
    """Return the container of the last key, creating it if need be, and that key's path."""
    parent: Container = document.values
    path: KeyPath = ()
    for depth, name in enumerate(names, start=1):
        if isinstance(parent, list) and not (name.isdecimal() and int(name) < len(parent)):
            raise ConfigError(f"{place.label}: {dotted(path)} is a list of {len(parent)}, numbered from 0.")
        key = int(name) if isinstance(parent, list) else name
        path = (*path, key)
        if depth < len(names):
            child = _child(parent, key)
            if not isinstance(child, dict | list):
                # A bare name, such as `loss: huber`, grows into a mapping with that name.
                child = {"name": child} if isinstance(child, str) else {}
                _set_child(parent, key, child)
                document.places[(*path, "name")] = document.places.get(path, place)
                document.places[path] = place
            parent = child
    return parent, path
