"""Checking a section of the config against a signature, with errors in the config's own terms."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pydantic
from pydantic_core import ErrorDetails

from runner.config.document import Document
from runner.config.values import show, to_plain
from runner.errors import KeyPath, SettingError, bad_setting, closest, dotted, suggest
from runner.plugins.signatures import REQUIRED, Signature

_LENIENT = pydantic.ConfigDict(arbitrary_types_allowed=True)


def adapter_for(annotation: Any) -> pydantic.TypeAdapter[Any]:
    try:
        return pydantic.TypeAdapter(annotation, config=_LENIENT)
    except pydantic.PydanticUserError:  # a model or a dataclass brings its own configuration
        return pydantic.TypeAdapter(annotation)


@dataclasses.dataclass
class Checker:
    document: Document
    note: Callable[[str], None]

    def section(self, signature: Signature, given: Mapping[str, Any], path: KeyPath, owner: str = "") -> dict[str, Any]:
        """Every parameter of the signature, checked or at its default. `owner` is the component's name."""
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

    def value(self, annotation: Any, given: Any, path: KeyPath) -> Any:
        adapter = adapter_for(annotation)
        try:
            checked = adapter.validate_python(given)
        except pydantic.ValidationError as error:
            as_text = self._with_text_as_typed(given, error.errors(), path)
            if as_text == given:
                raise _complaint(error.errors(), given, path) from None
            return self.value(annotation, as_text, path)
        return self._finished(checked, given, path)

    def _with_text_as_typed(self, given: Any, errors: list[ErrorDetails], path: KeyPath) -> Any:
        """Where text is wanted, `2024`, `1.10` and `true` are the text that was typed."""
        holder = {0: copy.deepcopy(given)}
        for error in errors:
            if error["type"] in ("string_type", "path_type") and isinstance(error["input"], int | float | None):
                inner = _path_inside(given, error["loc"])
                typed = self.document.place((*path, *inner)).text
                if text := (typed if typed is not None or error["input"] is None else show(error["input"])):
                    *parents, last = (0, *inner)
                    functools.reduce(lambda value, key: value[key], parents, holder)[last] = text  # type: ignore[index]
        return holder[0]

    def _finished(self, checked: Any, given: Any, path: KeyPath) -> Any:
        """Resolve paths, and refuse the one conversion of pydantic's that hides a mistake: true to 1."""
        if isinstance(given, bool) and isinstance(checked, int | float) and not isinstance(checked, bool):
            raise SettingError(path, f"{dotted(path)} should be a number, not {show(given)}.")
        if isinstance(checked, Path):
            return self.document.place(path).resolve(checked)
        if isinstance(checked, list | tuple) and isinstance(given, list) and not hasattr(checked, "_fields"):
            pairs = enumerate(zip(checked, given, strict=False))
            return type(checked)(self._finished(new, old, (*path, index)) for index, (new, old) in pairs)
        if isinstance(checked, dict) and isinstance(given, dict):
            return {key: self._finished(item, given.get(str(key)), (*path, key)) for key, item in checked.items()}
        return checked


def _is_default(given: Any, default: Any) -> bool:
    try:
        return not isinstance(default, Path) and repr(given) == repr(to_plain(default))
    except TypeError:
        return False


def _subject(path: KeyPath, owner: str) -> str:
    if not path:
        return "the config"
    return dotted(path) if owner in ("", path[-1]) else f"{dotted(path)} ({owner})"


def _unknown_key(key: str, known: list[str], path: KeyPath, owner: str) -> SettingError:
    familiar = {"lr": "learning_rate", "bs": "batch_size"}.get(key, key)
    advice = suggest(familiar, known) if known else "It takes none."
    return SettingError((*path, key), f"{_subject(path, owner)} has no setting {key!r}. {advice}")


def _path_inside(value: Any, location: KeyPath) -> KeyPath:
    """Pydantic's location of an error, without the names of union members that it mixes in."""
    path: list[str | int] = []
    for key in location:
        if key in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()):
            path.append(key)
            value = value[key]
    return tuple(path)


def _complaint(errors: list[ErrorDetails], given: Any, path: KeyPath) -> SettingError:
    inner = max((_path_inside(given, error["loc"]) for error in errors), key=len)
    errors = [error for error in errors if _path_inside(given, error["loc"]) == inner]
    path, found = (*path, *inner), errors[0]["input"]
    wanted = dict.fromkeys(filter(None, map(_wanted, errors)))
    if not wanted:
        missing = f" ({errors[0]['loc'][-1]})" if errors[0]["type"] == "missing" else ""
        return bad_setting(path, f"{errors[0]['msg'].removeprefix('Value error, ').rstrip('.')}{missing}.")
    shown = "empty" if found is None else repr(found) if isinstance(found, str) else show(found)
    return SettingError(path, f"{dotted(path)} should be {' or '.join(wanted)}, not {shown}.{_hint(errors, found)}")


def _wanted(error: ErrorDetails) -> str | None:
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


def _hint(errors: list[ErrorDetails], found: Any) -> str:
    if not isinstance(found, str):
        return ""
    expected = " ".join(str(error.get("ctx", {}).get("expected", "")) for error in errors)
    if match := closest(found, expected.split("'")[1::2]):
        return f" Did you mean {match!r}?"
    if "," in found and found.replace(",", "").isdecimal():
        return " Write a number with a decimal point and no commas, and a list in brackets."
    return ""
