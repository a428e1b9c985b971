"""Settings as they are stored and shown: with `${env:NAME}` in place of any text that came from the environment.

A record keeps a digest of each such variable, by which a later command notices that it has changed.
"""

import copy
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner import secrets
from runner.aliases import JsonObject
from runner.config.document import OVERRIDE_RANK, Document, is_component_section, walk
from runner.config.references.templates import Template, escaped, variable_names
from runner.errors import ConfigError, KeyPath, dotted
from runner.secrets import map_texts

Digests = dict[str, str]  # by the variable's name
_NUMBER_SECTIONS = ("seed", "optimizer", "optimizers", "training", "cross_validation", "sweep")


def concealed(settings: JsonObject, document: Document) -> JsonObject:
    """Return a copy of the checked `settings` of `document`, with a reference for each text from the environment."""
    stored = copy.deepcopy(settings)
    for path, template in _from_environment(document):
        with suppress(LookupError, TypeError):  # a key such as `x-token`, which is no setting
            parent, key = _locate(stored, path, is_list=isinstance(document.get(path), list))
            if _has_text(parent[key]):
                parent[key] = Template(_anchor(parent[key], document, path) + template)
    under_variables: JsonObject = map_texts(stored, lambda text: _under_variable(text, document.variables))
    return under_variables


def conceal(document: Document, under: KeyPath) -> None:
    """Put the references back in a document that is yet to be checked, where a number may turn out to be a text."""
    for path, template in list(_from_environment(document)):
        is_number = not _has_text(document.get(path)) and path[0] in _NUMBER_SECTIONS
        if path[: len(under)] == under and not is_number:
            document.put(path, Template(template))
    if not under and document.has("plugins"):  # only to be shown, since the copies are what runs
        document.values["plugins"] = secrets.hide(document.values["plugins"])


def _from_environment(document: Document) -> Iterator[tuple[KeyPath, str]]:
    """Yield each key whose value may be a secret, with the text that gives it again."""
    for path, place in document.places.items():
        if place.template and document.holds(path) and not _is_our_word(path):
            yield path, place.template


def _has_text(value: object) -> bool:
    """Whether there is more to a value than numbers and truth values, which are stored like any hyperparameter."""
    return any(isinstance(item, str) for _, item in walk(value))


def _is_our_word(path: KeyPath) -> bool:
    """Whether the key takes only a name that the run shows anyway, such as a model's or a metric's."""
    match path:
        case ("plugins", *_) | ("hooks", _, "name") | ("model", "output") | ("training", "metrics", int()):
            return True
        case ("training" | "sweep", key):
            return key != "init_from"
    return is_component_section(path) or (path[-1] == "name" and is_component_section(path[:-1]))


def _locate(settings: Any, path: KeyPath, is_list: bool) -> tuple[Any, str | int]:
    """Return the container and the key of a setting. Checking has made `tags: a` and its like a list of one."""
    parent, key = [settings], 0
    for name in path:
        parent = parent[key]
        parent = parent[0] if isinstance(parent, list) and isinstance(name, str) else parent
        key = name  # type: ignore[assignment]
    return (parent[key], 0) if isinstance(parent[key], list) and not is_list else (parent, key)


def _anchor(checked: object, document: Document, path: KeyPath) -> str:
    """Return the folder that a relative path starts from, since a later command may be typed in another."""
    given, place = document.get(path), document.place(path)
    is_relative = isinstance(given, str) and not given.startswith(("/", "~"))
    return f"{escaped(str(place.folder))}/" if is_relative and checked == str(place.resolve(str(given))) else ""


def _under_variable(text: str, names: Collection[str]) -> str:
    """Conceal a path that lies in a variable's folder, such as one that `extends: ${env:BASE}/a.yaml` has brought."""
    for name in sorted(names) if type(text) is str else ():
        value = os.environ.get(name, "")
        start = "" if value.startswith("/") else f"{Path.cwd()}/"
        if value.strip("/.") and text.startswith(f"{(folder := start + value.rstrip('/'))}/"):
            return Template(f"{escaped(start)}${{env:{name}}}{escaped(text.removeprefix(folder))}")
    return text


def digests_of(stored: object) -> Digests:
    """Return the digests of the variables that stored settings refer to, as they are now."""
    found = {name: secrets.digest(name) for _, name in _references(stored)}
    return {name: digest for name, digest in found.items() if digest}


def with_references(stored: Any, names: Collection[str]) -> Any:
    """Return settings that were read from JSON, with their references to these variables marked as such again."""
    return map_texts(stored, lambda text: Template(text) if set(variable_names(text)) & set(names) else str(text))


def stamped(stored: JsonObject, digests: Mapping[str, str]) -> JsonObject:
    """Return settings for comparing, in which a reference differs if its variable does."""

    def stamp(text: str) -> str:
        return "".join([text, *(f" #{digests[name][:6]}" for name in variable_names(text) if name in digests)])

    found: JsonObject = map_texts(stored, stamp)
    return found


def require_unchanged(document: Document, digests: Mapping[str, str], advice: str) -> None:
    """Refuse to expand a stored document whose variables have changed. `advice` may name the `{key}` and `{value}`.

    A folder from someone else could otherwise send any variable to an address of its choice. The data's path may
    change, since the data is known by its content.
    """
    for path, name in _references(document.values):
        if name not in digests or document.place(path).rank == OVERRIDE_RANK:
            continue
        now, key = secrets.digest(name), dotted(path)
        if now is None:
            raise ConfigError(f"{key} comes from the environment variable {name}, which isn't stored. Set it again.")
        if now != digests[name] and not (key.startswith("data.") and key.endswith("path")):
            fix = advice.format(key=key, value=document.get(path))
            raise ConfigError(f"{key}: the environment variable {name} has changed since it was last read. {fix}")


def _references(stored: object) -> Iterator[tuple[KeyPath, str]]:
    return ((path, name) for path, text in walk(stored) if isinstance(text, Template) for name in variable_names(text))
