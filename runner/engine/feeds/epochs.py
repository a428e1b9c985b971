"""Epochs of a given number of steps, cut from the passes over a split as `keras.Model.fit` cuts them."""

from runner.config.schema import MAX_STEPS_PER_CALL
from runner.data.splits import Batch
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
