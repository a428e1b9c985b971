"""Reading a PyDataset so that each batch follows from the seed, the epoch and the batch's index."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from weakref import WeakKeyDictionary

import keras

from runner.data.generators import GLOBAL_GENERATORS, get_state, reseed, restoring, set_state
from runner.data.streams.object_state import StreamState, generators_of

# A dataset that this process has trained on, as that run found it and as it left it.
_USED: WeakKeyDictionary[keras.utils.PyDataset, tuple[StreamState, StreamState]] = WeakKeyDictionary()


class PyReader:
    """Calls a PyDataset's methods, with its random generators under control.

    `on_epoch_begin` and `on_epoch_end` draw from states that are kept here, so a resume only has to call them again.
    For `__getitem__` every generator is seeded anew, so earlier batches needn't be read again.
    """

    def __init__(self, dataset: keras.utils.PyDataset) -> None:
        self.dataset = dataset
        self.workers = 1
        self.is_shared = False  # between splits, which then take turns
        self.counters_matter = True  # whether numbers that its epoch methods count up change its batches

        self.start = self._as_first_found() or StreamState(dataset)
        self.generators = self._first_generators = [*GLOBAL_GENERATORS, *generators_of(dataset)]
        self._calls, self._seed = 0, 0
        self._states = [get_state(each) for each in self.generators]

    @property
    def has_epoch_methods(self) -> bool:
        """Whether the dataset overrides `on_epoch_begin` or `on_epoch_end`."""
        kind, base = type(self.dataset), keras.utils.PyDataset
        return kind.on_epoch_begin is not base.on_epoch_begin or kind.on_epoch_end is not base.on_epoch_end

    def rewind(self, *, counters: bool | None = None) -> bool:
        """Put the dataset back as it was before any epoch, and return whether that was possible."""
        self._calls = 0
        restored = self.start.restore(counters=self.counters_matter if counters is None else counters)
        self.generators = self._first_generators
        return restored

    def begin_epoch(self, epoch: int, seed: int) -> None:
        """Call the epoch methods up to this epoch's `on_epoch_begin`. Like `fit`, start with an `on_epoch_end`."""
        self._call_until(2 * epoch, seed)

    def end_epoch(self, epoch: int, seed: int) -> None:
        """Call the epoch methods up to this epoch's `on_epoch_end`."""
        self._call_until(2 * epoch + 1, seed)

    def read(self, index: int, *key: int) -> object:
        """Return one batch, with the generators seeded from `key` and the index."""
        with restoring(self.generators):
            reseed(self.generators, *key, index)
            return self.dataset[index]

    def read_all(self, indices: Iterable[int], seed: int, epoch: int) -> Iterator[object]:
        """Yield these batches of an epoch in order, from `workers` threads."""
        self.begin_epoch(epoch, seed)
        if self.workers > 1 and not (self.is_shared and self.has_epoch_methods):
            yield from self._read_in_threads(iter(indices))
            return
        for index in indices:
            self.begin_epoch(epoch, seed)  # again, if the same dataset was validated on in between
            yield self.read(index, seed, epoch)

    def close(self) -> None:
        """Remember how the dataset was found, so that a resume in this process starts from the same state."""
        if self.has_epoch_methods:
            _USED[self.dataset] = self.start, StreamState(self.dataset)

    def _as_first_found(self) -> StreamState | None:
        """Undo an earlier run's epochs, unless the user has changed the dataset since."""
        found, left = _USED.pop(self.dataset, (None, None))
        return found if found and left and left.is_current() and found.restore(counters=True) else None

    def _call_until(self, calls: int, seed: int) -> None:
        if not self.has_epoch_methods or (calls, seed) == (self._calls, self._seed):
            return
        if self._calls and (calls < self._calls or seed != self._seed):
            self.rewind()
        with restoring(self._first_generators):
            if self._calls:
                for generator, state in zip(self._first_generators, self._states, strict=True):
                    set_state(generator, state)
            else:
                reseed(GLOBAL_GENERATORS, seed)
            for call in range(self._calls, calls):
                (self.dataset.on_epoch_begin if call % 2 else self.dataset.on_epoch_end)()
            self._states = [get_state(each) for each in self._first_generators]
        self._calls, self._seed = calls, seed
        self.generators = [*GLOBAL_GENERATORS, *generators_of(self.dataset)]  # it may have made new ones

    def _read_in_threads(self, indices: Iterator[int]) -> Iterator[object]:
        ahead = max(self.workers, self.dataset.max_queue_size)
        pending: deque[Future[object]] = deque()
        with ThreadPoolExecutor(self.workers, "py_dataset") as pool:
            while True:
                wanted = itertools.islice(indices, ahead - len(pending))
                pending.extend(pool.submit(self.dataset.__getitem__, index) for index in wanted)
                if not pending:
                    return
                yield pending.popleft().result()
