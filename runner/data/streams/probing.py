"""Reading a stream before training: its first batches, its length and its labels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.data.fingerprint import hash_arrays
from runner.data.splits import PROBE_SEED, Batch, StreamSplit
from runner.errors import DataError, first_lines

PROBE_BATCHES = 3


def first_batches(dataset: tf.data.Dataset, subject: str) -> list[Batch]:
    """Return the first few batches, of which there must be at least one."""
    found = list(_read(dataset.take(PROBE_BATCHES), subject))
    if not found:
        raise DataError(f"{subject} has no examples.")
    return found


def training_batches(split: StreamSplit) -> Iterator[Batch]:
    """Yield one pass over the training split."""
    yield from _read(split.batches(PROBE_SEED), "The train split")
    split.raise_failure()


def counted(split: StreamSplit) -> StreamSplit:
    """Return the training split with its length, at the price of reading it once."""
    return replace(split, length=sum(1 for _ in training_batches(split)))


def as_arrays(tensors: object) -> list[Array]:
    """Return the content of nested tensors, for hashing."""
    flat = tf.nest.flatten(tensors, expand_composites=True)
    return [np.array(np.asarray(each).tolist()) if each.dtype == tf.string else each.numpy() for each in flat]


def hash_batches(batches: Iterable[Batch]) -> str:
    """Return a hash of the batches' content."""
    return hash_arrays(as_arrays(list(batches)))


def _read(dataset: tf.data.Dataset, subject: str) -> Iterator[Batch]:
    try:
        yield from dataset
    except tf.errors.OpError as error:
        raise DataError(f"{subject} can't be read: {first_lines(error)}") from error
