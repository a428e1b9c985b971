"""Building one document from a file, the files that it extends, and overrides."""

import copy
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from runner.config import yaml_io
from runner.config.document import (
    MAX_FILES,
    OVERRIDE_RANK,
    SCRIPT_KEYS,
    Document,
    Place,
    is_component_section,
    is_optimizer_section,
    split_key,
    walk,
)
from runner.config.files import read_file
from runner.config.paths import expand_home
from runner.config.references.expansion import expand_references
from runner.config.references.templates import Template, with_templates
from runner.config.values import to_plain
from runner.errors import ConfigError, KeyPath, dotted
from runner.plugins.names import name_key

ConfigSource = str | os.PathLike[str] | Mapping[str, object]


# Of other configs than a script's.
MODEL_SECTIONS = ("data", "model", "optimizer", "optimizers", "cross_validation", "blend", "callbacks")
_SWEPT = ("flags", "seed")
RANGE_KEYS = ("min", "max", "log", "points", "step")


def compose(
    source: ConfigSource | Document,
    overrides: Sequence[str] = (),
    *,
    label: str = "config",
    stored: bool = False,
    expand: bool = True,
    sweeps: bool = False,
) -> Document:
    """Read a config, merge in the files that it extends, apply the overrides, and expand the references.

    Args:
        source: The path of a YAML file or of a script, a mapping in a config's shape, or a document to copy.
        overrides: Texts of the form KEY=VALUE.
        label: What errors call a mapping, in place of a file's name.
        stored: The mapping holds final values, as a run's record does, so only a `Template` in it is a reference.
        expand: False leaves the references for `expand_references`.
        sweeps: A list or a range for one of a script's flags gives the values to try.
    """
    if isinstance(source, Document):
        document = copy.deepcopy(source)
    elif isinstance(source, Mapping):
        document = _merge_bases(_from_mapping(source, label, stored), ())
    elif (file := expand_home(source)).suffix == ".py":
        document = replace(_from_mapping({"script": str(file)}, str(file), stored=True), name=file.stem)
    else:
        document = replace(_merge_bases(read_file(file), (file,)), name=file.stem)
    for override in overrides:
        _apply_override(document, override, sweeps)
    if expand:
        expand_references(document)
    return document


def assign(document: Document, key: str, value: object, place: Place) -> None:
    """Set a dotted key, as an override would."""
    path = _make_parents(document, split_key(key), place)
    _merge(document, path, copy.deepcopy(value), {inner: place for inner, _ in walk(value, path)})


def _merge_bases(top: Document, chain: tuple[Path, ...]) -> Document:
    """Return `top` merged onto all that it extends. `chain` holds its own file, if it has one."""
    document = Document({}, {(): top.places[()]})
    for rank, part in enumerate(_with_bases(top, chain, itertools.count(1))):
        document.files += part.files
        document.variables |= part.variables
        places = {path: replace(place, rank=rank) for path, place in part.places.items()}
        for key, value in part.values.items():
            _merge(document, (key,), value, places)
    return document


def _from_mapping(values: Mapping[str, object], label: str, stored: bool) -> Document:
    try:
        plain = to_plain(values)
    except TypeError as error:
        raise ConfigError(f"{label}: {error}. Register your object under a name, and give the name.") from None
    place = Place(label, Path.cwd())
    if not stored:
        plain = with_templates(plain)
    return Document(plain, {path: place for path, _ in walk(plain)})


def _with_bases(document: Document, chain: tuple[Path, ...], files_read: Iterator[int]) -> Iterator[Document]:
    """Yield the files that the document extends, in the order to merge them, and then the document."""
    expand_references(document, ("extends",), pending=[()])  # no setting is final before its bases are read
    bases = document.values.pop("extends", None) or []
    for index, base in enumerate(bases if isinstance(bases, list) else [bases]):
        place = document.place(("extends", index))
        if isinstance(base, Template):
            raise ConfigError(f"{place.label}: extends can refer to ${{env:NAME}}, but not to a setting.")
        if not isinstance(base, str):
            raise ConfigError(f"{place.label}: extends takes a file's name, or a list of them.")
        path = place.resolve(base) if place.template else _relative_to_cwd(place.resolve(base))  # to be hidden
        if path.resolve() in (earlier.resolve() for earlier in chain):
            raise ConfigError(f"{place.label}: extends forms a cycle: {' -> '.join(map(str, (*chain, path)))}.")
        if next(files_read) > MAX_FILES:
            raise ConfigError(f"{place.label}: extends reads more than {MAX_FILES} files.")
        yield from _with_bases(read_file(path, f"{place.label}: extends: "), (*chain, path), files_read)
    yield document


