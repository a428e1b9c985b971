"""How the names of components are matched and derived."""

import re
import unicodedata
from collections.abc import Iterable


def name_key(name: str) -> str:
    """Return the form in which names are compared: `AdamW`, `adamw` and `adam_w` all give `adamw`."""
    return re.sub(r"[-_ ]", "", unicodedata.normalize("NFKC", name).lower())


def find_name(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that matches `name` but for case, `_`, `-` and spaces, or None."""
    return next((candidate for candidate in known if name_key(candidate) == name_key(name)), None)


def snake_case(name: str) -> str:
    """Return a class's name in snake case: `EarlyStopping` gives `early_stopping`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z]{2})|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
