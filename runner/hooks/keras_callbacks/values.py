"""The values of a callback's attributes as checkpoint data, and back. No code is stored, and none is run to load it.

Each value that JSON can't hold becomes a mapping with its `kind`. An object of the user's is stored as its attributes,
and can only be restored into the object that the callback has made again.
"""

import collections
import datetime
import functools
import inspect
import io
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath
from types import ModuleType, SimpleNamespace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import JsonObject
from runner.data import generators

MISSING = object()
_MAX_DEPTH = 12
_COLLECTIONS: dict[str, Callable[[Iterable[Any]], object]] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": collections.deque,
}
_MAPPINGS = {"dict": dict, "OrderedDict": collections.OrderedDict, "Counter": collections.Counter}
_TIMES = {"datetime": datetime.datetime, "date": datetime.date}


class UnsavableError(Exception):
    """A value that can't be stored as data."""


def is_stateless(value: object, model: keras.Model) -> bool:
    """Whether a value needs no saving: code, a data source, or a part of the model, which is saved anyway."""
    if isinstance(value, ModuleType | type | logging.Logger | tf.data.Dataset | keras.utils.PyDataset):
        return True
    if isinstance(value, keras.Layer | keras.Variable):
        own = {id(variable) for variable in model.variables}
        return all(id(variable) in own for variable in getattr(value, "variables", [value]))
    return (
        inspect.isroutine(value)
        or isinstance(value, functools.partial)
        or value is model.optimizer
        or isinstance(value, tf.summary.SummaryWriter)
    )


def encode(value: object, model: keras.Model, depth: int = 0) -> object:
    """Return JSON data and arrays from which `decode` makes the value again."""
    if depth > _MAX_DEPTH:
        raise UnsavableError("it is nested too deeply, or contains itself")
    if value is None or type(value) in (bool, int, float, str):
        return value

    def inner(item: object) -> object:
        return encode(item, model, depth + 1)

    kind = type(value).__name__
    if is_stateless(value, model):
        return {"kind": "same"}
    if isinstance(value, np.ndarray | np.generic | tf.Tensor):
        return _encode_array(value)
    if isinstance(value, keras.Variable | tf.Variable):
        return {"kind": "variable", "value": _encode_array(np.asarray(value.numpy()))}
    if isinstance(value, keras.Layer | keras.Metric | keras.Optimizer):
        return {"kind": "variables", "values": [inner(variable) for variable in value.variables]}
    if isinstance(value, dict):
        return {
            "kind": kind if kind in _MAPPINGS else "dict",
            "items": [[inner(k), inner(v)] for k, v in value.items()],
        }
    if kind in _COLLECTIONS and isinstance(value, Iterable):
        return {"kind": kind, "items": [inner(item) for item in value], "maxlen": getattr(value, "maxlen", None)}
    if isinstance(value, generators.Generator):
        return {"kind": "generator", "state": inner(generators.get_state(value))}
    if isinstance(value, PurePath | datetime.date):
        return {"kind": kind if kind in _TIMES else "path", "text": str(value)}
    if _is_plain_object(value):
        return {"kind": "object", "attributes": {name: inner(item) for name, item in vars(value).items()}}
    raise UnsavableError(f"a {kind} can't be stored as data")


def decode(saved: object, current: Any = MISSING) -> Any:
    """Return the value that `encode` was given. Variables, generators and objects are restored into `current`."""
    if not isinstance(saved, dict):
        return saved
    kind = saved["kind"]
    if kind in ("array", "scalar", "tensor"):
        return _decode_array(saved)
    if kind in _MAPPINGS:
        return _decode_mapping(saved, current)
    if kind in _COLLECTIONS:
        before = list(current) if isinstance(current, list | tuple) else []
        items = [decode(item, before[i] if i < len(before) else MISSING) for i, item in enumerate(saved["items"])]
        if isinstance(current, list) and kind == "list":  # in place, since the script may hold the same list
            current[:] = items
            return current
        return collections.deque(items, saved["maxlen"]) if kind == "deque" else _COLLECTIONS[kind](items)
    if kind in _TIMES:
        return _TIMES[kind].fromisoformat(saved["text"])
    if kind == "path":
        return Path(saved["text"])
    if current is MISSING or current is None:
        raise UnsavableError("it holds an object that was made during training")
    _restore_into(current, saved)
    return current


def _restore_into(current: Any, saved: JsonObject) -> None:
    match saved["kind"]:
        case "variable":
            current.assign(_decode_array(saved["value"]))
        case "variables":
            if len(current.variables) != len(saved["values"]):
                raise UnsavableError("its variables were made during training")
            for variable, value in zip(current.variables, saved["values"], strict=True):
                decode(value, variable)
        case "generator":
            generators.set_state(current, decode(saved["state"]))
        case "object":
            for name, value in saved["attributes"].items():
                vars(current)[name] = decode(value, vars(current).get(name, MISSING))


def _encode_array(value: object) -> JsonObject:
    kind = "tensor" if isinstance(value, tf.Tensor) else "scalar" if isinstance(value, np.generic) else "array"
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        return {"kind": kind, "array": array}
    if array.dtype.kind == "U":
        return {"kind": kind, "text": array.tolist()}
    if array.dtype.name == "bfloat16":
        return {"kind": kind, "array": array.astype(np.float32), "dtype": "bfloat16"}
    raise UnsavableError(f"an array of {array.dtype} can't be stored as data")


def _decode_array(saved: JsonObject) -> object:
    array = np.asarray(saved["array"] if "array" in saved else saved["text"], saved.get("dtype"))
    return tf.constant(array) if saved["kind"] == "tensor" else array[()] if saved["kind"] == "scalar" else array


def _decode_mapping(saved: JsonObject, current: object) -> dict[object, object]:
    """Fill the existing mapping if there is one, which keeps a defaultdict's factory and the script's references."""
    mapping: dict[object, object] = current if isinstance(current, dict) else _MAPPINGS[saved["kind"]]()
    keys = [decode(key) for key, _ in saved["items"]]
    values = [decode(value, mapping.get(key, MISSING)) for key, (_, value) in zip(keys, saved["items"], strict=True)]
    mapping.clear()
    for key, value in zip(keys, values, strict=True):
        mapping[key] = value
    return mapping


def _is_plain_object(value: object) -> bool:
    """Whether all of an object's state is in its attributes: its classes are written in Python, without slots."""
    if isinstance(value, SimpleNamespace):
        return True
    is_python = all("__module__" in vars(kind) for kind in type(value).__mro__[:-1])
    return is_python and hasattr(value, "__dict__") and not isinstance(value, io.IOBase | Iterator)
