"""Feeding a tf.data pipeline."""

import tensorflow as tf

from runner.aliases import Tensor
from runner.config.schema import MAX_STEPS_PER_CALL
from runner.data.splits import PROBE_SEED, Batch, RowOrder, Shard, StreamSplit, leaves, map_batch
from runner.engine.feeds.base import Feed
from runner.engine.step_results import Rates, StepResults
from runner.engine.steps.traced_step import TracedStep, repeat_step
from runner.errors import DataError
from runner.internals.tensorflow import is_deterministic

Cursor = tuple[tf.experimental.Optional, Tensor]  # the next batch, and the seconds spent waiting


class StreamFeed(Feed):
    """Reads one batch ahead, so that an epoch's end is known at its last step, not one later."""

    def __init__(self, split: StreamSplit, order: RowOrder | None, shard: Shard) -> None:
        self.split, self.order, self.shard = split, order, shard
        self.length = split.length
        self.batch_spec = self._our_rows(split.batches(PROBE_SEED)).element_spec
        self.iterator: tf.data.Iterator = None

    def attach(self, step: TracedStep, mode: str, most_steps: int = MAX_STEPS_PER_CALL) -> None:
        # XLA can't read from an iterator, so only the step inside the loop is compiled with it.
        inner = tf.function(step.__call__, autograph=False, jit_compile=True) if mode == "xla" else step

        def call(
            iterator: tf.data.Iterator, ahead: tf.experimental.Optional, rates: Tensor
        ) -> tuple[Cursor, tuple[Tensor, ...]]:
            def run_next(index: Tensor, cursor: Cursor) -> tuple[tuple[Tensor, Tensor, list[Tensor]], Cursor]:
                ahead, waited = cursor
                results = inner(ahead.get_value(), tf.gather(rates, index))
                ahead = iterator.get_next_as_optional()
                return results, (ahead, waited + _lag(ahead.has_value(), behind=results[1]))

            start = ahead, tf.zeros((), tf.float64)
            return repeat_step(step, run_next, lambda cursor: cursor[0].has_value(), start, tf.shape(rates)[0])

        self.step = step
        signature = (
            tf.data.IteratorSpec(self.batch_spec),
            tf.OptionalSpec(self.batch_spec),
            tf.TensorSpec([None, *step.rate_shape]),
        )
        self.call = call if mode == "eager" else tf.function(call, signature, autograph=False)

    def warm_up(self) -> None:
        empty = self._our_rows(self.split.batches(PROBE_SEED)).take(0)
        iterator = iter(empty)
        self.call(iterator, iterator.get_next_as_optional(), tf.zeros([0, *self.step.rate_shape]))

    def seek(self, epoch: int, batch: int) -> None:
        self.iterator = None  # first, so that its threads stop reading ahead
        self.iterator = iter(self._our_rows(self._open(epoch, batch)))
        self.ahead = self.iterator.get_next_as_optional()
        self.split.raise_failure()
        if self.exhausted:
            raise DataError(f"A tf.data split has no batch {batch + 1} in epoch {epoch}. Can it be read only once?")

    def run(self, rates: Rates) -> StepResults:
        (self.ahead, waited), results = self.call(self.iterator, self.ahead, tf.constant(rates, tf.float32))
        self.split.raise_failure()
        self.waited += float(waited)
        return self.step.unpack(*results)

    def count(self, number: int, at_most: int) -> int:
        """Return how many batches a pass has, reading no more than `at_most`. The feed must seek afterwards."""
        self.iterator = None
        return sum(1 for _ in self._open(number, 0).take(at_most))

    def peek(self) -> Batch:
        return self.split.first_batches[0]

    @property
    def exhausted(self) -> bool:
        return not self.ahead.has_value()

    def close(self) -> None:
        self.iterator = None
        self.split.close()

    def _open(self, epoch: int, batch: int) -> tf.data.Dataset:
        """Return a pass from this batch on."""
        if self.order is None:
            return self.split.batches(PROBE_SEED).skip(batch)
        return self.split.training_pass(self.order.seed, epoch, self.order.steps_per_epoch is None).skip(batch)

    def _our_rows(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        def our_rows(batch: Batch) -> Batch:
            rows = self.shard.of(tf.shape(leaves(batch)[0])[0])
            return map_batch(lambda leaf: leaf[rows], batch)

        return batches if self.shard.is_all else batches.map(tf.autograph.experimental.do_not_convert(our_rows))


def _lag(ready: Tensor, behind: Tensor) -> Tensor:
    """Return how much later one tensor is ready than another. The next batch is read while the step runs."""
    if is_deterministic():  # which forbids reading the clock
        return 0.0
    with tf.control_dependencies([behind]):
        first = tf.timestamp()
    with tf.control_dependencies([ready, first]):
        return tf.timestamp() - first
