"""The two kinds of split, the form of a batch, and the order in which examples come."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.aliases import Array, Tensor
from runner.aliases import Indices as Indices
from runner.data.splits.lazy_rows import MappedFile

if TYPE_CHECKING:
    import tensorflow as tf

    from runner.data.fingerprint import StreamSample

# Inputs, targets and weights by name, as arrays or tensors: {"x": {name: ...}, "y": {name: ...}, "w": {name: ...}}.
Batch = dict[str, dict[str, Any]]

SPLIT_NAMES = ("train", "validation", "test")
PROBE_SEED = 1  # of a stream that is tried, validated or tested on, so that it gives the same examples each time
_ALIGNMENT = 64  # bytes; TensorFlow's kernels require it


def map_batch(function: Callable[[Tensor], object], batch: Batch) -> Batch:
    """Return a batch with the function applied to each of its arrays."""
    return {part: {name: function(leaf) for name, leaf in leaves.items()} for part, leaves in batch.items()}


def leaves(batch: Batch) -> list[Any]:
    """Return all of a batch's arrays."""
    return [leaf for part in batch.values() for leaf in part.values()]


@dataclass(frozen=True)
class ArraySplit:
    """Some rows of arrays. Splitting copies nothing, so the arrays may be memory-mapped."""

    arrays: Batch
    rows: Indices
    floats: str = "float32"  # the precision in which the model gets them
    files: Mapping[int, MappedFile] = field(default_factory=dict)  # by the id of each memory-mapped array

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def row_bytes(self) -> int:
        """The size of one example."""
        return sum(int(np.prod(leaf.shape[1:])) * leaf.dtype.itemsize for leaf in leaves(self.arrays))

    @property
    def is_in_memory(self) -> bool:
        """Whether no array is read from disk."""
        return all(type(leaf) is np.ndarray for leaf in leaves(self.arrays))

    def subset(self, positions: Indices) -> ArraySplit:
        """Return the split of the rows at these positions."""
        return replace(self, rows=self.rows[positions])

    def take(self, positions: Indices | slice) -> Batch:
        """Return the rows at these positions as a batch."""
        rows = self.rows[positions]
        return map_batch(lambda leaf: for_tensorflow(self._read(leaf, rows), self.floats), self.arrays)

    def labels(self, name: str) -> Array:
        """Return one target's values in all rows."""
        return np.asarray(self._read(self.arrays["y"][name], self.rows))

    def _read(self, array: Array, rows: Indices) -> Array:
        file = self.files.get(id(array)) if isinstance(array, np.memmap) else None
        return file.read(array, rows) if file else array[rows]


@dataclass(frozen=True)
class StreamSplit:
    """A split that is read batch by batch, with what was learned from trying it."""

    batches: Callable[[int], tf.data.Dataset]  # from a seed to one pass, which is to be read at once
    length: int | None  # in batches; None if unknown
    rows: int | None
    endless: bool
    first_batches: Sequence[Batch]
    content_hash: str = ""
    sample: StreamSample | None = None
    unrepeatable: str | None = None  # why a resume may get other batches
    notes: Sequence[str] = ()
    is_batched: bool = True  # whether the user made the batches, each of which may be one whole graph

    def training_pass(self, seed: int, number: int, is_epoch: bool) -> tf.data.Dataset:
        """Return a pass of a run with this seed, counted from 1. `is_epoch` is false under `steps_per_epoch`."""
        return self.batches(epoch_seed(seed, number))

    def raise_failure(self) -> None:
        """Raise the error that has cut a pass short, if any."""

    def close(self) -> None:
        """Note that the run has finished reading."""


Splits = dict[str, ArraySplit | StreamSplit]


@dataclass(frozen=True)
class RowOrder:
    """What decides the order of the training split, and how it is cut into epochs."""

    seed: int
    shuffle: bool = True
    steps_per_epoch: int | None = None


@dataclass(frozen=True)
class Shard:
    """The part of each batch that falls to `count` replicas from `first` on, among `total`.

    The first replica always gets a row.
    """

    first: int = 0
    count: int = 1
    total: int = 1

    @property
    def is_all(self) -> bool:
        """Whether these are all the replicas."""
        return self.count == self.total

    def of(self, rows: int | Tensor) -> slice:
        """Return this part of a batch with so many rows."""
        return slice(*(-(-rows * end // self.total) for end in (self.first, self.first + self.count)))

    def size(self, rows: int) -> int:
        """Return how many rows this part of a batch has."""
        return len(range(rows)[self.of(rows)])


def for_tensorflow(array: Array, floats: str) -> Array:
    """Return an array in the machine's byte order, with floats in this precision."""
    return np.asarray(array, _tensor_dtype(array, floats))


def aligned(array: Array, floats: str) -> Array:
    """Return a copy whose memory a tensor can use, so that training needs no second one."""
    if array.dtype.kind not in "iuf":
        return array
    size = array.size * _tensor_dtype(array, floats).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    copy = memory[start : start + size].view(_tensor_dtype(array, floats)).reshape(array.shape)
    copy[...] = array
    return copy


def is_aligned(array: Array) -> bool:
    """Whether a tensor can use an array's memory as it is."""
    return bool(array.dtype.kind in "iuf" and array.flags.carray and array.ctypes.data % _ALIGNMENT == 0)


def _tensor_dtype(array: Array, floats: str) -> np.dtype[np.generic]:
    if array.dtype.kind == "T":  # TensorFlow doesn't know NumPy's strings of any length
        return np.dtype(object)
    return np.dtype(floats) if array.dtype.kind == "f" else array.dtype.newbyteorder("=")


def epoch_order(rows: int, seed: int, epoch: int) -> Indices:
    """Return the order of an epoch's rows. It follows from the seed and the epoch, so a resume needs no more."""
    return np.random.default_rng([seed, epoch]).permutation(rows)


def epoch_seed(seed: int, epoch: int) -> int:
    """Return what a split's function is called with. It is never 0, which TensorFlow can take for no seed."""
    return int(np.random.default_rng([seed, epoch]).integers(1, 2**31 - 1))


def sampled(rows: int, most: int) -> Indices:
    """Return the positions of all the rows, or always the same sample of `most`, in rising order."""
    return np.arange(rows) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def split_rows(rows: int, fractions: dict[str, float], seed: int, strata: Array | None = None) -> dict[str, Indices]:
    """Return the positions for each named fraction, and the rest under "train". Strata stay in proportion."""
    order = np.random.default_rng(seed).permutation(rows)
    if strata is not None:
        # Spread each class evenly over the order. A class of one lands in the middle, and so stays in training.
        labels, counts = np.unique(strata, return_counts=True)
        # In the smallest type, which NumPy sorts in linear time.
        classes = np.searchsorted(labels, strata).astype(np.min_scalar_type(len(labels)))[order]
        rank = np.empty(rows)
        rank[np.argsort(classes, kind="stable")] = np.arange(rows) - np.repeat(np.cumsum(counts) - counts, counts)
        order = order[np.argsort((rank + 0.5) / counts[classes], kind="stable")]
    parts = {}
    for name, fraction in fractions.items():
        if fraction:
            size = max(1, round(rows * fraction))
            parts[name], order = np.sort(order[:size]), order[size:]
    return parts | {"train": np.sort(order)}
