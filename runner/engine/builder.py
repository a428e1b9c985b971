"""From a config to a compiled model: build it, trace its steps, and compile them."""

import math
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass

import keras
import tensorflow as tf

from runner.aliases import Note
from runner.compat.dropout import hashed_dropout
from runner.compat.metrics import direction_of
from runner.compat.optimizers import fuse_update, unfuse_update
from runner.compat.tensorflow import deterministic_operations
from runner.config.resolved import CompileMode
from runner.config.schema import MAX_STEPS_PER_CALL, Compile, Config, Mode
from runner.data.prepare import PreparedData
from runner.data.splits import RowOrder
from runner.engine import compilation
from runner.engine.evaluator import Evaluator
from runner.engine.failures import explained
from runner.engine.feeds import in_epochs, make_feed
from runner.engine.feeds.arrays import ArrayFeed
from runner.engine.feeds.base import Feed
from runner.engine.memory import require_batch_fits
from runner.engine.model_info import ModelInfo, ReportedMetrics
from runner.engine.optimizers.rate_factors import RateFactors
from runner.engine.peers import Peers
from runner.engine.replicas.replicas import Replicas
from runner.engine.replicas.strategies import mirroring, share_of
from runner.engine.steps.from_compiled import make_compiled_steps
from runner.engine.steps.from_config import make_steps, settings_in_use
from runner.engine.steps.steps import Steps
from runner.engine.steps.traced_step import TracedStep
from runner.engine.steps.tracer import Tracer
from runner.engine.variables import Variables, global_seed_variables
from runner.errors import bad_setting, first_lines
from runner.models.building import start_afresh
from runner.rundir.checkpoints import Checkpoint

_BUILT_LATE = (
    "Some layers are built only inside the model's own step, so load_model, evaluate, predict and export can't restore "
    "them. Build them in __init__."
)
_PENDING_BYTES = 2**26  # of fetched outputs, held until hooks observe them


@dataclass(frozen=True)
class CompiledModel:
    """The parts that an `Engine` runs."""

    config: Config
    peers: Peers
    steps: Steps
    train_step: TracedStep
    feed: Feed
    evaluator: Evaluator
    variables: Variables
    info: ModelInfo


