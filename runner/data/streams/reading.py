"""Making a split of whichever kind of stream a source has given."""

from dataclasses import dataclass, field, replace

import keras
import tensorflow as tf

from runner.data.splits import StreamSplit
from runner.data.streams.pipelines import (
    BatchFormat,
    dataset_split,
    function_split,
    looks_batched,
    shuffles_of,
)
from runner.data.streams.py_dataset import py_dataset_split
from runner.data.streams.py_reader import PyReader
from runner.errors import DataError


@dataclass
class StreamReader:
    """Makes the stream splits of one source, the training split first."""

    batch_size: int | None  # None if the pipelines yield batches
    floats: str = "float32"
    skipped_passes: int = 0  # over a training dataset, which an earlier stage has made
    _readers: dict[int, PyReader] = field(default_factory=dict)

    def split(self, given: object, name: str, max_batches: int | None = None) -> StreamSplit:
        """Return a function, a tf.data.Dataset or a PyDataset as a split, or its first `max_batches`."""
        batch_format = BatchFormat(f"The {name} split", self.floats)
        split: StreamSplit
        if isinstance(given, keras.utils.PyDataset):
            split = py_dataset_split(self._reader_for(given), batch_format, max_batches)
        elif isinstance(given, tf.data.Dataset):
            split = self._dataset_split(
                given.take(max_batches) if max_batches else given, batch_format, self.skipped_passes * (name == "train")
            )
        else:
            assert callable(given)
            split = function_split(given, batch_format, self.batch_size)
        if split.endless and name != "train":
            raise DataError(f"The {name} split never ends. Give it a length, or remove its repeat().")
        return split

    def _dataset_split(self, given: tf.data.Dataset, batch_format: BatchFormat, skipped: int) -> StreamSplit:
        if not (self.batch_size and looks_batched(given)):
            return dataset_split(given, batch_format, self.batch_size, skipped)
        note = f"{batch_format.subject} yields its own batches, so training.batch_size doesn't apply to it."
        return replace(dataset_split(given, batch_format, None), notes=[note])

    def _reader_for(self, dataset: keras.utils.PyDataset) -> PyReader:
        """Return one reader for a dataset, also if it stands for several splits."""
        if id(dataset) in self._readers:
            self._readers[id(dataset)].is_shared = True
        else:
            self._readers[id(dataset)] = PyReader(dataset)
        return self._readers[id(dataset)]


def shares_a_repeated_shuffle(train: object, others: list[object]) -> bool:
    """Whether reading a held-out dataset would move a shuffle that the training split is still drawing from."""
    if not isinstance(train, tf.data.Dataset) or train.cardinality() != tf.data.INFINITE_CARDINALITY:
        return False
    theirs = {id(stage) for other in others if isinstance(other, tf.data.Dataset) for stage in shuffles_of(other)}
    return any(id(stage) in theirs for stage in shuffles_of(train))
