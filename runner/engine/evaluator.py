"""Scoring a model on a split."""

import time
from collections.abc import Mapping
from contextlib import closing
from itertools import islice

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Note
from runner.config.schema import MAX_STEPS_PER_CALL, CompileMode, Config
from runner.config.values import COMPILED
from runner.data.spec import DataSpec
from runner.data.splits import ArraySplit, Shard, StreamSplit
from runner.engine.execution import compilation
from runner.engine.execution.failures import explaining_failures
from runner.engine.execution.memory import bytes_per_row
from runner.engine.feeds import make_feed
from runner.engine.feeds.arrays import ArrayFeed
from runner.engine.feeds.base import Feed
from runner.engine.objective.accumulators import exact_auc
from runner.engine.objective.heads import make_heads
from runner.engine.objective.objective import Objective
from runner.engine.optimizers.from_config import make_optimizers
from runner.engine.peers import Peers
from runner.engine.replicas.replicas import gather_arrays
from runner.engine.step_results import CallLength, EvaluationListener, Means
from runner.engine.steps.compiled import CompiledSteps
from runner.engine.steps.steps import Steps
from runner.engine.steps.traced_step import TracedStep
from runner.engine.steps.tracer import Tracer
from runner.engine.variables import preserved, raw_variables
from runner.engine.weights import assign_all, fits, load_for_use
from runner.errors import UsageError
from runner.internals.optimizers import counters
from runner.models.building import has_fixed_batch, recurrent_states
from runner.postprocessing.fitted import Postprocessing
from runner.rundir.checkpoints import Checkpoint

_BATCH_FACTOR = 32
_BATCH_BYTES = 2**25  # of all that a batch computes; beyond the caches, more rows gain nothing


class Evaluator:
    """Scores the model on whole splits.

    It mostly runs as a graph even where training uses XLA: in large batches, scoring is a small part of the time, and
    compiling it isn't.
    """

    def __init__(
        self,
        config: Config,
        steps: Steps,
        splits: Mapping[str, ArraySplit | StreamSplit],
        tracer: Tracer,
        peers: Peers,
    ) -> None:
        self.config, self.steps, self.splits, self.tracer = config, steps, splits, tracer
        self.peers = peers
        self._shard = tracer.replicas.shard if tracer.replicas else Shard()
        self._feeds: dict[str, Feed] = {}
        self._call_length = CallLength(MAX_STEPS_PER_CALL)
        self._uses_xla = False

    def close(self) -> None:
        """Stop the feeds' threads."""
        for feed in self._feeds.values():
            feed.close()

    def warm_up(self, training_mode: CompileMode) -> None:
        """Compile the validation step. A compiled model keeps `fit`'s small batches, for which XLA can pay."""
        feed = self.feed("validation")
        if training_mode == "xla" and self.steps.follows_fit and isinstance(feed, ArrayFeed):
            self._uses_xla = compilation.validation_suits_xla(feed.step.operations, feed.full_batches)
        if self._uses_xla:
            self._attach(feed, feed.step)
        try:
            feed.warm_up()
        except tf.errors.OpError:  # as for an operation that XLA lacks
            if not self._uses_xla:
                raise
            self._uses_xla = False
            self._attach(feed, feed.step)
            feed.warm_up()

    def forget_steps(self) -> None:
        """Trace the step anew when it is next needed."""
        self.close()
        self._feeds = {}

    def score(self, split: str, listener: EvaluationListener) -> dict[str, float] | None:
        """Return the metrics on a split, or None if interrupted. Stateful ones, shared with training, are restored."""
        feed = self.feed(split)
        step_log = feed.step.step_log
        state = raw_variables(each for metric in step_log.stateful.values() for each in metric.variables)
        means: Means = {}
        arrays: dict[str, list[Array]] = {}
        recurrent = [(each, each.read_value()) for each in recurrent_states(self.steps.model)]
        with explaining_failures(self.config), preserved(state):
            for metric in step_log.stateful.values():
                metric.reset_state()
            feed.seek(1, 0)
            while not feed.exhausted:
                steps = 1 if listener.after_batch else self._call_length.steps
                count = self.peers.broadcast(0 if listener.interrupted() else steps)
                if not count:
                    for variable, value in recurrent:  # it will be done again, from the same state
                        variable.assign(value)
                    return None
                listener.before_batch()
                started = time.perf_counter()
                results = feed.run([0.0] * count)
                self._call_length.update(len(results), time.perf_counter() - started)
                gather_arrays(results, self.peers)
                results.add_to(means)
                for name, pieces in results.arrays.items():
                    arrays.setdefault(name, []).extend(pieces)
                if listener.after_batch:
                    listener.after_batch(self.steps.objective.report(means, step_log.stateful))
            return self.steps.objective.report(
                means, step_log.stateful, {name: _area(name, arrays) for name in step_log.exact if self.peers.is_chief}
            )

    def feed(self, split: str) -> Feed:
        """Return a split's feed, which is compiled on first use."""
        if split not in self._feeds:
            training = self.config.training
            feed = make_feed(
                self.splits[split], training.validation_batch_size or training.batch_size, None, self._shard
            )
            alike = [other for other in self._feeds.values() if other.batch_spec == feed.batch_spec]
            self._feeds[split] = feed
            if alike and isinstance(feed, ArrayFeed) and isinstance(alike[0], ArrayFeed):
                feed.reuse(alike[0])
            else:
                self._compile_for(feed)
        return self._feeds[split]

    def _compile_for(self, feed: Feed) -> None:
        step = self.tracer.trace(self.steps.evaluate, feed)
        is_fixed = has_fixed_batch(self.steps.model) or recurrent_states(self.steps.model)
        is_free = not self.config.training.validation_batch_size and not is_fixed
        if isinstance(feed, ArrayFeed) and step.step_log.row_by_row and is_free:
            fitting = (
                _BATCH_BYTES * self._shard.count // bytes_per_row(step.graph) * self._shard.total if step.graph else 0
            )
            feed.resize(max(feed.batch_size, min(_BATCH_FACTOR * feed.batch_size, fitting)))
        self._attach(feed, step)

    def _attach(self, feed: Feed, step: TracedStep) -> None:
        is_xla = self._uses_xla and isinstance(feed, ArrayFeed)
        feed.attach(step, "eager" if self.tracer.eager else "xla" if is_xla else "graph")


