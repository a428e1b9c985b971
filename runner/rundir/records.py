"""Reading the dataclasses that run.json, sweep.json and trials.json hold."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from runner.errors import dotted

Record = TypeVar("Record")
_adapter: Callable[[type], TypeAdapter[object]] = cache(TypeAdapter)


def from_json(kind: type[Record], saved: object) -> Record:
    """Make a `kind` from plain data, ignoring unknown keys. Raises `ValueError` that names the first bad field."""
    try:
        return cast(Record, _adapter(kind).validate_python(saved))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{dotted(first['loc'])}: {first['msg'].lower()}") from error
