"""The environment variables that configs have read in this process, and keeping their text out of what is shown."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

_SHORTEST = 6  # a shorter text would be found in every other message, and is no secret

WITHHELD = "(not stored)"

_names: set[str] = set()
_withheld: set[str] = set()


def read(name: str) -> str | None:
    """Return a variable's text, which `hide` from now on looks for."""
    _names.add(name)
    return os.environ.get(name)


def variables() -> dict[str, str]:
    """Return those that have been read, for another process to `adopt`."""
    return {name: os.environ[name] for name in _names if name in os.environ}


def adopt(given: dict[str, str]) -> None:
    """Take over another process's `variables`."""
    os.environ.update(given)
    _names.update(given)


def withhold(texts: Iterable[str]) -> None:
    """Take these for secrets, though they are written out in a config or a command."""
    _withheld.update(text for text in texts if len(text) >= _SHORTEST and text != WITHHELD)


def without_withheld(text: str) -> str:
    """Return a text with `WITHHELD` in place of each of those."""
    for secret in sorted(_withheld, key=len, reverse=True):
        text = text.replace(secret, WITHHELD) if secret in text else text
    return text


def hide(value: Any) -> Any:
    """Return a text, or nested lists and dicts of them, with `${NAME}` in place of each variable's text.

    That is the shell's spelling, so a command in a message can still be pasted.
    """
    return map_texts(value, _hidden)


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of nested lists and dicts with each text changed."""
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _hidden(value: str) -> str:
    names = {text: name for name, text in variables().items() if len(text) >= _SHORTEST}
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    value = without_withheld(value)
    return re.sub(pattern, lambda found: f"${{{names[found[0]]}}}", value) if names else value


def digest(name: str) -> str | None:
    """Return what tells whether a variable has changed, or None if it isn't set."""
    text = read(name)
    return None if text is None else _slow_hash(name, text)


@cache
def _slow_hash(name: str, text: str) -> str:
    """The hash is stored in a folder that may be shared, so guessing a password by it must be costly."""
    return hashlib.scrypt(os.fsencode(text), salt=f"runner {name}".encode(), n=2**14, r=8, p=1, dklen=16).hex()
