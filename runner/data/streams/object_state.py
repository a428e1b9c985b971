"""What a user's Python object holds: finding it, copying it, and putting it back."""

import dis
import random
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType

import numpy as np

from runner.aliases import Array
from runner.data.generators import Generator

_DEPTH = 4
_SEARCHED_ITEMS = 64  # a longer list or dict holds data, not further parts
_COPIED_BYTES = 2**26  # a larger array is watched through some of its rows
_WATCHED_ROWS = 64
_LIBRARIES = ("keras", "tensorflow", "threading", "logging", "pandas", "polars", "runner")
_SCALARS = (int, float, str, np.generic, type(None))


def reachable(root: object) -> list[object]:
    """Return the lists, dicts, arrays and generators that an object's attributes and methods lead to."""
    seen: dict[int, object] = {}
    level = [root]
    for _ in range(_DEPTH + 1):
        new = {id(each): each for each in level if id(each) not in seen and not isinstance(each, _SCALARS)}
        seen |= new
        level = [part for each in new.values() for part in _parts(each)]
    return [each for each in seen.values() if isinstance(each, list | dict | np.ndarray | Generator)]


def generators_of(root: object) -> list[Generator]:
    """Return the random generators that an object may draw from, always in the same order."""
    found = (each for each in reachable(root) if isinstance(each, Generator))
    return [each for each in found if not isinstance(each, random.SystemRandom)]


class StreamState:
    """A copy of an object's lists, dicts, attributes and arrays, which can be written back in place."""

    def __init__(self, root: object) -> None:
        parts = reachable(root)
        self.lists = [(each, list(each)) for each in parts if isinstance(each, list)]
        self.dicts = [(each, dict(each)) for each in parts if isinstance(each, dict)]
        self.arrays = [(each, watched_rows(each).copy()) for each in parts if isinstance(each, np.ndarray)]

    def changed_arrays(self) -> list[Array]:
        """Return the arrays that were written to since the snapshot."""
        return [array for array, copy in self.arrays if watched_rows(array).tobytes() != copy.tobytes()]

    def is_current(self) -> bool:
        """Whether nothing has changed since the snapshot."""
        pairs = [*self.lists, *((list(now.values()), list(then.values())) for now, then in self.dicts)]
        return not self.changed_arrays() and all(list(map(id, now)) == list(map(id, then)) for now, then in pairs)

    def restore(self, *, counters: bool) -> bool:
        """Write the copy back, and return whether that was possible.

        If an array that was too large to copy has changed, nothing is restored: inputs and labels that were shuffled
        together must stay together. Without `counters`, numbers and lists that have grown keep their values.
        """
        changed = set(map(id, self.changed_arrays()))
        arrays = [(array, copy) for array, copy in self.arrays if id(array) in changed]
        if any(array.shape != copy.shape for array, copy in arrays):
            return False
        for array, copy in arrays:
            array[...] = copy
        for items, saved_items in self.lists:
            if counters or len(items) == len(saved_items):
                items[:] = saved_items
        for values, saved in self.dicts:
            if counters:
                values.clear()
            values.update({key: value for key, value in saved.items() if counters or not isinstance(value, _SCALARS)})
        return True


def watched_rows(array: Array) -> Array:
    """Return a small array as it is, and evenly spaced rows of a large one."""
    return array if array.nbytes <= _COPIED_BYTES else array[:: max(2, len(array) // _WATCHED_ROWS)]


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple | dict):
        if len(value) <= _SEARCHED_ITEMS:
            yield from value.values() if isinstance(value, dict) else value
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, FunctionType):
        yield from _outer_values(value) if _is_users(value) else ()
    elif hasattr(value, "__dict__") and _is_users(type(value)) and not isinstance(value, type | ModuleType | Generator):
        yield vars(value)
        for kind in filter(_is_users, type(value).__mro__):
            methods = (each for each in vars(kind).values() if isinstance(each, FunctionType))
            yield from (each for method in methods if method.__name__ != "__init__" for each in _outer_values(method))


def _outer_values(function: FunctionType) -> Iterator[object]:
    """Yield the global and enclosing variables that a function reads."""
    names = (step.argval for step in dis.get_instructions(function) if step.opname == "LOAD_GLOBAL")
    yield from (function.__globals__.get(name) for name in names)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def _is_users(definition: type | FunctionType) -> bool:
    return (definition.__module__ or "").partition(".")[0] not in (*_LIBRARIES, "builtins", "numpy")
