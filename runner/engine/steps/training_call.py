"""The training step, traced and compiled into the call that its feed runs."""

import math
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext

import tensorflow as tf

from runner.config.schema import MAX_STEPS_PER_CALL, Compile, CompileMode, Config
from runner.data.splits import ArraySplit, RowOrder, Shard, StreamSplit
from runner.engine.execution import compilation, devices
from runner.engine.execution.failures import explained
from runner.engine.feeds import in_epochs, make_feed
from runner.engine.feeds.arrays import ArrayFeed
from runner.engine.feeds.batch_checks import Step, may_leave_a_single_row, skipping_single_row_statistics
from runner.engine.replicas.strategies import mirroring
from runner.engine.steps.steps import Steps
from runner.engine.steps.traced_step import TracedStep
from runner.engine.steps.tracer import Tracer
from runner.errors import bad_setting, first_lines
from runner.internals.dropout import hashed_dropout

_PENDING_BYTES = 2**26  # of fetched outputs, held until hooks observe them


class TrainingCall:
    """Holds the training step's feed and its current trace, and chooses how it is compiled."""

    def __init__(
        self,
        config: Config,
        steps: Steps,
        tracer: Tracer,
        splits: Mapping[str, ArraySplit | StreamSplit],
        order: RowOrder,
        shard: Shard,
    ) -> None:
        self._config, self._steps, self._tracer = config, steps, tracer
        self._splits, self._order, self._shard = splits, order, shard
        self._open_feed()
        self.mode: CompileMode = "graph"
        self._hashes_dropout = False
        try:
            self.step = self._trace()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stop the feed's threads."""
        self.feed.close()

    @property
    def max_pending_steps(self) -> int:
        """How many steps' fetched outputs may be held at once."""
        shapes = (array.shape[1:] for array in self.step.step_log.arrays.values())
        row_bytes = 4 * sum(math.prod(size or 128 for size in shape) for shape in shapes)
        step_bytes = max(1, row_bytes * self._config.training.batch_size)
        return max(1, min(MAX_STEPS_PER_CALL, _PENDING_BYTES // step_bytes))

    def add_fetches(self, names: Collection[str]) -> None:
        """Trace the step again if it doesn't give these values yet."""
        steps, log = self._steps, self.step.step_log
        if set(names) & (set(steps.fetchable(log)) - set(log.terms)):
            steps.fetches = set(names)
            with mirroring(steps.replicas and steps.replicas.strategy):
                steps.objective.measure_each_batch(names)
            self.step = self._trace()

    def compile(self, asked: Compile, epoch_length: int | None) -> None:
        """Compile the step as asked. If XLA was only `auto`'s choice and fails, the graph takes its place."""
        self.mode, plain_step = self._choose_mode(epoch_length) if asked == "auto" else asked, self.step
        if self.mode == "xla" and plain_step.has_dropout and not devices.accelerators():
            self._hashes_dropout = True
            self.step = self._trace()
        try:
            self._attach(warm_up=True)
        except tf.errors.OpError as error:
            if self.mode != "xla" or isinstance(error, tf.errors.ResourceExhaustedError):
                raise explained(error, self._config) from error
            if asked == "xla":
                cause = f"XLA can't compile this step: {first_lines(error)[:300]}. Use `graph`."
                raise bad_setting(("training", "compile"), cause) from error
            self.mode, self.step, self._hashes_dropout = "graph", plain_step, False
            self._attach(warm_up=True)

    def retrace(self) -> None:
        """Trace the step again and compile it as before, once other weights are trainable."""
        if self._splits["train"] is not self._split:  # examples in place of a front's features, or the reverse
            self.close()
            self._open_feed()
        self.step = self._trace()
        self._attach(warm_up=False)

    def dropout(self) -> AbstractContextManager[None]:
        """Return a context in which dropout draws the masks that it draws in the compiled step."""
        return hashed_dropout() if self._hashes_dropout else nullcontext()

    def _open_feed(self) -> None:
        self._split = self._splits["train"]
        self.feed = make_feed(self._split, self._config.training.batch_size, self._order, self._shard)  # whole passes
        self.epochs = in_epochs(self.feed, self._order.steps_per_epoch)

    def _trace(self) -> TracedStep:
        step: Step = self._steps.train
        training = self._config.training
        if not training.batch_norm_on_single_row and may_leave_a_single_row(self.feed, training.batch_size):
            step = skipping_single_row_statistics(step, self._steps.model)
        with self.dropout():
            return self._tracer.trace(step, self.feed, self._steps.rate_shape)

    def _choose_mode(self, epoch_length: int | None) -> CompileMode:
        if self._steps.follows_fit and self.step.has_dropout and not self._order.shuffle:
            return "graph"  # in the same order as `fit`, drop the same units too
        is_simple = isinstance(self.feed, ArrayFeed) and self.feed.shard.total == 1
        model = "" if self._steps.spec.text_inputs else self._config.architecture.component.name
        steps = self._config.training.total_steps(epoch_length)
        is_quicker = is_simple and compilation.suits_xla(self.step.operations, epoch_length, steps, model)
        return "xla" if is_quicker else "graph"

    def _attach(self, warm_up: bool) -> None:
        self.feed.attach(self.step, self.mode, self.max_pending_steps)
        if warm_up and self.mode != "eager":
            self.feed.warm_up()
