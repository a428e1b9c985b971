"""Epochs as `keras.Model.fit` has them: of a given number of steps, and with the epoch methods of a PyDataset."""

import itertools
from collections.abc import Iterable

import tensorflow as tf

from runner.config.schema import MAX_STEPS_PER_CALL
from runner.data.splits import Batch, RowOrder, Shard, epoch_order
from runner.data.streams.py_dataset import PyDatasetSplit
from runner.engine.feeds.base import Feed
from runner.engine.feeds.stream import StreamFeed
from runner.engine.step_results import Rates, StepResults
from runner.engine.steps.traced_step import TracedStep


def epoch_start(epoch: int, steps: int, length: int | None) -> tuple[int, int]:
    """Return the pass, from 1, and the batch in it at which an epoch begins. `length` is None for an endless split."""
    if length is None:
        return 1, (epoch - 1) * steps
    passes, epochs = divmod(epoch - 1, -(-length // steps))
    return passes + 1, epochs * steps


class FixedEpochs(Feed):
    """Ends an epoch after `steps` batches, or at the end of a pass. The next epoch goes on from there."""

    def __init__(self, passes: Feed, steps: int) -> None:
        self._passes, self._steps = passes, steps
        self.batch_spec, self.length = passes.batch_spec, min(steps, passes.length or steps)
        self._starts = [(1, 0)]  # of each epoch so far, where the passes' length is unknown
        self._position: tuple[int, int] | None = None  # the pass and the batch at which `passes` stands
        self._epoch = self._batch = 0

    def attach(self, step: TracedStep, mode: str, most_steps: int = MAX_STEPS_PER_CALL) -> None:
        self._passes.attach(step, mode, most_steps)

    def warm_up(self) -> None:
        self._passes.warm_up()

    def seek(self, epoch: int, batch: int) -> None:
        number, first = self._start_of(epoch)
        if self._position != (number, first + batch):
            self._passes.seek(number, first + batch)
        self._position, self._epoch, self._batch = (number, first + batch), epoch, batch

    def run(self, rates: Rates) -> StepResults:
        assert self._position
        waited = self._passes.waited
        results = self._passes.run(rates[: self._steps - self._batch])
        self.waited += self._passes.waited - waited
        self._batch += len(results)
        number, batch = self._position = self._position[0], self._position[1] + len(results)
        if self.exhausted and len(self._starts) == self._epoch:
            self._starts.append((number + 1, 0) if self._passes.exhausted else (number, batch))
        return results

    def peek(self) -> Batch:
        return self._passes.peek()

    @property
    def exhausted(self) -> bool:
        return self._batch == self._steps or self._passes.exhausted

    def _start_of(self, epoch: int) -> tuple[int, int]:
        passes = self._passes
        if not isinstance(passes, StreamFeed) or passes.length or passes.split.endless:
            return epoch_start(epoch, self._steps, passes.length)
        while len(self._starts) < epoch:  # after a resume, only reading tells where the earlier passes ended
            number, first = self._starts[-1]
            length = passes.count(number, at_most=first + (epoch - len(self._starts)) * self._steps + 1)
            self._position = None
            self._starts += [(number, batch) for batch in range(first + self._steps, length, self._steps)]
            if len(self._starts) < epoch:
                self._starts.append((number + 1, 0))
        return self._starts[epoch - 1]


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
