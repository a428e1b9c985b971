"""Replacing the references in a document with the values that they name."""

import copy
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner import secrets
from runner.config import yaml_io
from runner.config.document import Document, Environment, is_component_section, key_path, walk
from runner.config.references.lookup import Found, NoDefault, SettingFinder, find_variable, read_text, templates_in
from runner.config.references.templates import (
    Part,
    SettingReference,
    Template,
    TemplateError,
    VariableReference,
    escaped,
    split_template,
    variable_names,
)
from runner.config.values import show
from runner.errors import ConfigError, KeyPath, dotted

MAX_CHAIN = 50
MAX_CHARACTERS = 1_000_000


class _NotFixedYet(Exception):
    """A reference names a setting whose value comes later."""


def expand_references(document: Document, under: KeyPath = (), *, pending: Collection[KeyPath] = ()) -> None:
    """Expand the document's references in place.

    Args:
        document: A config with its overrides applied.
        under: The key to expand. By default, all but `sweep`, which only a sweep reads.
        pending: Keys whose values come later. A text that depends on one stays a `Template`.

    Raises:
        ConfigError: A reference has no value, is part of a cycle, or makes the config too large.
    """
    expander = _Expander(document, pending)
    for path in templates_in(document, under):
        if under or path[0] != "sweep":
            with suppress(_NotFixedYet):
                expander.expand(path)


def expand_on_the_way(document: Document, section: KeyPath) -> None:
    """Expand just enough for the keys of `section` to be known, and none of their values."""
    _Expander(document, ()).settings.written_depth((*section, ""))


def fix_environment(document: Document) -> None:
    """Record in the document the working directory, and which of its variables are unset, for all later expansions."""
    if document.environment is None:
        names = [name for path in templates_in(document) for name in variable_names(str(document.get(path)))]
        document.environment = Environment({name: None for name in names if secrets.read(name) is None}, Path.cwd())


class _Expander:
    def __init__(self, document: Document, pending: Collection[KeyPath]) -> None:
        self.document = document
        self.pending = pending
        self.settings = SettingFinder(document, self.expand, self._require_fixed)
        self.chain: list[KeyPath] = []  # the keys being expanded, each waiting for the next
        self.values = self.characters = 0  # that references have added so far

    def expand(self, path: KeyPath) -> None:
        """Replace the value at `path` with its expansion, if it is a template."""
        text = self.document.get(path)
        if not isinstance(text, Template):
            return
        if path in self.chain:
            circle = " -> ".join(map(dotted, (*self.chain[self.chain.index(path) :], path)))
            raise self._error(f"the references form a cycle: {circle}.")
        if len(self.chain) == MAX_CHAIN:
            raise self._error(f"a chain of references is longer than {MAX_CHAIN}.")
        self.chain.append(path)
        try:
            self._store(path, self._evaluate(text))
        finally:
            self.chain.pop()

    def _evaluate(self, text: str) -> Found:
        try:
            parts = split_template(text)
        except TemplateError as error:
            raise self._error(str(error)) from None
        found = [self._find(part) for part in parts]
        if len(found) == 1:
            return found[0]
        texts = [self._as_text(each) for each in found]
        # In `${root}/train.csv` the reference is a folder, so the path is relative to where that was written.
        origin = found[0].places.get(()) if texts[1].startswith("/") else None
        template = "".join(each.template or escaped(text) for each, text in zip(found, texts, strict=True))
        place = origin or self.document.place(self.chain[-1])
        is_from_environment = any(each.template for each in found)
        return Found(
            "".join(texts), {(): replace(place, text=None, template=template if is_from_environment else None)}
        )

    def _find(self, part: Part) -> Found:
        if isinstance(part, str):
            return Found(part)
        found = self._variable(part) if isinstance(part, VariableReference) else self._setting(part)
        if found.template == "" and isinstance(found.value, str):
            raise self._error("a reference can't name a text inside a variable's list, since that isn't stored.")
        self._count(found.value)
        return found

    def _setting(self, reference: SettingReference) -> Found:
        found = self.settings.find(key_path(reference.key))
        if found is NoDefault.UNKNOWN:
            raise self._error(
                f"{reference.written} has no value: {reference.key} isn't set, and has no default that is known yet. "
                f"Set it in the config, or write ${reference.written} for that text itself."
            )
        return found if isinstance(found, Found) else Found(reference.written)

    def _variable(self, reference: VariableReference) -> Found:
        name, default = reference.name, reference.default
        if found := find_variable(self.document, name):
            return found
        if default is None:
            advice = f"Set it, or give a default: ${{env:{name},DEFAULT}}."
            raise self._error(f"the environment variable {name} is not set. {advice}")
        if len(default) > 1 and default[0] == default[-1] and default[0] in "'\"":
            return self._evaluate(default[1:-1]) if default[1:-1] else Found("")
        return self._evaluate(default) if "${" in default else read_text(default, self.document.place(self.chain[-1]))

    def _as_text(self, found: Found) -> str:
        """Return a value as it was typed, to stand inside a longer text."""
        value, place = found.value, found.places.get(())
        if isinstance(value, dict) and value.keys() == {"name"}:  # as `model: mlp` is held
            return show(value["name"])
        if isinstance(value, dict):
            raise self._error("a reference inside a text names a mapping. Name one of its keys.")
        return place.text if place and place.text is not None and not isinstance(value, str) else show(value)

    def _store(self, path: KeyPath, found: Found) -> None:
        value = copy.deepcopy(found.value)
        here = replace(self.document.place(path), text=None, template=None)
        if isinstance(value, dict) and len(path) > 1 and path[-1] == "name":
            # The reference stood for the whole section, and the keys that were merged into it since then win.
            path = path[:-1]
            later = self.document.get(path)
            assert isinstance(later, dict)
            del later["name"]
        else:
            later = {}
        for inner, _ in walk(value):
            origin = found.places.get(inner, here)
            if not later or not self.document.holds((*path, *inner)):
                self.document.places[(*path, *inner)] = replace(origin, label=here.label, rank=here.rank)
        self.document.put(path, _merged(value, later) if later else value)
        for section, name in list(walk(self.document.get(path), path)):
            if is_component_section(section) and isinstance(name, str):
                self.document.put(section, {"name": name})

    def _count(self, value: object) -> None:
        for inner, item in walk(value, self.chain[-1]):
            self.values += 1
            self.characters += len(item) if isinstance(item, str) else 0
            if len(inner) > yaml_io.MAX_DEPTH:
                raise self._error(f"references nest the config more than {yaml_io.MAX_DEPTH} levels deep.")
            if self.values > yaml_io.MAX_VALUES or self.characters > MAX_CHARACTERS:
                limits = f"{yaml_io.MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
                raise self._error(f"references add more than {limits} to the config.")

    def _require_fixed(self, path: KeyPath) -> None:
        if any(path[: len(key)] == key[: len(path)] for key in self.pending):  # one lies inside the other
            raise _NotFixedYet

    def _error(self, cause: str) -> ConfigError:
        path = self.chain[-1]
        return ConfigError(f"{self.document.place(path).label}: {dotted(path)}: {cause}")


def _merged(base: object, later: object) -> object:
    if isinstance(base, dict) and isinstance(later, dict):
        return base | {key: _merged(base.get(key), value) for key, value in later.items()}
    return later
