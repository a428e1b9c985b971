"""A safetensors file of grouped arrays, written and read without a copy of the whole in memory."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias, cast, overload

from runner.aliases import Array
from runner.errors import RunnerError
from runner.rundir.atomic import sync

Arrays: TypeAlias = dict[str, Sequence[Array]]  # groups, such as "model"; an array is known by its position

_MAX_HEADER = 100_000_000  # safetensors' own limit


class TensorFile:
    """An open file, which stays readable if it is deleted or replaced. Raises `ValueError` if it is malformed."""

    def __init__(self, path: Path) -> None:
        from safetensors import SafetensorError, safe_open

        self.path = path
        try:
            # Not mapped: pages would count as the process's memory, and a file cut short would end it with SIGBUS.
            self._file = safe_open(path, "numpy", backend="pread")
        except SafetensorError as error:
            raise ValueError(error) from error
        self.metadata: dict[str, str] = self._file.metadata() or {}

    def groups(self) -> dict[str, "StoredArrays"]:
        """Return the file's arrays by group, without reading them. The file is closed once nothing refers to it."""
        groups = _names_by_group(self._file.keys())
        return {group: StoredArrays([(self, name) for name in names]) for group, names in groups.items()}

    def shape(self, name: str) -> tuple[int, ...]:
        """Return an array's shape from the header."""
        return tuple(self._file.get_slice(name).get_shape())

    def read(self, name: str) -> Array:
        """Read one array into memory."""
        from safetensors import SafetensorError

        try:
            return cast(Array, self._file.get_tensor(name))
        except SafetensorError as error:
            raise UnreadableArrayError(f"Can't read {name} from {self.path}: {error}") from error


class UnreadableArrayError(RunnerError):
    """A file lacks an array that it lists, or was cut short after it had been opened."""


class StoredArrays(Sequence[Array]):
    """Arrays that are read from their file each time they are used, so that only one need be in memory."""

    def __init__(self, places: list[tuple[TensorFile, str]]) -> None:
        self.places = places  # each array's file and name

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Array]:
        return (file.read(name) for file, name in self.places)

    def shapes(self) -> list[tuple[int, ...]]:
        """Return the arrays' shapes without reading them."""
        return [file.shape(name) for file, name in self.places]

    def interleaved(self, others: "StoredArrays", positions: Sequence[int]) -> "StoredArrays":
        """Return these arrays with `others` among them, at these rising positions of the result."""
        places = list(self.places)
        for position, place in zip(positions, others.places, strict=True):
            places.insert(position, place)
        return StoredArrays(places)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> "StoredArrays": ...
    def __getitem__(self, index: int | slice) -> "Array | StoredArrays":
        if isinstance(index, slice):
            return StoredArrays(self.places[index])
        file, name = self.places[index]
        return file.read(name)


def shapes_of(arrays: Sequence[Array]) -> list[tuple[int, ...]]:
    """Return the shapes of arrays that are in memory or in a file."""
    return arrays.shapes() if isinstance(arrays, StoredArrays) else [array.shape for array in arrays]


def digest_of(arrays: Iterable[Array]) -> str:
    """Return the SHA-256 of the arrays' types, shapes and content."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.ravel().data)
        del array  # before the next is read
    return digest.hexdigest()


def write(path: Path, groups: Arrays, metadata: dict[str, str]) -> None:
    """Write a new file of grouped arrays, as `save` does."""
    save(path, ungrouped(groups), metadata)


def save(path: Path, named: Mapping[str, Array], metadata: dict[str, str]) -> None:
    """Write a new file straight from the arrays' memory, and wait until it is on the disk. Raises `OSError`."""
    import numpy as np  # not at the top, where it would take a fifth of the time of `runner stats`
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    arrays = {name: np.require(array, requirements="C") for name, array in named.items()}
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(arrays, path, metadata)
    except SafetensorError as error:
        found = re.search(r"os error (\d+)", str(error))
        raise (OSError(int(found[1]), os.strerror(int(found[1]))) if found else OSError(error)) from error
    with suppress(OSError):  # some file systems have no modes
        path.chmod(mode)  # safetensors lets only the owner read its file, whatever the umask
    sync(path)


def read_metadata(path: Path) -> dict[str, str]:
    """Return the metadata in a file's header, without importing NumPy or checking the rest of the file."""
    with path.open("rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER)
        return dict(json.loads(file.read(length))["__metadata__"])


def ungrouped(groups: Arrays) -> dict[str, Array]:
    """Return the arrays of all groups under flat names, such as "model/0"."""
    return {f"{group}/{i}": array for group, arrays in groups.items() for i, array in enumerate(arrays)}


def grouped(arrays: Mapping[str, Array]) -> Arrays:
    """Sort arrays back into their groups: the inverse of `ungrouped`."""
    return {group: [arrays[name] for name in names] for group, names in _names_by_group(arrays).items()}


def _names_by_group(names: Iterable[str]) -> dict[str, list[str]]:
    counts = Counter(name.rpartition("/")[0] for name in sorted(names))
    return {group: [f"{group}/{i}" for i in range(count)] for group, count in counts.items()}
