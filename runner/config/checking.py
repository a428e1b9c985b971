"""Checking a section of the config against a signature, with errors in the config's own terms."""

import copy
import dataclasses
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic
from pydantic_core import ErrorDetails

from runner.aliases import JsonObject, Note
from runner.config.document import Document
from runner.config.values import show, to_plain
from runner.errors import KeyPath, SettingError, bad_setting, closest, dotted, suggest
from runner.plugins.signatures import REQUIRED, Signature, read_signature

Settings = TypeVar("Settings")
_LENIENT = pydantic.ConfigDict(arbitrary_types_allowed=True)


def adapter_for(annotation: Any) -> pydantic.TypeAdapter[Any]:
    """Return the pydantic validator of a type annotation."""
    try:
        return pydantic.TypeAdapter(annotation, config=_LENIENT)
    except pydantic.PydanticUserError:  # a model or a dataclass brings its own configuration
        return pydantic.TypeAdapter(annotation)


@dataclasses.dataclass
class Checker:
    """Checks values of `document` against types. `note` tells the user of each setting that is dropped."""

    document: Document
    note: Note = print

    def section(self, signature: Signature, given: Mapping[str, object], path: KeyPath, owner: str = "") -> JsonObject:
        """Return every parameter of the signature, checked or at its default.

        Args:
            signature: The settings that the section takes.
            given: The settings that the user wrote.
            path: The section's place in the config.
            owner: The component's name, for messages.
        """
        checked = {name: parameter.default for name, parameter in signature.parameters.items()}
        for key, value in given.items():
            if key in signature.parameters:
                if _is_default(value, checked[key]):  # whatever its annotation says, as in `size: int = None`
                    continue
                checked[key] = self.value(signature.parameters[key].annotation, value, (*path, key))
            elif signature.open_ended:
                checked[key] = value
            elif self.document.is_leftover((*path, key)):
                self.note(f"Dropped {dotted((*path, key))}, which {owner} doesn't take.")
            else:
                raise _unknown_key(key, list(signature.parameters), path, owner)
        for name, value in checked.items():
            if value is REQUIRED:
                raise SettingError(path, f"{_subject(path, owner)} needs the setting {name!r}.")
        return checked

    def settings(self, kind: Callable[..., Settings], given: Mapping[str, object], path: KeyPath) -> Settings:
        """Return a section as the dataclass that lists its settings."""
        return kind(**self.section(read_signature(kind), given, path))

    def value(self, annotation: object, given: object, path: KeyPath) -> Any:
        """Return `given`, the setting at `path`, converted to the annotated type, or raise a `SettingError`."""
        adapter = adapter_for(annotation)
        try:
            checked = adapter.validate_python(given)
        except pydantic.ValidationError as error:
            as_text = self._with_text_as_typed(given, error.errors(), path)
            if as_text == given:
                raise _validation_error(error.errors(), given, path) from None
            return self.value(annotation, as_text, path)
        return self._postprocess(checked, given, path)

    def _with_text_as_typed(self, given: object, errors: list[ErrorDetails], path: KeyPath) -> object:
        """Return `given` with the text that was typed, such as `2024`, `1.10` or `true`, wherever text is wanted."""
        for error in errors:
            found = error["input"]
            if error["type"] in ("string_type", "path_type") and isinstance(found, int | float | None):
                inner = _path_inside(given, error["loc"])
                text = self.document.place((*path, *inner)).text
                if text is None and found is not None:  # it came from Python, not from YAML
                    text = show(found)
                if text:
                    given = _replaced(given, inner, text)
        return given

    def _postprocess(self, checked: object, given: object, path: KeyPath) -> object:
        """Resolve paths, and refuse the one conversion of pydantic's that hides a mistake: true to 1."""
        if isinstance(given, bool) and isinstance(checked, int | float) and not isinstance(checked, bool):
            raise SettingError(path, f"{dotted(path)} should be a number, not {show(given)}.")
        if isinstance(checked, Path):
            return self.document.place(path).resolve(checked)
        if isinstance(checked, list | tuple) and isinstance(given, list) and not hasattr(checked, "_fields"):
            pairs = enumerate(zip(checked, given, strict=False))
            return type(checked)(self._postprocess(new, old, (*path, index)) for index, (new, old) in pairs)
        if isinstance(checked, dict) and isinstance(given, dict):
            return {key: self._postprocess(item, given.get(str(key)), (*path, key)) for key, item in checked.items()}
        return checked


