"""The engine: all that the training loop needs from TensorFlow."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runner.engine.builder import CompiledModel
from runner.engine.failures import explaining_failures
from runner.engine.mutation_check import MutationCheck
from runner.engine.replicas.replicas import gather_arrays
from runner.engine.step_results import Means, StepResults
from runner.engine.variables import preserved
from runner.rundir.checkpoints import Arrays


class Engine:
    """Trains and scores a compiled model, and gets and sets its state. It knows nothing of hooks or folders."""

    def __init__(self, compiled: CompiledModel) -> None:
        self.model = compiled.steps.model
        self.info = compiled.info
        self._compiled = compiled
        self._mutations = MutationCheck(self.model, compiled.steps.optimizer)
        self._position: tuple[int, int] | None = None  # the epoch and the batch at which the feed stands

    def train(self, epoch: int, batch: int, rates: list[float]) -> StepResults:
        """Train from a batch of an epoch on, with a step for each learning rate.

        It may take fewer steps, but at least one: it stops at the epoch's end and after a step that isn't finite.
        """
        compiled, feed = self._compiled, self._compiled.feed
        waited_before = feed.waited
        with explaining_failures(compiled.config):
            if self._position != (epoch, batch):
                started = time.perf_counter()
                feed.seek(epoch, batch)
                feed.waited += time.perf_counter() - started
            replicas = compiled.steps.replicas
            results = feed.run(rates[:1] if replicas and replicas.gathers else rates)
        gather_arrays(results, compiled.peers)
        results.epoch_ended, results.waited = feed.exhausted, feed.waited - waited_before
        self._position = (epoch, batch + len(results))
        return results

    def evaluate(self, split: str, interrupted: Callable[[], bool] = lambda: False) -> dict[str, float] | None:
        """Return the metrics on a split, or None if interrupted. No variable is changed."""
        variables = self._compiled.variables
        with preserved(variables.seeds), variables.averaged():
            return self._compiled.evaluator.score(split, interrupted)

    def training_metrics(self, means: Means, *, stateful: bool = True) -> dict[str, float]:
        """Return the metrics that `means` hold and, unless told otherwise, those that keep their own state."""
        metrics = self._compiled.train_step.step_log.stateful if stateful and means else {}
        return self._compiled.steps.objective.report(means, metrics)

    def reset_metrics(self) -> None:
        """Empty the training metrics that keep their own state."""
        for metric in self._compiled.train_step.step_log.stateful.values():
            metric.reset_state()

    def get_state(self) -> Arrays:
        """Return every variable's value. The other workers only add what their replicas have of their own."""
        variables, peers = self._compiled.variables, self._compiled.peers
        return (variables.read() if peers.is_chief else {}) | peers.gather(variables.read_replicas())

    def set_state(self, arrays: Arrays) -> None:
        """Assign what `get_state` returned."""
        self._compiled.variables.write(arrays)

    def weights_are_finite(self, arrays: Arrays) -> bool:
        """Whether the trainable weights in a result of `get_state` are all finite."""
        return self._compiled.variables.weights_are_finite(arrays)

    @contextmanager
    def lending_model(self, borrower: str) -> Iterator[None]:
        """Let a user's code use the model: restore its seeds afterwards, and refuse changes that steps ignore."""
        with self._mutations.watching(borrower), preserved(self._compiled.variables.seeds):
            yield
