"""Arrays whose rows are made, or read from a mapped file, only when they are asked for."""

import mmap
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from runner.aliases import Array
from runner.errors import DataError

Stamp = tuple[int, int, int]  # a file's inode, size and time of change


class LazyRows(ABC):
    """As much of an array's interface as a split needs. Training reads a large one a block of rows at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    @abstractmethod
    def __getitem__(self, rows: Array) -> Array:
        """Return the rows at these positions."""

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[np.arange(len(self))], dtype)


class Windows(LazyRows):
    """Overlapping stretches of one array, which is held only once: [windows, length, columns]."""

    def __init__(self, values: Array, starts: Array, length: int, hidden: tuple[slice, slice] | None = None) -> None:
        """`values` is [steps, columns]. `hidden` gives the steps and the columns of a window that are set to 0."""
        self._all = np.lib.stride_tricks.sliding_window_view(values, length, axis=0).swapaxes(1, 2)
        self._starts, self._hidden = starts, hidden
        self.shape, self.dtype = (len(starts), length, values.shape[1]), values.dtype

    def __getitem__(self, rows: Array) -> Array:
        windows: Array = self._all[self._starts[rows]]
        if self._hidden:
            windows[:, *self._hidden] = 0
        return windows


@dataclass(frozen=True)
class MappedFile:
    """The file behind an `np.memmap`, as it was when the run read its data."""

    path: Path
    stamp: Stamp

    @classmethod
    def behind(cls, array: object) -> "MappedFile | None":
        """Return the file of a memory-mapped array, or None for another array or a file without a name."""
        path = getattr(array, "filename", None) if isinstance(array, np.memmap) else None
        stamp = _stamp(Path(path)) if path else None
        return cls(Path(path), stamp) if path and stamp else None

    def read(self, array: Array, rows: Array) -> Array:
        """Return some rows of the array, or raise an error that names the file if that has changed."""
        self._require_unchanged()
        # Touching a mapped page that was cut off kills the process, while an ordinary read just comes back short.
        result = self._read_from_file(array, rows) if _is_plain_copy_of_file(array) and len(rows) else array[rows]
        self._require_unchanged()
        return result

    def _read_from_file(self, array: Array, rows: Array) -> Array:
        assert isinstance(array, np.memmap)
        size = array.nbytes // len(array)
        buffer = np.empty(len(rows) * size, np.uint8)
        starts = np.flatnonzero(np.diff(rows, prepend=rows[0]) != 1)  # of each run of neighbouring rows
        bounds, offsets = [*(starts * size).tolist(), len(buffer)], (array.offset + rows[starts] * size).tolist()
        with self.path.open("rb", buffering=0) as file:
            for start, end, offset in zip(bounds, bounds[1:], offsets, strict=False):
                os.preadv(file.fileno(), [buffer.data[start:end]], offset)
        return buffer.view(array.dtype).reshape(len(rows), *array.shape[1:])

    def _require_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise DataError(f"{self.path} was changed or removed during the run. Restore it, and resume the run.")


def _is_plain_copy_of_file(array: Array) -> bool:
    """Whether the rows lie in the file one after another from `array.offset`, which is not so for a slice."""
    return isinstance(array.base, mmap.mmap) and array.flags.c_contiguous and getattr(array, "mode", "") != "c"


def _stamp(path: Path) -> Stamp | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