def _replaced(value: Any, path: KeyPath, new: object) -> object:
    """Return a copy of nested dicts and lists that has `new` at `path`."""
    if not path:
        return new
    changed = copy.copy(value)
    changed[path[0]] = _replaced(value[path[0]], path[1:], new)
    return changed


def _is_default(given: object, default: object) -> bool:
    try:
        return not isinstance(default, Path) and repr(given) == repr(to_plain(default))
    except TypeError:
        return False


def _subject(path: KeyPath, owner: str) -> str:
    if not path:
        return "the config"
    return dotted(path) if owner in ("", path[-1]) else f"{dotted(path)} ({owner})"


def _unknown_key(key: str, known: list[str], path: KeyPath, owner: str) -> SettingError:
    spelled_out = {"lr": "learning_rate", "bs": "batch_size"}.get(key, key)
    advice = suggest(spelled_out, known) if known else "It takes none."
    return SettingError((*path, key), f"{_subject(path, owner)} has no setting {key!r}. {advice}")


def _path_inside(value: Any, location: KeyPath) -> KeyPath:
    """Return pydantic's location of an error, without the names of union members that it mixes in."""
    path: list[str | int] = []
    for key in location:
        is_key = isinstance(value, dict) and key in value
        is_index = isinstance(value, list) and key in range(len(value))
        if is_key or is_index:
            path.append(key)
            value = value[key]
    return tuple(path)


def _validation_error(errors: list[ErrorDetails], given: object, path: KeyPath) -> SettingError:
    inner = max((_path_inside(given, error["loc"]) for error in errors), key=len)
    errors = [error for error in errors if _path_inside(given, error["loc"]) == inner]
    path, found = (*path, *inner), errors[0]["input"]
    wanted = dict.fromkeys(filter(None, map(_expected, errors)))
    if not wanted:
        missing = f" ({errors[0]['loc'][-1]})" if errors[0]["type"] == "missing" else ""
        return bad_setting(path, f"{errors[0]['msg'].removeprefix('Value error, ').rstrip('.')}{missing}.")
    shown = repr(found) if isinstance(found, str) else show(found)
    if found is None:
        shown = "empty"
    return SettingError(path, f"{dotted(path)} should be {' or '.join(wanted)}, not {shown}.{_hint(errors, found)}")


def _expected(error: ErrorDetails) -> str | None:
    """Return what the value should have been, in words, or None if the error is of another kind."""
    kinds = {
        "int": "a whole number",
        "float": "a number",
        "bool": "true or false",
        "string": "text",
        "path": "a path",
        "dict": "a mapping",
        **dict.fromkeys(("list", "tuple", "sequence"), "a list, such as [1, 2]"),
    }
    kind, _, fault = error["type"].partition("_")
    if kind in kinds and fault in ("type", "parsing", "from_float", "str"):
        return kinds[kind]
    should = "Input should be "
    return error["msg"].removeprefix(should) if error["msg"].startswith(should) else None


def _hint(errors: list[ErrorDetails], found: object) -> str:
    if not isinstance(found, str):
        return ""
    if "${" in found:
        return " A reference stays text if it names no setting."
    expected = " ".join(str(error.get("ctx", {}).get("expected", "")) for error in errors)
    if match := closest(found, expected.split("'")[1::2]):
        return f" Did you mean {match!r}?"
    if (ordinary := unicodedata.normalize("NFKC", found)) != found and ordinary.isascii():
        return f" It has full-width or other special characters: type it as {ordinary.strip()}."
    if "," in found and found.replace(",", "").isdecimal():
        return " Write a number with a decimal point and no commas, and a list in brackets."
    return ""
