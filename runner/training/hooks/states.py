"""A hook's `state_dict` as a checkpoint holds it: JSON data, with its arrays stored beside it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.aliases import Array, Note
from runner.errors import RunnerError

_ARRAY = "__array__"  # the one key of a mapping that stands for an array


def pack(value: object, arrays: list[Array], label: str, warn_inexact: Note) -> object:
    """Return a copy that JSON gives back unchanged, with its arrays moved to `arrays`.

    Anything else is an error now, rather than a different run after a resume.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays.append(value.astype(value.dtype.newbyteorder("="), order="C"))  # a copy, since it is written later
        return {_ARRAY: len(arrays) - 1}
    if isinstance(value, np.generic):
        if isinstance(value, np.float32 | np.float16):
            warn_inexact(f"The hook {label} keeps a {value.dtype} in its state. Convert it with float().")
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [pack(item, arrays, label, warn_inexact) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: pack(item, arrays, label, warn_inexact) for key, item in value.items()}
    found = "a dict whose keys aren't all text" if isinstance(value, dict) else f"a {type(value).__name__}"
    raise RunnerError(
        f"The state_dict of the hook {label} must be plain JSON data or arrays of numbers, but it holds {found}."
    )


def unpack(value: object, arrays: Sequence[Array]) -> Any:
    """Undo `pack`."""
    if isinstance(value, dict):
        if list(value) == [_ARRAY]:
            return np.array(arrays[value[_ARRAY]])
        return {key: unpack(item, arrays) for key, item in value.items()}
    return [unpack(item, arrays) for item in value] if isinstance(value, list) else value