def score_model(
    model: keras.Model,
    checkpoint: Checkpoint | None,
    config: Config,
    spec: DataSpec,
    split: ArraySplit | StreamSplit,
    note: Note,
    postprocessing: Postprocessing,
) -> dict[str, float]:
    """Return a model's metrics on a split. `checkpoint` is the one that it was loaded from, if there is just one."""
    if checkpoint:
        load_for_use(model, checkpoint)  # again, for the seeds
    training = config.training
    if training.loss == COMPILED:
        if not model.compiled:
            raise UsageError("Keras can't rebuild the model's loss and metrics, which are its script's own.")
        steps: Steps = CompiledSteps(
            model, spec, (training.batch_size, training.validation_batch_size or training.batch_size)
        )
    else:
        optimizers = make_optimizers(config, note)
        named = dict(zip(config.optimizer_names, optimizers, strict=False))
        steps = Steps(model, optimizers[0], Objective(make_heads(config, spec)), spec, [], named)
    steps.objective.postprocess(postprocessing)
    if checkpoint:
        _restore_counters(steps, checkpoint)
    tracer = Tracer(model, [], training.dtype_policy, training.compile == "eager", [], note)
    with closing(Evaluator(config, steps, {"": split}, tracer, Peers())) as evaluator:
        return evaluator.score("", EvaluationListener()) or {}


def _restore_counters(steps: Steps, checkpoint: Checkpoint) -> None:
    """Give the optimizers their step counts and rates, which a loss may read."""
    for optimizer in steps.run_optimizers:
        if not optimizer.built:
            optimizer.build(steps.model.trainable_weights if steps.follows_fit else steps.model.weights[:1])
    variables = [variable for optimizer in steps.run_optimizers for variable in counters(optimizer)]
    arrays = list(islice(checkpoint.arrays.get("optimizer", []), len(variables)))
    if fits(variables, arrays):
        assign_all(variables, arrays, "optimizer")


def _area(name: str, arrays: dict[str, list[Array]]) -> float:
    return exact_auc(*(np.concatenate(arrays[f"{name}/{part}"]) for part in ("labels", "scores", "weights")))
