"""Typed values from plain data, and back, through pydantic."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from runner.errors import dotted

Record = TypeVar("Record")
_adapter: Callable[[type], TypeAdapter[Any]] = lru_cache(maxsize=128)(TypeAdapter)


def adapter(kind: type[Record]) -> TypeAdapter[Record]:
    """Return the validator of a class. Making one takes far longer than using it."""
    return _adapter(kind)


def from_json(kind: type[Record], saved: object) -> Record:
    """Make a `kind` from plain data, ignoring unknown keys. Raises `ValueError` that names the first bad field."""
    try:
        return adapter(kind).validate_python(saved)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{dotted(first['loc'])}: {first['msg'].lower()}") from error
