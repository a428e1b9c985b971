"""Feeding arrays, from memory or from disk."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.config.schema import MAX_STEPS_PER_CALL
from runner.data.splits import (
    ArraySplit,
    Batch,
    Indices,
    RowOrder,
    Shard,
    epoch_order,
    for_tensorflow,
    is_aligned,
    map_batch,
)
from runner.engine.execution import devices
from runner.engine.feeds.base import Feed
from runner.engine.step_results import Rates, StepResults
from runner.engine.steps.traced_step import TracedStep, repeat_step
from runner.internals.tensorflow import flat_caller

CallResults = tuple[Tensor, ...]  # what `TracedStep.unpack` takes

_BLOCK_BYTES = 2**25
_BLOCK_ROWS = 8192


class ArrayFeed(Feed):
    """Holds the split in tensors. A call gets a matrix of row numbers, with a line for each step."""

    def __init__(self, split: ArraySplit, batch_size: int, order: RowOrder | None, shard: Shard) -> None:
        self.split, self.shard = split, shard
        self.seed = order.seed if order and order.shuffle else None
        self.resize(batch_size)
        sample = _tensors(split.take(slice(1)))
        self.row_spec = map_batch(lambda leaf: tf.TensorSpec((None, *leaf.shape[1:]), leaf.dtype), sample)
        self.batch_spec = self.row_spec
        if order and not self.remainder:  # a known size makes for a leaner graph
            self.batch_spec = map_batch(lambda spec: tf.TensorSpec((self.width, *spec.shape[1:]), spec.dtype), sample)
        self._whole: Batch | None = None

    def resize(self, batch_size: int) -> None:
        """Set the batch size, over all processes."""
        self.batch_size = batch_size
        self.width = self.shard.size(batch_size)  # this process's rows of a full batch
        self.full_batches, self.remainder = divmod(len(self.split), batch_size)
        self.length = self.full_batches + bool(self.remainder)

    def attach(self, step: TracedStep, mode: str, most_steps: int = MAX_STEPS_PER_CALL) -> None:
        self.step = step
        # Not the steps per call: every setting of that must run the very same compiled program.
        self.capacity = max(1, min(most_steps, self.full_batches))
        self.call = self.short_call = self._compiled(step, mode)
        if mode == "xla" and self.remainder and self.full_batches:  # one step an epoch isn't worth a second compile
            self.short_call = self._compiled(step, "graph")

    def reuse(self, other: "ArrayFeed") -> None:
        """Use the compiled call of a feed with the same layout."""
        self.resize(other.batch_size)
        self.step, self.call, self.short_call = other.step, other.call, other.short_call
        self.capacity = max(1, min(MAX_STEPS_PER_CALL, self.full_batches))

    def warm_up(self) -> None:
        self.seek(1, 0)
        rows = self._rows_for(0)[0]
        if self.full_batches:
            self._call(self.call, rows, np.zeros((self.capacity, self.width), np.int32), [])
        if self.remainder:
            self._call(self.short_call, rows, np.zeros((1, self.shard.size(self.remainder)), np.int32), [])

    def seek(self, epoch: int, batch: int) -> None:
        self.epoch, self.batch = epoch, batch
        self.order = self._order(epoch)

    def run(self, rates: Rates) -> StepResults:
        rows, positions = self._rows_for(self.batch)
        if self.batch < self.full_batches:
            count = min(len(rates), self.capacity, self.full_batches - self.batch, len(positions) // self.width)
            indices = np.zeros((self.capacity, self.width), np.int32)
            indices[:count] = positions[: count * self.width].reshape(count, -1)
            packed = self._call(self.call, rows, indices, rates[:count])
        else:  # the last, short batch has another shape, and so a call of its own
            packed = self._call(self.short_call, rows, positions[None].astype(np.int32), rates[:1])
        results = self.step.unpack(*packed)
        self.batch += len(results)
        return results

    def peek(self) -> Batch:
        return _tensors(self.split.take(slice(self.width)))

    @property
    def exhausted(self) -> bool:
        return self.batch == self.length

    def _call(self, compiled: Callable[..., CallResults], rows: Batch, indices: Array, rates: Rates) -> CallResults:
        padded = np.zeros((len(indices), *self.step.rate_shape), np.float32)
        padded[: len(rates)] = np.reshape(rates, (-1, *self.step.rate_shape))
        return compiled(rows, tf.constant(indices), tf.constant(padded), tf.constant(len(rates)))

    def _compiled(self, step: TracedStep, mode: str) -> Callable[..., CallResults]:
        def call(rows: Batch, indices: Tensor, rates: Tensor, count: Tensor) -> CallResults:
            # indices: [steps, batch]; rates: [steps, ...]
            def run_next(index: Tensor, cursor: tuple[()]) -> tuple[tuple[Tensor, Tensor, list[Tensor]], tuple[()]]:
                chosen = tf.gather(indices, index)
                return step(map_batch(lambda leaf: _gather(leaf, chosen), rows), tf.gather(rates, index)), cursor

            size = tf.shape(indices)[0] if mode == "xla" else None
            return repeat_step(step, run_next, lambda cursor: True, (), count, size)[1]

        if mode == "eager":
            return call
        width = next(iter(self.batch_spec["x"].values())).shape[0]
        others = (
            tf.TensorSpec((None, width), tf.int32),
            tf.TensorSpec([None, *step.rate_shape]),
            tf.TensorSpec((), tf.int32),
        )
        compiled = tf.function(call, autograph=False, jit_compile=mode == "xla")
        return flat_caller(compiled.get_concrete_function(self.row_spec, *others))

    def _order(self, epoch: int) -> Indices:
        """Return this process's rows of each batch, one batch after another."""
        order = np.arange(len(self.split)) if self.seed is None else epoch_order(len(self.split), self.seed, epoch)
        full, short = np.split(order, [self.full_batches * self.batch_size])
        ours = full.reshape(-1, self.batch_size)[:, self.shard.of(self.batch_size)]
        return np.concatenate([ours.ravel(), short[self.shard.of(self.remainder)]])

    def _rows_for(self, batch: int) -> tuple[Batch, Indices]:
        """Return tensors that hold this batch, and where in them it and the following ones are."""
        in_place = self.split.is_in_memory and not devices.accelerators()
        if self._whole is None and in_place:
            self._whole = map_batch(
                lambda leaf: _without_copy(for_tensorflow(leaf, self.split.floats)), self.split.arrays
            )
        elif self._whole is None:
            self._whole = _tensors(self.split.take(slice(None)))
        positions = self.order[batch * self.width : (batch + self.capacity) * self.width]
        return self._whole, self.split.rows[positions] if in_place else positions


