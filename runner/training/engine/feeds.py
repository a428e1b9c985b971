"""Feeding a split to a step, many batches per compiled call."""

from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from runner.config.schema import MAX_STEPS_PER_CALL
from runner.data.splits import ArraySplit, Indices, StreamSplit, Tree, epoch_order, epoch_seed, map_tree
from runner.data.stream_splits import PROBE_SEED
from runner.errors import DataError
from runner.training.engine.traced_step import TracedStep, repeat_step
from runner.training.readings import Readings

_LOAD_WHOLE_BYTES = 2**26
_BLOCK_BYTES = 2**25
_BLOCK_ROWS = 8192


class Feed(ABC):
    """`seed` is None for a split that is scored, and so read in the same order every time."""

    batch_spec: Tree
    length: int | None  # in batches
    step: TracedStep

    @abstractmethod
    def attach(self, step: TracedStep, mode: str, most_steps: int = MAX_STEPS_PER_CALL) -> None: ...

    @abstractmethod
    def warm_up(self) -> None:
        """Compile, by a call of no steps."""

    @abstractmethod
    def seek(self, epoch: int, batch: int) -> None: ...

    @abstractmethod
    def run(self, rates: list[float]) -> Readings:
        """A step for each rate. It may run fewer, but at least one."""

    @abstractmethod
    def peek(self) -> Tree:
        """Some batch."""

    @property
    @abstractmethod
    def exhausted(self) -> bool:
        """True right after the epoch's last batch."""

    def close(self) -> None:
        return


def make_feed(split: ArraySplit | StreamSplit, batch_size: int, seed: int | None) -> Feed:
    if isinstance(split, StreamSplit):
        return StreamFeed(split, seed)
    fits = split.is_in_memory or len(split) * split.row_bytes <= _LOAD_WHOLE_BYTES
    return (ArrayFeed if fits else BlockFeed)(split, batch_size, seed)


