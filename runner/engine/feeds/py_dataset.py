"""Feeding a PyDataset to training, with its epoch methods called as `keras.Model.fit` calls them."""

import itertools
from collections.abc import Iterable

import tensorflow as tf

from runner.data.splits import RowOrder, Shard, epoch_order
from runner.data.streams.py_dataset import PyDatasetSplit
from runner.engine.feeds.epochs import epoch_start
from runner.engine.feeds.stream import StreamFeed
from runner.engine.step_results import Rates, StepResults


class PyDatasetFeed(StreamFeed):
    """Reads each epoch on its own, so that no batch is read before the epoch's `on_epoch_begin`."""

    def __init__(self, split: PyDatasetSplit, order: RowOrder, shard: Shard) -> None:
        super().__init__(split, order, shard)
        self._batches, self._order = split.batches, order
        self.length = min(filter(None, (split.length, order.steps_per_epoch)), default=None)
        self._epoch = 0
        if self._batches.reader.has_epoch_methods:
            self._batches.reader.rewind()  # its labels may have been counted

    def run(self, rates: Rates) -> StepResults:
        results = super().run(rates)
        if self.exhausted:
            self._batches.reader.end_epoch(self._epoch, self._order.seed)
        return results

    def _open(self, epoch: int, batch: int) -> tf.data.Dataset:
        self._epoch = epoch
        indices = itertools.islice(self._indices(epoch), batch, None)
        return self._batches.dataset_of(self._batches.reader.read_all(indices, self._order.seed, epoch))

    def _indices(self, epoch: int) -> Iterable[int]:
        length, steps = self.split.length, self.length
        if steps is None:
            return itertools.count()
        number, first = epoch_start(epoch, steps, length)
        if length is None:
            return range(first, first + steps)
        order = epoch_order(length, self._order.seed, number).tolist() if self._order.shuffle else range(length)
        return order[first : first + steps]
