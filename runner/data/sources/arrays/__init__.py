"""NumPy arrays in files."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from runner.aliases import Array
from runner.data.recipe import InitRequest, Recipe
from runner.data.spec import Data
from runner.errors import DataError, bad_setting, closest
from runner.plugins.registry import register_data, register_recipe

_SUFFIXES = {"train": "train", "validation": "val", "test": "test"}
_NAMES = [f"{part}_{suffix}" for suffix in _SUFFIXES.values() for part in "xy"]


@register_data("arrays")
def arrays(path: Path) -> Data:
    """An .npz file or a folder of .npy files: x_train and y_train, and optionally x_val, y_val, x_test and y_test."""
    found, files = read_arrays(path)
    splits: dict[str, Any] = {}
    for split, suffix in _SUFFIXES.items():
        missing = [name for name in (f"x_{suffix}", f"y_{suffix}") if name not in found]
        if not missing:
            splits[split] = (found[f"x_{suffix}"], found[f"y_{suffix}"])
        elif split == "train" or len(missing) == 1:
            raise DataError(f"{path} has no {missing[0]}. It holds: {', '.join(found) or 'no arrays'}.")
    for name in set(found) - set(_NAMES):
        if match := closest(name, set(_NAMES) - set(found)):
            raise DataError(f"{path} holds {name}, which would be left unused. Did you mean {match!r}?")
    unused = sorted(name for name in set(found) - set(_NAMES) if name.startswith(("x_", "y_")))
    warnings = [f"{path}: {', '.join(unused)} won't be used. The names are {', '.join(_NAMES)}."] if unused else []
    return Data(**splits, files=files, warnings=warnings, may_overlap=True)


@register_recipe("arrays")
class ArraysRecipe(Recipe):
    """A CNN or an MLP, by the arrays' shape."""

    rank = 3

    def claims(self, request: InitRequest) -> bool:
        return request.path.suffix.lower() == ".npz" if request.path.is_file() else any(request.path.glob("*.npy"))


def read_arrays(path: Path) -> tuple[dict[str, Array], list[Path]]:
    """Return the arrays by lower-case name, and the files that they came from. A folder's are memory-mapped."""
    if not path.exists():
        raise bad_setting(("data", "path"), f"there is no {path}.")
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".npy" and file.name[0] != ".")
        return {file.stem.lower(): read_npy(file) for file in files}, files
    with _explaining(path):
        if not zipfile.is_zipfile(path):
            raise ValueError("it is not an .npz file, as numpy.savez writes it")
        with np.load(path) as archive:
            return {name.lower(): archive[name] for name in archive.files}, [path]


def read_npy(file: Path) -> Array:
    """Return the array in an .npy file, memory-mapped."""
    with _explaining(file):
        array: Array = np.load(file, mmap_mode="r")
    return array


@contextmanager
def _explaining(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error)
        if "pickle" in cause or "objects" in cause:
            cause = "it holds Python objects, which are unsafe to load. Save numbers or text, as with astype(str)"
        raise DataError(f"Can't read {file}: {cause}.") from error
