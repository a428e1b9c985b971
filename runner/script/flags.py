"""Matching the flags that a user gives with those that a script has."""

import ast
import os
from collections.abc import Iterable

from runner import secrets
from runner.aliases import JsonObject
from runner.config.document import key_path
from runner.config.script import ScriptConfig
from runner.config.values import show
from runner.errors import SettingError, bad_setting, suggest
from runner.plugins.constants import constants, set_constants

_SHORTEST_SECRET = 8


class Flags:
    """The script's flags, as far as it has come. Its parser shows its own only when it runs."""

    def __init__(self, config: ScriptConfig) -> None:
        self._document, self._given = config.document, config.flags
        self._script = config.script.original.name
        self._taken: set[str] = set()
        self._values: JsonObject = {}

    @property
    def values(self) -> JsonObject:
        """Each one's value in force, as plain data, and without what a default has read from the environment."""
        plain = {name: _plain(value) for name, value in self._values.items()}
        texts = {each for each in plain.values() if isinstance(each, str) and len(each) >= _SHORTEST_SECRET}
        for name in (name for name, text in os.environ.items() if text in texts):
            secrets.read(name)
        return dict(secrets.hide(plain))

    def key_for(self, *names: str) -> str | None:
        """Return the given flag that means one of these names, and count it as taken. Case counts only for a tie."""
        spelled = {_spelling(name) for name in names}
        matches = [
            key for key in self._given if key in names or (_spelling(key) in spelled and key not in self._values)
        ]
        if len(matches) > 1:
            raise self.refusal(matches[1], f"is the same flag as {matches[0]}.")
        self._taken.update(matches)
        return matches[0] if matches else None

    def value(self, key: str) -> object:
        """Return what was given."""
        return self._given[key]

    def text(self, key: str) -> str:
        """Return a single value as it was typed."""
        value, place = self._given[key], self._document.places.get(("flags", *key_path(key)))
        return value if isinstance(value, str) else (place and place.text) or show(value)

    def switch(self, key: str) -> bool:
        """Return the value of a flag that is on or off."""
        value = {"yes": True, "on": True, "no": False, "off": False}.get(self.text(key).lower(), self._given[key])
        if value not in (True, False):
            raise self.refusal(key, f"should be true or false, not {show(value)}.")
        return bool(value)

    def refusal(self, key: str, cause: str) -> SettingError:
        """Return the error for a given flag."""
        return bad_setting(("flags", *key_path(key)), cause)

    def note(self, values: Iterable[tuple[str, object]]) -> None:
        """Add flags that the script has turned out to have."""
        self._values |= dict(values)

    def set_in(self, tree: ast.Module) -> None:
        """Give the script's constants their values."""
        defaults = constants(tree)
        self.note(defaults.items())
        keys = {name: key for name in defaults if (key := self.key_for(name))}
        self.note((name, self._like(defaults[name], key)) for name, key in keys.items())
        set_constants(tree, {name: self._values[name] for name in keys})

    def require_all_taken(self) -> None:
        """Refuse a flag that the script doesn't have."""
        for key in (key for key in self._given if key not in self._taken):
            advice = (
                suggest(key, self._values) if self._values else "It has no option and no constant at its top level."
            )
            raise SettingError(("flags", *key_path(key)), f"{self._script} has no flag {key!r}. {advice}")

    def _like(self, default: object, key: str) -> object:
        """Return the given value in the type of the constant."""
        value = self._given[key]
        if value is None or default is None:
            return value
        if isinstance(default, bool):
            return self.switch(key)
        if isinstance(default, str) and not isinstance(value, list):
            return self.text(key)
        if isinstance(default, list | tuple) and isinstance(value, list):
            return type(default)(value)
        if isinstance(default, int | float) and isinstance(value, int | float) and not isinstance(value, bool):
            return type(default)(value) if isinstance(default, float) or float(value).is_integer() else value
        kind = "a number" if isinstance(default, int | float) else "text" if isinstance(default, str) else "a list"
        fix = " To try each of them, use `runner sweep`." if isinstance(value, list) else ""
        raise self.refusal(key, f"should be {kind}, such as {show(_plain(default))}, not {show(value)}.{fix}")


def _spelling(name: str) -> str:
    return name.lstrip("-").replace("-", "_").lower()


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if value is None or isinstance(value, bool | int | float):
        return value
    return str(
        getattr(value, "__name__", None) or (value if isinstance(value, os.PathLike) else getattr(value, "name", value))
    )
