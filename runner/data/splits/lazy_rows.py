"""Arrays whose rows are made only when they are asked for."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import DTypeLike

from runner.aliases import Array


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
