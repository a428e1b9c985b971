"""Conversions between checked settings and the plain data that YAML and JSON hold."""

import dataclasses
import enum
import json
import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

from runner.aliases import JsonObject
from runner.config.references.templates import Template

NO_MONITOR = "none"
COMPILED = "compiled"  # as the optimizer or the loss: the one that the model was compiled with


def to_plain(value: object) -> Any:
    """Convert a value to dicts, lists, text, numbers, booleans and None.

    Raises:
        TypeError: The value has no such form.
    """
    if isinstance(value, enum.Enum):
        return to_plain(value.value)
    if value is None or isinstance(value, bool | Template):
        return value
    if isinstance(value, str | os.PathLike):
        return str(value)
    if isinstance(value, numbers.Real):
        if isinstance(value, numbers.Integral):
            return int(value)
        return float(value) if math.isfinite(value) else str(value)  # JSON has no infinity, and "inf" reads back
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(to_plain(item) for item in value)
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return to_plain(vars(value))
        if hasattr(value, "model_dump"):  # pydantic
            return to_plain(value.model_dump())
        if hasattr(value, "tolist"):  # NumPy
            return to_plain(value.tolist())
    raise TypeError(f"a {type(value).__name__} is not plain data")


def flatten(values: Mapping[str, object], prefix: str = "") -> JsonObject:
    """Return nested mappings as one mapping with dotted keys."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each dotted key that differs, with None where one side lacks it."""
    before, after = flatten(old), flatten(new)
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def show(value: object) -> str:
    """Return a value as it would be typed in a config."""
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def optimizer_sections(config: Mapping[str, JsonObject]) -> dict[str, JsonObject]:
    """Return each optimizer's section of a stored config, by its dotted key. The first has the run's rate."""
    named = {f"optimizers.{name}": section for name, section in config.get("optimizers", {}).items()}
    return named or {"optimizer": config["optimizer"]}