class ArrayFeed(Feed):
    """Holds the split in tensors. A call gets a matrix of row numbers, with a line for each step."""

    def __init__(self, split: ArraySplit, batch_size: int, seed: int | None) -> None:
        self.split, self.seed = split, seed
        self.resize(batch_size)
        sample = _tensors(split.take(slice(1)))
        self.row_spec = map_tree(lambda leaf: tf.TensorSpec((None, *leaf.shape[1:]), leaf.dtype), sample)
        self.batch_spec = self.row_spec
        if seed is not None and not self.remainder:  # a known size makes for a leaner graph
            self.batch_spec = map_tree(lambda spec: tf.TensorSpec((batch_size, *spec.shape[1:]), spec.dtype), sample)
        self._whole: Tree | None = None

    def resize(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.full_batches, self.remainder = divmod(len(self.split), batch_size)
        self.length = self.full_batches + bool(self.remainder)

    def attach(self, step: TracedStep, mode: str, most_steps: int = MAX_STEPS_PER_CALL) -> None:
        def call(rows: Tree, indices: Any, rates: Any, count: Any) -> Any:
            def run_next(index: Any, cursor: Any) -> Any:
                chosen = tf.gather(indices, index)
                return step(map_tree(lambda leaf: tf.gather(leaf, chosen), rows), tf.gather(rates, index)), cursor

            size = tf.shape(indices)[0] if mode == "xla" else None
            return repeat_step(step, run_next, lambda cursor: True, (), count, size)[1]

        self.step = step
        # Not the steps per call: every setting of that must run the very same compiled program.
        self.capacity = max(1, min(most_steps, self.full_batches))
        self.call = call
        if mode != "eager":
            width = next(iter(self.batch_spec["x"].values())).shape[0]
            others = tf.TensorSpec((None, width), tf.int32), tf.TensorSpec([None]), tf.TensorSpec((), tf.int32)
            compiled = tf.function(call, autograph=False, jit_compile=mode == "xla")
            self.call = compiled.get_concrete_function(self.row_spec, *others)

    def share(self, other: "ArrayFeed") -> None:
        """Use the compiled call of a feed with the same layout."""
        self.resize(other.batch_size)
        self.step, self.call = other.step, other.call
        self.capacity = max(1, min(MAX_STEPS_PER_CALL, self.full_batches))

    def warm_up(self) -> None:
        self.seek(1, 0)
        rows = self._rows_for(0)[0]
        for shape in ((self.capacity, self.batch_size), (1, self.remainder))[not self.full_batches :]:
            if shape[1]:
                self._call(rows, np.zeros(shape, np.int32), [])

    def seek(self, epoch: int, batch: int) -> None:
        self.epoch, self.batch = epoch, batch
        self.order = self._order(epoch)

    def run(self, rates: list[float]) -> Readings:
        rows, positions = self._rows_for(self.batch)
        if self.batch < self.full_batches:
            count = min(len(rates), self.capacity, len(positions) // self.batch_size)
            indices = np.zeros((self.capacity, self.batch_size), np.int32)
            indices[:count] = positions[: count * self.batch_size].reshape(count, -1)
        else:  # the last, short batch has another shape, and so a call of its own
            count, indices = 1, positions[None].astype(np.int32)
        readings = self.step.unpack(*self._call(rows, indices, rates[:count]))
        self.batch += len(readings)
        return readings

    def peek(self) -> Tree:
        return _tensors(self.split.take(slice(self.batch_size)))

    @property
    def exhausted(self) -> bool:
        return self.batch == self.length

    def _order(self, epoch: int) -> Indices:
        return np.arange(len(self.split)) if self.seed is None else epoch_order(len(self.split), self.seed, epoch)

    def _rows_for(self, batch: int) -> tuple[Tree, Indices]:
        """Tensors that hold this batch, and where in them it and the following ones are."""
        if self._whole is None:
            self._whole = _tensors(self.split.take(slice(None)))
        return self._whole, self.order[batch * self.batch_size :]

    def _call(self, rows: Tree, indices: Any, rates: list[float]) -> Any:
        padded = np.zeros(len(indices), np.float32)
        padded[: len(rates)] = rates
        return self.call(rows, tf.constant(indices), tf.constant(padded), tf.constant(len(rates)))


class BlockFeed(ArrayFeed):
    """For data that stays on disk: holds one block of batches, while a thread reads the next."""

    def __init__(self, split: ArraySplit, batch_size: int, seed: int | None) -> None:
        super().__init__(split, batch_size, seed)
        self._reader = ThreadPoolExecutor(1, "prefetch")
        self._blocks: dict[tuple[int, int], Future[Tree]] = {}

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)

    def _rows_for(self, batch: int) -> tuple[Tree, Indices]:
        size = self.batch_size * max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // self.split.row_bytes) // self.batch_size)
        offset = batch * self.batch_size % size
        start = batch * self.batch_size - offset
        following = (self.epoch, start + size)
        if start + size >= len(self.split):
            following = (self.epoch + (self.seed is not None), 0)
        self._blocks = {
            key: self._blocks.get(key) or self._read(*key, size) for key in ((self.epoch, start), following)
        }
        return self._blocks[self.epoch, start].result(), np.arange(offset, min(size, len(self.split) - start))

    def _read(self, epoch: int, start: int, size: int) -> Future[Tree]:
        positions = (self.order if epoch == self.epoch else self._order(epoch))[start : start + size]

        def filled(leaf: Any) -> Any:
            """XLA would compile again for a shorter last block."""
            missing = size - len(leaf)
            return np.concatenate([leaf, np.zeros((missing, *leaf.shape[1:]), leaf.dtype)]) if missing else leaf

        return self._reader.submit(lambda: _tensors(map_tree(filled, self.split.take(positions))))


class StreamFeed(Feed):
    """Reads a tf.data pipeline one batch ahead, so that an epoch's end is known at its last step, not one later."""

    def __init__(self, split: StreamSplit, seed: int | None) -> None:
        self.split, self.seed = split, seed
        self.length = split.length
        self.batch_spec = split.batches(PROBE_SEED).element_spec

    def attach(self, step: TracedStep, mode: str, most_steps: int = MAX_STEPS_PER_CALL) -> None:
        # XLA can't read from an iterator, so only the step inside the loop is compiled with it.
        inner = tf.function(step.__call__, autograph=False, jit_compile=True) if mode == "xla" else step

        def call(iterator: Any, ahead: Any, rates: Any) -> Any:
            def run_next(index: Any, ahead: Any) -> Any:
                return inner(ahead.get_value(), tf.gather(rates, index)), iterator.get_next_as_optional()

            return repeat_step(step, run_next, lambda ahead: ahead.has_value(), ahead, tf.size(rates))

        self.step = step
        signature = tf.data.IteratorSpec(self.batch_spec), tf.OptionalSpec(self.batch_spec), tf.TensorSpec([None])
        self.call = call if mode == "eager" else tf.function(call, signature, autograph=False)

    def warm_up(self) -> None:
        self.seek(1, 0)
        self.call(self.iterator, self.ahead, tf.zeros([0]))

    def seek(self, epoch: int, batch: int) -> None:
        seed = PROBE_SEED if self.seed is None else epoch_seed(self.seed, epoch)
        self.iterator = iter(self.split.batches(seed).skip(batch))
        self.ahead = self.iterator.get_next_as_optional()
        if self.exhausted:
            raise DataError(f"A tf.data split has no batch {batch + 1} in epoch {epoch}. Can it be read only once?")

    def run(self, rates: list[float]) -> Readings:
        self.ahead, results = self.call(self.iterator, self.ahead, tf.constant(rates, tf.float32))
        return self.step.unpack(*results)

    def peek(self) -> Tree:
        batch: Tree = next(iter(self.split.batches(PROBE_SEED)))
        return batch

    @property
    def exhausted(self) -> bool:
        return not self.ahead.has_value()


def _tensors(tree: Tree) -> Tree:
    return map_tree(tf.constant, tree)
