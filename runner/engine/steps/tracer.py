"""Tracing a step for a feed, and saying what is wrong if that fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import tensorflow as tf

from runner.data.splits import Batch
from runner.engine.feeds.base import Feed
from runner.engine.objective.objective import StepLog
from runner.engine.replicas.replicas import Replicas
from runner.engine.replicas.strategies import mirroring
from runner.engine.steps.traced_step import TracedStep
from runner.engine.variables import preserved
from runner.errors import RunnerError, bad_setting, first_lines
from runner.internals.seeds import keyed_random
from runner.models.building import dtype_policy
from runner.plugins.user_code import is_users_fault


@dataclass
class Tracer:
    """Traces the steps of one model."""

    model: keras.Model
    optimizers: Sequence[keras.Optimizer]
    dtype_policy: str
    eager: bool
    seeds: list[tf.Variable]  # beyond the model's own
    note: Callable[[str], None]
    replicas: Replicas | None = None
    random_seeds: keras.random.SeedGenerator | None = None  # for `tf.random`

    def trace(
        self, function: Callable[[Batch, tf.Tensor], StepLog], feed: Feed, rate_shape: tuple[int, ...] = ()
    ) -> TracedStep:
        """Trace `function` for the feed's batches and a rate of this shape."""
        replicas = self.replicas
        function = keyed_random(self.random_seeds)(function) if self.random_seeds else function
        function = replicas.replicated(function) if replicas else function
        step = TracedStep(function, feed.batch_spec, self._watched_weights, self.eager, rate_shape)
        with dtype_policy(self.dtype_policy), mirroring(replicas and replicas.strategy):
            try:
                step.trace()  # also in eager mode: only a trace finds every variable
            except RunnerError:
                raise
            except Exception as error:
                if self.eager:
                    self._run_untraced(step, feed)
                elif is_users_fault(error) or not isinstance(error, ValueError | TypeError | NotImplementedError):
                    raise
                else:
                    raise bad_setting(("model",), f"the model doesn't fit the data: {first_lines(error)}") from error
        return step

    def _run_untraced(self, step: TracedStep, feed: Feed) -> None:
        """Learn what a step measures by running it once, and then undo that."""
        everything = [*self.model.variables, *(variable for each in self.optimizers for variable in each.variables)]
        with preserved([each.value for each in everything] + self.seeds):
            step(feed.peek(), tf.zeros(step.rate_shape))
        for metric in step.step_log.stateful.values():
            metric.reset_state()
        self.note("The step can't be traced, so checkpoints hold only the variables that Keras tracks.")

    def _watched_weights(self) -> list[tf.Variable]:
        """Return the weights that each step checks to be finite.

        Embeddings are left out, since a step touches few of their rows. A bad row shows in the loss, and in any save.
        """
        return [each.value for each in self.model.trainable_weights if each.name != "embeddings"]
