"""Splits that are tf.data pipelines: a function of the epoch's seed, or one dataset for all epochs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from runner.aliases import Tensor
from runner.data.fingerprint import StreamSample, hash_arrays
from runner.data.splits import PROBE_SEED, Batch, StreamSplit, map_batch
from runner.data.splits.arrays import as_batch
from runner.data.streams.probing import as_arrays, first_batches, hash_batches
from runner.errors import DataError
from runner.internals import datasets

_DRAWS_APART = 16_777_259  # between the seeds of one pass and the next


@dataclass(frozen=True)
class BatchFormat:
    """How the elements of a user's stream become batches."""

    subject: str  # how a message names the split
    floats: str = "float32"  # what float64 becomes

    def arrange(self, parts: tuple[object, ...]) -> Batch:
        """Return the parts of an element by name."""
        return as_batch(parts, self.subject)

    def cast(self, tensor: Tensor) -> Tensor:
        """Return a tensor in no higher precision than the run's."""
        return tf.cast(tensor, self.floats) if tensor.dtype == tf.float64 else tensor

    def apply(self, dataset: tf.data.Dataset, batch_size: int | None) -> tf.data.Dataset:
        """Return the dataset as batches in a fixed order. `batch_size` is None for one that yields batches."""

        def convert(*parts: object) -> Batch:
            return map_batch(self.cast, self.arrange(parts))

        options = tf.data.Options()
        options.deterministic = True
        batched = dataset.batch(batch_size) if batch_size else dataset
        return batched.map(tf.autograph.experimental.do_not_convert(convert)).with_options(options)


@dataclass(frozen=True, kw_only=True)
class DatasetSplit(StreamSplit):
    """One tf.data.Dataset, whose shuffles give another order each time that it is read."""

    passes: "Passes"

    def training_pass(self, seed: int, number: int, is_epoch: bool) -> tf.data.Dataset:
        # After each epoch of a known length, `fit` makes an iterator that it never reads.
        return self.passes.at(number, unread=int(is_epoch and self.passes.dataset.cardinality() >= 0))


class Passes:
    """Gives any pass over a dataset at once, as if the earlier ones had been read. `skipped` count as read already."""

    def __init__(self, dataset: tf.data.Dataset, skipped: int = 0) -> None:
        self._seeds = [(each, each.read_value()[0]) for each in datasets.seed_variables(dataset)]
        self.dataset, self._skipped = (
            datasets.in_order(dataset) if datasets.draws_numbers(dataset) else dataset,
            skipped,
        )
        self._given = dataset

    def at(self, number: int, unread: int = 0) -> tf.data.Dataset:
        """Return the dataset, with its shuffles and seeds set so that the next iterator gives this pass, from 1."""
        before = self._skipped + number - 1
        for shuffle, iterations in _iterations_per_pass(self._given, 1, unread):
            datasets.set_shuffle_count(shuffle, before * iterations)
        for variable, seed in self._seeds:  # its second half counts the draws
            variable.assign(np.array([seed, before * _DRAWS_APART % 2**31], variable.dtype.as_numpy_dtype))
        return self.dataset


def function_split(make: Callable[[int], object], batch_format: BatchFormat, batch_size: int | None) -> StreamSplit:
    """Return the split of a function from a seed to a dataset. `batch_size` is None if that yields batches."""
    subject = batch_format.subject

    def examples(seed: int) -> tf.data.Dataset:
        dataset = make(seed)
        if not isinstance(dataset, tf.data.Dataset):
            raise DataError(f"{subject} is a function, so it must return a tf.data.Dataset, not {type(dataset)}.")
        return dataset

    probe = examples(PROBE_SEED)
    if batch_size and looks_batched(probe):
        raise DataError(f"{subject} already yields batches. Remove its batch(), or give Data(batched=True).")
    split = _tried(lambda seed: batch_format.apply(examples(seed), batch_size), probe, subject, batch_size)
    sample = [] if split.unrepeatable else as_arrays(split.first_batches)
    return replace(split, content_hash=hash_arrays([np.array(split.length or -1), *sample]))


def dataset_split(
    given: tf.data.Dataset, batch_format: BatchFormat, batch_size: int | None, skipped: int = 0
) -> DatasetSplit:
    """Return the split of one dataset. `batch_size` is None if it yields batches."""
    passes = Passes(batch_format.apply(given, batch_size), skipped)
    split = _tried(lambda seed: passes.at(1), given, batch_format.subject, batch_size)
    stages = list(datasets.pipeline_stages(given))
    held = as_arrays([each for stage in stages for each in datasets.held_tensors(stage)])
    seeds = [datasets.shuffle_seeds(stage) for stage in stages if datasets.is_shuffle(stage)]
    cause = "has a shuffle without a seed" if (0, 0) in seeds else split.unrepeatable
    sample = None if cause else StreamSample(hash_batches(split.first_batches), repr(seeds))
    passes.at(1)  # as the caller gave it
    content = hash_arrays([np.array(split.length or -1), *held])
    split = replace(split, content_hash=content, sample=sample, unrepeatable=cause)
    return DatasetSplit(**vars(split), passes=passes)


def looks_batched(dataset: tf.data.Dataset) -> bool:
    """Whether a dataset yields batches. Windows over a sequence are made with batch() too, but have a known length."""
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    all_open = all(shape.rank and shape[0] is None for shape in shapes)
    return all_open and any(map(datasets.is_batch, datasets.pipeline_stages(dataset)))


def shuffles_of(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Return a pipeline's shuffle stages."""
    return list(filter(datasets.is_shuffle, datasets.pipeline_stages(dataset)))


def _tried(
    batches: Callable[[int], tf.data.Dataset], given: tf.data.Dataset, subject: str, batch_size: int | None
) -> StreamSplit:
    """Return the split, having read its first batches twice. That catches what no scan of the stages could."""
    count = int(given.cardinality())
    length = None if count < 0 else -(-count // (batch_size or 1))
    rows = count if count >= 0 and batch_size else None
    first, cause = first_batches(batches(PROBE_SEED), subject), None
    if hash_batches(first) != hash_batches(first_batches(batches(PROBE_SEED), subject)):
        cause = "gives other batches each time it is built with the same seed"
    elif any(map(datasets.is_unordered, datasets.pipeline_stages(given))):
        cause = "has a stage with deterministic=False"
    endless = count == tf.data.INFINITE_CARDINALITY
    return StreamSplit(batches, length, rows, endless, first, unrepeatable=cause, is_batched=not batch_size)


def _iterations_per_pass(stage: tf.data.Dataset, read: int, unread: int) -> Iterator[tuple[tf.data.Dataset, int]]:
    """Yield each shuffle with how many iterators one pass makes of it, given those made of `stage`."""
    if datasets.is_shuffle(stage):
        yield stage, read + unread
        unread = 0  # it opens its input only when it is read
    elif datasets.is_cache(stage):
        read = unread = 0
    for source in datasets.stage_inputs(stage):
        repeats = abs(datasets.repeat_count(stage))
        # `repeat` opens its input once more than it reads it, unless it is fused with a shuffle.
        opened = repeats + (repeats > 1 and not datasets.is_shuffle(source))
        yield from _iterations_per_pass(source, read * opened, unread)
