"""A split that is a `keras.utils.PyDataset`."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from runner.aliases import Tensor
from runner.data.fingerprint import StreamSample, hash_arrays
from runner.data.generators import GLOBAL_GENERATORS, Generator, get_state, restoring
from runner.data.splits import PROBE_SEED, Batch, StreamSplit, map_batch
from runner.data.streams.object_state import watched_rows
from runner.data.streams.pipelines import BatchFormat
from runner.data.streams.probing import PROBE_BATCHES, hash_batches
from runner.data.streams.py_reader import PyReader
from runner.errors import DataError
from runner.internals.datasets import batch_tensor, common_spec


@dataclass
class PyBatches:
    """Makes a tf.data.Dataset of a PyDataset's batches. Called with a seed, it gives one pass in order."""

    reader: PyReader
    format: BatchFormat
    length: int | None
    spec: Batch = field(default_factory=dict)
    failure: Exception | None = None  # raised by the user's code inside tf.data, which would turn it into text

    def __call__(self, seed: int) -> tf.data.Dataset:
        def one_pass() -> Iterator[object]:
            indices = itertools.count() if self.length is None else range(self.length)
            if self.reader.has_epoch_methods:
                self.reader.rewind()
            yield from self.reader.read_all(indices, seed, 1)
            self.reader.end_epoch(1, seed)

        return self.dataset_of(one_pass())

    def dataset_of(self, batches: Iterable[object]) -> tf.data.Dataset:
        """Return a dataset of what `batches` yields. It reads nothing ahead, and can be read once."""

        def converted() -> Iterator[Batch]:
            try:
                yield from map(self._checked, batches)
            except Exception as error:
                self.failure = error

        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.inject_prefetch = False
        return tf.data.Dataset.from_generator(converted, output_signature=self.spec).with_options(options)

    def convert(self, batch: object) -> Batch:
        """Return what `__getitem__` gave as tensors."""
        parts = tuple(batch) if isinstance(batch, list | tuple) else (batch,)
        tensors = map_batch(batch_tensor, self.format.arrange(parts))
        return map_batch(self.format.cast, tensors)

    def _checked(self, batch: object) -> Batch:
        tensors = self.convert(batch)
        for part, specs in self.spec.items():
            for name, spec in specs.items():
                tensors[part][name] = self._as_specified(tensors[part][name], spec)
        return tensors

    def _as_specified(self, tensor: Tensor, spec: tf.TypeSpec) -> Tensor:
        if not spec.shape.is_compatible_with(tensor.shape):
            found = f"gives a batch of the shape {tensor.shape}, but its first batches have {spec.shape}"
            raise DataError(f"{self.format.subject} {found}. An axis may vary if it does so in the first two batches.")
        return tensor if tensor.dtype == spec.dtype else tf.cast(tensor, spec.dtype)


@dataclass(frozen=True)
class PyDatasetSplit(StreamSplit):
    """A PyDataset, with what was learned from trying it."""

    batches: PyBatches

    def raise_failure(self) -> None:
        failure, self.batches.failure = self.batches.failure, None
        if failure:
            raise failure

    def close(self) -> None:
        self.batches.reader.close()


def py_dataset_split(reader: PyReader, batch_format: BatchFormat, max_batches: int | None) -> PyDatasetSplit:
    """Try a PyDataset's first batches and epoch methods, undo that, and return it as a split."""
    length = reader.dataset.num_batches
    if max_batches:
        length = min(max_batches, length or max_batches)
    if length == 0:
        raise DataError(f"{batch_format.subject} has no batches.")
    batches = PyBatches(reader, batch_format, length)
    indices = range(min(PROBE_BATCHES, length or PROBE_BATCHES))
    first = [batches.convert(reader.read(index, PROBE_SEED)) for index in indices]
    batches.spec = common_spec(first)
    content, order, members = _hash_attributes(reader)
    draws = _draws_numbers(reader, indices)
    repeats = hash_batches(first) == hash_batches(batches.convert(reader.read(i, PROBE_SEED)) for i in indices)
    reader.rewind(counters=True)
    after_epoch = _try_epoch_methods(batches, indices) if repeats else None
    cause = None if after_epoch is not None else "gives other batches each time that it is read"
    sample = None if cause else StreamSample(hash_batches(first) + str(after_epoch), order, members)
    notes = _choose_workers(reader, batch_format.subject, is_pure=repeats and not draws)
    reader.close()
    return PyDatasetSplit(batches, length, None, length is None, first, content, sample, cause, notes)


def _try_epoch_methods(batches: PyBatches, indices: range) -> str | None:
    """Return a hash of the first epoch's first batches, or None if they differ from one try to the next."""
    reader = batches.reader

    def first_epoch() -> str:
        return hash_batches(map(batches.convert, reader.read_all(indices, PROBE_SEED, 1)))

    if not reader.has_epoch_methods:
        return ""
    once = first_epoch()
    if not reader.rewind(counters=False):  # too large to try twice
        return once
    reader.counters_matter = first_epoch() != once
    reader.rewind(counters=True)
    if not reader.counters_matter:
        return once
    again = first_epoch()
    reader.rewind(counters=True)
    return once if again == once else None


def _draws_numbers(reader: PyReader, indices: range) -> bool:
    with restoring(reader.generators):
        before = _states(reader.generators)
        for index in indices:
            reader.dataset[index]
        return _states(reader.generators) != before


def _choose_workers(reader: PyReader, subject: str, is_pure: bool) -> list[str]:
    """Use the dataset's `workers` where the order of reading can't matter. Returns the notes for the user."""
    workers = getattr(reader.dataset, "workers", 1)
    if workers > 1 and not is_pure:
        return [f"{subject} is read by one thread, not {workers}, so that its random numbers repeat on a resume."]
    reader.workers = workers
    return [f"{subject} is read by threads, not by processes."] if reader.dataset.use_multiprocessing else []


def _hash_attributes(reader: PyReader) -> tuple[str, str, str]:
    """Return hashes of the dataset's arrays, of the order of its indices and lists, and of their members.

    They are kept apart because `__init__` often shuffles an index without a seed, which is no change of the data.
    """
    buffers = set(map(id, reader.start.changed_arrays()))  # `__getitem__` writes to them
    arrays = [array for array, _ in reader.start.arrays if id(array) not in buffers and array.dtype.kind != "O"]
    is_index = [
        array.ndim == 1 and array.dtype.kind in "iuUS" and len(np.unique(array)) == len(array) for array in arrays
    ]
    content = hash_arrays(np.sort(a) if index else watched_rows(a) for a, index in zip(arrays, is_index, strict=True))
    lists = [[str(item) for item in items if isinstance(item, str | int)] for _, items in reader.start.lists]
    order = [*itertools.compress(arrays, is_index), *map(np.array, lists)]
    own_states = np.array(_states(reader.generators[len(GLOBAL_GENERATORS) :]))
    return content, hash_arrays([*order, own_states]), hash_arrays(np.array(sorted(each)) for each in lists)


def _states(generators: list[Generator]) -> list[str]:
    return [repr(get_state(each)) for each in generators]