def _relative_to_cwd(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _merge(document: Document, path: KeyPath, value: object, places: dict[KeyPath, Place]) -> None:
    """Put `value` at `path`, whose parent exists. Mappings merge; anything else replaces what was there."""
    if is_component_section(path) and isinstance(value, str):
        value, places = {"name": value}, places | {(*path, "name"): places[path]}
    old = document.get(path)
    if isinstance(path[-1], str) and document.holds(path):
        document.replaced.add(path)
    if path[-1] == "name" and _changes_component(path[:-1], old, value):
        document.renamed.add(path[:-1])
    if not isinstance(value, dict):
        document.put(path, value)
        document.places.update({inner: places[inner] for inner, _ in walk(value, path)})
        return
    if isinstance(old, Template):  # it may stand for a mapping, into which these keys then merge
        _make_mapping(document, path, places[path])
    elif not isinstance(old, dict):
        document.put(path, {})
        document.places[path] = places[path]
    for name, item in value.items():
        _merge(document, (*path, name), item, places)


def _changes_component(section: KeyPath, old: object, new: object) -> bool:
    if old is None:  # these two stand for a component even when no name is written
        return is_optimizer_section(section) or section[:1] == ("hooks",)
    return name_key(str(old)) != name_key(str(new))


def _apply_override(document: Document, override: str, sweeps: bool) -> None:
    place = Place(f"override {override!r}", Path.cwd(), OVERRIDE_RANK)
    key, equals, text = override.partition("=")
    names = split_key(key)
    if not equals or not all(names) or len(names) > yaml_io.MAX_DEPTH:
        raise ConfigError(f"{place.label}: write it as KEY=VALUE, such as training.epochs=5.")
    if names[0] == "extends":
        raise ConfigError(f"{place.label}: extends belongs in a file.")
    value, places = yaml_io.parse(text.strip(), lambda line: place)
    if document.has("script"):
        names = names if names[0] in (*SCRIPT_KEYS, *MODEL_SECTIONS) else ["flags", *names]
        is_many = isinstance(value, list) or (isinstance(value, dict) and {"min", "max"} <= value.keys())
        names = ["sweep", "parameters", ".".join(names)] if sweeps and is_many and names[0] in _SWEPT else names
    path = _make_parents(document, _join_swept_key(names), place)
    places = {(*path, *inner): inner_place for inner, inner_place in ({(): place} | places).items()}
    _merge(document, path, value, places)


def _join_swept_key(names: list[str]) -> list[str]:
    """Join the names that make up a swept key.

    In `sweep.parameters.optimizer.learning_rate.max`, `optimizer.learning_rate` is one key with a dot in it.
    """
    if names[:2] != ["sweep", "parameters"] or len(names) < 4:
        return names
    end = -1 if names[-1] in RANGE_KEYS else len(names)
    return [*names[:2], ".".join(names[2:end]), *names[end:]]


def _make_parents(document: Document, names: list[str], place: Place) -> KeyPath:
    """Return the path of a key, creating the mappings that lead to it."""
    path: KeyPath = ()
    for name in names:
        parent = document.get(path)
        if isinstance(parent, list):
            if not (name.isdecimal() and int(name) < len(parent)):
                raise ConfigError(f"{place.label}: {dotted(path)} is a list of {len(parent)}, numbered from 0.")
            path = (*path, int(name))
            continue
        if not isinstance(parent, dict):
            _make_mapping(document, path, place)
        path = (*path, name)
    return path


def _make_mapping(document: Document, path: KeyPath, place: Place) -> None:
    """Replace a scalar with a mapping. A bare name, such as `loss: huber`, becomes the mapping's `name`."""
    old = document.get(path)
    document.put(path, {"name": old} if isinstance(old, str) else {})
    document.places[(*path, "name")] = document.places.get(path, place)
    document.places[path] = place
