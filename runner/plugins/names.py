"""How the names of components are matched and derived."""

import re
from collections.abc import Iterable


def name_key(name: str) -> str:
    """What two spellings of a name share: `AdamW`, `adamw` and `adam_w` are one."""
    return re.sub(r"[-_ ]", "", name.lower())


def find_name(name: str, known: Iterable[str]) -> str | None:
    return next((candidate for candidate in known if name_key(candidate) == name_key(name)), None)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z]{2})|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