class Builder:
    """Builds a model and traces its steps. `compile` is a second phase, since hooks first need the metrics' names.

    Given a `model`, which must be compiled, it trains that one in place of the config's.
    """

    def __init__(
        self,
        config: Config,
        data: PreparedData,
        mode: Compile,
        checkpoint: Checkpoint | None,
        peers: Peers,
        note: Note,
        model: keras.Model | None = None,
    ) -> None:
        self._config, self._data, self._mode, self._peers = config, data, mode, peers
        self._share, self._cleanup = share_of(peers), ExitStack()
        self._global_seed: list[tf.Variable] = []
        steps = self._steps = self._build(checkpoint, note) if model is None else self._adopt(model)
        if peers.strategy:
            steps.replicas = Replicas(peers, steps.model, steps.objective)

        optimizers = zip(config.optimizer_choices, steps.run_optimizers, strict=True)
        factors = [RateFactors(steps.model, choice, optimizer) for choice, optimizer in optimizers]
        for each in factors:
            self._cleanup.enter_context(each.applied())

        built_variables = len(steps.model.variables)
        policy, eager = config.training.dtype_policy, mode == "eager"
        self._tracer = Tracer(steps.model, steps.run_optimizers, policy, eager, self._global_seed, note, steps.replicas)
        self._evaluator = self._cleanup.enter_context(
            closing(Evaluator(config, steps, data.splits, self._tracer, peers))
        )
        order = RowOrder(config.seed, data.shuffle, config.training.steps_per_epoch)
        self._feed = make_feed(data.splits["train"], config.training.batch_size, order, self._share)
        self._epochs = in_epochs(self._feed, order.steps_per_epoch)
        self._cleanup.callback(self._feed.close)
        self._train_step = self._trace_training()
        scored = next((split for split in ("validation", "test") if split in data.splits), None)
        self._test_step = self._evaluator.feed(scored).step if scored else None

        self._settings = settings_in_use(config, steps, self._traced_steps(), note)
        for each in factors:
            each.require_each_used()
        if model is None and len(steps.model.variables) > built_variables:
            note(_BUILT_LATE)

    def close(self) -> None:
        """Stop the feeds' threads and undo global settings. The compiled model can't be used afterwards."""
        self._cleanup.close()

    def reported_metrics(self) -> ReportedMetrics:
        """Return the names of what the traced steps measure."""
        objective, log = self._steps.objective, self._train_step.step_log
        training = tuple(objective.names(log))
        scored = tuple(objective.names(self._test_step.step_log)) if self._test_step else ()
        metrics = [each for metric in self._steps.model.metrics for each in (metric, *getattr(metric, "metrics", ()))]
        modes: dict[str, Mode] = {each.name: mode for each in metrics if (mode := direction_of(each))}
        modes |= {name: "min" for name in (*training, *scored) if name.endswith("loss")}
        modes |= {name: mode for head in objective.heads for name, mode in head.modes.items()}
        return ReportedMetrics(
            training, scored if "validation" in self._data.splits else (), modes, self._steps.fetchable(log)
        )

    def compile(self, fetches: Collection[str]) -> CompiledModel:
        """Compile the steps, so that the training step also gives the values named in `fetches`."""
        self._add_fetches(set(fetches))
        operations, graph, feed = self._train_step.operations, self._train_step.graph, self._feed
        if compilation.needs_determinism(operations):
            self._cleanup.enter_context(deterministic_operations())
        if graph is not None and isinstance(feed, ArrayFeed) and not compilation.accelerators():
            require_batch_fits(graph, min(feed.width, len(feed.split)) // self._share.count)
        mode, plain_step = self._choose_mode(), self._train_step
        if mode == "xla" and plain_step.has_dropout and not compilation.accelerators():
            with hashed_dropout():
                self._train_step = self._trace_training()
        variables = self._collect_variables()
        try:
            self._attach(mode)
        except tf.errors.OpError as error:
            self._require_fallback(error, mode)
            mode, self._train_step = "graph", plain_step
            self._attach(mode)
        info = self._describe(variables, mode)
        return CompiledModel(
            self._config, self._peers, self._steps, self._train_step, self._epochs, self._evaluator, variables, info
        )

    def _build(self, checkpoint: Checkpoint | None, note: Note) -> Steps:
        start_afresh(self._config.seed)
        with mirroring(self._peers.strategy):
            steps = make_steps(self._config, self._data, checkpoint, note)
            self._global_seed += global_seed_variables()
        if steps.follows_fit and self._peers.strategy:
            fix = "Remove compile(), and put its optimizer, loss and metrics in the config"
            raise bad_setting(("model",), f"a compiled model trains on one device only. {fix}.")
        return steps

    def _adopt(self, model: keras.Model) -> Steps:
        """Take a script's model as it stands. Nothing is seeded, and its optimizer is handed back as it was."""
        steps = make_compiled_steps(model, self._config, self._data, [])
        fuse_update(steps.optimizer)
        self._cleanup.callback(unfuse_update, steps.optimizer)
        return steps

    def _trace_training(self) -> TracedStep:
        return self._tracer.trace(self._steps.train, self._feed, self._steps.rate_shape)

    def _traced_steps(self) -> list[TracedStep]:
        return [step for step in (self._train_step, self._test_step) if step]

    def _add_fetches(self, names: set[str]) -> None:
        """Trace the training step again if it doesn't give these values yet."""
        if names & (set(self._steps.fetchable(self._train_step.step_log)) - set(self._train_step.step_log.terms)):
            self._steps.fetches = names
            with mirroring(self._peers.strategy):
                self._steps.objective.measure_each_batch(names)
            self._train_step = self._trace_training()

    def _choose_mode(self) -> CompileMode:
        if self._mode != "auto":
            return self._mode
        if self._steps.follows_fit and self._train_step.has_dropout and not self._data.shuffle:
            return "graph"  # in the same order as `fit`, drop the same units too
        is_simple = isinstance(self._feed, ArrayFeed) and self._share.total == 1
        return (
            "xla" if is_simple and compilation.suits_xla(self._train_step.operations, self._epochs.length) else "graph"
        )

    def _require_fallback(self, error: tf.errors.OpError, mode: CompileMode) -> None:
        """Raise an error, unless XLA was only `auto`'s choice and the graph is worth a try."""
        if mode != "xla" or isinstance(error, tf.errors.ResourceExhaustedError):
            raise explained(error, self._config) from error
        if self._mode == "xla":
            cause = f"XLA can't compile this step: {first_lines(error)[:300]}. Use `graph`."
            raise bad_setting(("training", "compile"), cause) from error

    def _attach(self, mode: CompileMode) -> None:
        self._feed.attach(self._train_step, mode, self._max_pending_steps())
        if mode != "eager":
            self._feed.warm_up()
            if "validation" in self._data.splits:
                self._evaluator.feed("validation").warm_up()

    def _max_pending_steps(self) -> int:
        shapes = (array.shape[1:] for array in self._train_step.step_log.arrays.values())
        row_bytes = 4 * sum(math.prod(size or 128 for size in shape) for shape in shapes)
        step_bytes = max(1, row_bytes * self._config.training.batch_size)
        return max(1, min(MAX_STEPS_PER_CALL, _PENDING_BYTES // step_bytes))

    def _collect_variables(self) -> Variables:
        steps = self._steps
        accumulators = [each for metric in self._train_step.step_log.stateful.values() for each in metric.variables]
        captured = [each for step in self._traced_steps() for each in step.captured_variables]
        scratch = [each for copy in steps.objective.batch_copies.values() for each in copy.metric.variables]
        others = [*self._global_seed, *captured]
        variables = Variables(steps.model, steps.run_optimizers, accumulators, others, scratch, self._share)
        variables.set_apart({})
        return variables

    def _describe(self, variables: Variables, mode: CompileMode) -> ModelInfo:
        inexact = []
        if unseeded := sorted({op for step in self._traced_steps() for op in step.unseeded_operations}):
            inexact.append(
                f"The model draws random numbers with tf.random ({', '.join(unseeded)}), whose state can't be saved. "
                "Use keras.random with a keras.random.SeedGenerator kept on the layer."
            )
        return ModelInfo(
            parameters=sum(math.prod(weight.shape) for weight in self._steps.model.weights),
            weight_names=variables.weight_names,
            average_positions=variables.average_positions(),
            accelerators=compilation.accelerators(),
            epoch_length=self._epochs.length,
            max_pending_steps=self._max_pending_steps(),
            inexact=inexact,
            takes_rate=self._steps.takes_rate,
            compile=mode,
            settings=self._settings,
        )