class BlockFeed(ArrayFeed):
    """Holds one block of batches of a split that stays on disk, or off a GPU, while a thread reads the next."""

    def __init__(self, split: ArraySplit, batch_size: int, order: RowOrder | None, shard: Shard) -> None:
        super().__init__(split, batch_size, order, shard)
        self._trains = order is not None
        self._reader = ThreadPoolExecutor(1, "prefetch")
        self._blocks: dict[tuple[int, int], Future[Batch]] = {}

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)

    def _rows_for(self, batch: int) -> tuple[Batch, Indices]:
        batches = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // self.split.row_bytes) // self.batch_size)
        first, size = batch - batch % batches, batches * self.width
        start = first * self.width
        following = (self.epoch, start + size)
        if first + batches >= self.full_batches + bool(self.remainder):
            following = (self.epoch + self._trains, 0)
        keys = dict.fromkeys([(self.epoch, start), following])
        self._blocks = {key: self._blocks.get(key) or self._read(*key, size) for key in keys}
        started = time.perf_counter()
        block = self._blocks[self.epoch, start].result()
        self.waited += time.perf_counter() - started
        return block, np.arange((batch - first) * self.width, min(size, len(self.order) - start))

    def _read(self, epoch: int, start: int, size: int) -> Future[Batch]:
        order = self.order if epoch == self.epoch else self._order(epoch)
        positions = order[start : start + size] if start < len(order) else order[:1]  # it may have no rows of the last

        def filled(leaf: Array) -> Array:
            """Pad the last block with zeros, since XLA would compile again for a shorter one."""
            missing = size - len(leaf)
            return np.concatenate([leaf, np.zeros((missing, *leaf.shape[1:]), leaf.dtype)]) if missing else leaf

        return self._reader.submit(lambda: _tensors(map_batch(filled, self.split.take(positions))))


def _tensors(batch: Batch) -> Batch:
    """Return the arrays as tensors, each on the device that will pick its rows."""

    def tensor(array: Array) -> Tensor:
        with devices.holding(tf.string if array.dtype.kind in "OSU" else tf.as_dtype(array.dtype)):
            return tf.constant(array)

    return map_batch(tensor, batch)


def _gather(rows: Tensor, chosen: Tensor) -> Tensor:
    with devices.holding(rows.dtype):
        return tf.gather(rows, chosen)


def _without_copy(array: Array) -> Tensor:
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__()) if is_aligned(array) else tf.constant(array)
