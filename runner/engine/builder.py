"""From a config to a compiled model: build it, trace its steps, and compile them."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

import keras
import tensorflow as tf

from runner.config.schema import Compile, Config, Mode
from runner.data.prepare import PreparedData
from runner.data.splits import ArraySplit, RowOrder, StreamSplit
from runner.engine.engine import CompiledModel, Engine
from runner.engine.evaluator import Evaluator
from runner.engine.execution import compilation, devices
from runner.engine.execution.failures import explaining_failures
from runner.engine.execution.memory import require_batch_fits
from runner.engine.features import CurrentSplits
from runner.engine.feeds import batch_checks
from runner.engine.feeds.arrays import ArrayFeed
from runner.engine.model_info import ModelInfo, ReportedMetrics
from runner.engine.optimizers.rate_factors import RateFactors
from runner.engine.optimizers.unfreezing import Unfreezing
from runner.engine.peers import Peers
from runner.engine.replicas.replicas import Replicas
from runner.engine.replicas.strategies import mirroring, shard_of
from runner.engine.steps.compiled import optimizers_of
from runner.engine.steps.from_compiled import make_compiled_steps
from runner.engine.steps.from_config import build_optimizer, make_steps, settings_in_use
from runner.engine.steps.steps import Steps
from runner.engine.steps.traced_step import TracedStep
from runner.engine.steps.tracer import Tracer
from runner.engine.steps.training_call import TrainingCall
from runner.engine.variables import Variables, global_seed_variables
from runner.errors import bad_setting
from runner.hooks.builtin.unfreeze import Unfreeze
from runner.internals.metrics import direction_of
from runner.internals.optimizers import fuse_update, unfuse_update
from runner.internals.tensorflow import deterministic_operations, is_deterministic
from runner.models.building import start_afresh, stateful_layers
from runner.models.context import BuildContext
from runner.rundir.checkpoints import Checkpoint

_NOT_DETERMINISTIC = "training.deterministic is false, which allows kernels whose last bits vary."
_REFUSES_DETERMINISM = "The step has an operation that TensorFlow refuses under op determinism, so that is off."
_BUILT_LATE = (
    "Some layers are built only inside the model's own step, so load_model, evaluate, predict and export can't restore "
    "them. Build them in __init__."
)


@dataclass(frozen=True)
class BuildRequest:
    """All that goes into an engine besides the model."""

    config: Config
    data: PreparedData
    mode: Compile
    checkpoint: Checkpoint | None  # the one that the run will be restored from
    peers: Peers
    context: BuildContext
    unfreeze: Mapping[str, Unfreeze]  # the hooks of that kind, by label
    make_engine: Callable[[CompiledModel], Engine]


class Builder:
    """Builds the config's model and traces its steps. `compile` comes later: hooks first need the metrics' names."""

    def __init__(self, request: BuildRequest) -> None:
        self._request, self._config, self._data, self._peers = request, request.config, request.data, request.peers
        self._shard = shard_of(request.peers)
        self._global_seed: list[tf.Variable] = []
        self._is_deterministic, self._inexact = request.config.training.deterministic, list[str]()
        with ExitStack() as self._cleanup:
            self._trace()
            self._cleanup = self._cleanup.pop_all()

    def _trace(self) -> None:
        request, config, data, peers = self._request, self._config, self._data, self._peers
        checkpoint, context = request.checkpoint, request.context
        if config.training.deterministic and devices.accelerators():  # before any trace: Keras chooses kernels by it
            self._cleanup.enter_context(deterministic_operations())
        if any(isinstance(split, StreamSplit) and split.unrepeatable for split in data.splits.values()):
            self._give_up_determinism()  # nothing could repeat, and it would refuse the pipeline's random numbers
        note = context.note
        steps = self._steps = self._make_steps()
        batch_checks.require_full_batches(steps.model, data, config.training)
        if stateful_layers(steps.model) and not checkpoint and not config.document.has("training", "shuffle"):
            data.shuffle = False  # each batch goes on from the one before
        if peers.strategy:
            batch_checks.require_divisible(data)
            steps.replicas = Replicas(peers, steps.model, steps.objective)

        self._unfreezing = self._prepare_optimizers(request.unfreeze, checkpoint)
        factors = self._apply_rate_factors()

        built_variables = len(steps.model.variables)
        policy, eager = config.training.dtype_policy, request.mode == "eager"
        tracer = Tracer(steps.model, steps.run_optimizers, policy, eager, self._global_seed, note, steps.replicas)
        if config.training.keyed_random and not peers.strategy:
            tracer.random_seeds = keras.random.SeedGenerator(self._random_seed(), name="tf_random")
        splits = CurrentSplits(data, steps.front, context.progress)
        self._evaluator = self._cleanup.enter_context(closing(Evaluator(config, steps, splits, tracer, peers)))
        order = RowOrder(config.seed, data.shuffle, config.training.steps_per_epoch)
        self._training = self._traced(lambda: TrainingCall(config, steps, tracer, splits, order, self._shard))
        self._cleanup.callback(self._training.close)
        scored = next((split for split in ("validation", "test") if split in data.splits), None)
        self._test_step = self._evaluator.feed(scored).step if scored else None

        self._settings = settings_in_use(config, steps, self._traced_steps(), note)
        for each in factors:
            each.require_each_used()
        if len(steps.model.variables) > built_variables and not steps.follows_fit:
            note(_BUILT_LATE)

    def close(self) -> None:
        """Stop the feeds' threads and undo global settings. The compiled model can't be used afterwards."""
        self._cleanup.close()

    def reported_metrics(self) -> ReportedMetrics:
        """Return the names of what the traced steps measure."""
        objective, log = self._steps.objective, self._training.step.step_log
        training = tuple(objective.names(log))
        scored = tuple(objective.names(self._test_step.step_log)) if self._test_step else ()
        metrics = [each for metric in self._steps.model.metrics for each in (metric, *getattr(metric, "metrics", ()))]
        modes: dict[str, Mode] = {each.name: mode for each in metrics if (mode := direction_of(each))}
        modes |= {name: "min" for name in (*training, *scored) if name.endswith(("loss", "perplexity"))}
        modes |= {name: mode for head in objective.heads for name, mode in head.modes.items()}
        return ReportedMetrics(
            training, scored if "validation" in self._data.splits else (), modes, self._steps.fetchable(log)
        )

    def compile(self, fetches: Collection[str]) -> Engine:
        """Compile the steps, so that the training step also gives the values named in `fetches`."""
        training, feed = self._training, self._training.feed
        training.add_fetches(fetches)
        if any(step.refuses_determinism for step in self._traced_steps()) and self._needs_determinism():
            self._give_up_determinism(_REFUSES_DETERMINISM)
        if self._needs_determinism():
            self._cleanup.enter_context(deterministic_operations())
        if training.step.graph is not None and isinstance(feed, ArrayFeed) and not devices.accelerators():
            require_batch_fits(training.step.graph, min(feed.width, len(feed.split)) // self._shard.count)
        training.compile(self._request.mode, training.epochs.length)
        variables = self._collect_variables()
        info = self._describe(variables)
        if self._unfreezing.start():
            training.retrace()
            self._evaluator.forget_steps()
        if training.mode != "eager" and "validation" in self._data.splits:
            with explaining_failures(self._config):
                self._evaluator.warm_up(training.mode)
        parts = self._steps, training, self._evaluator, variables, self._unfreezing
        return self._request.make_engine(CompiledModel(self._config, self._data, self._peers, *parts, info))

    def _random_seed(self) -> int:
        return self._config.seed

    def _needs_determinism(self) -> bool:
        return self._is_deterministic and compilation.needs_determinism(self._training.step.operations)

    def _give_up_determinism(self, *causes: str) -> None:
        """Train as `fit` would, where op determinism would refuse to."""
        self._is_deterministic = False
        self._inexact += causes
        self._cleanup.enter_context(deterministic_operations(False))

    def _traced(self, trace: Callable[[], TrainingCall]) -> TrainingCall:
        """A few of TensorFlow's functions refuse op determinism as they are traced, with errors of several kinds."""
        try:
            return trace()
        except Exception as error:
            if not (is_deterministic() and "determinism" in f"{error} {error.__cause__}"):
                raise
        self._give_up_determinism(_REFUSES_DETERMINISM)
        return trace()

    def _make_steps(self) -> Steps:
        start_afresh(self._config.seed)
        with mirroring(self._peers.strategy):
            steps = make_steps(self._config, self._data, self._request.checkpoint, self._request.context)
            self._global_seed += global_seed_variables()
        if steps.follows_fit and self._peers.strategy:
            fix = "Remove compile(), and put its optimizer, loss and metrics in the config"
            raise bad_setting(("model",), f"a compiled model trains on one device only. {fix}.")
        return steps

    def _prepare_optimizers(self, hooks: Mapping[str, Unfreeze], checkpoint: Checkpoint | None) -> Unfreezing:
        """Build the optimizer for all weights that will ever train."""
        steps = self._steps
        optimizers = optimizers_of(steps.model) if steps.follows_fit else steps.run_optimizers
        unfreezing = Unfreezing(steps.model, optimizers, hooks, checkpoint)
        self._cleanup.enter_context(unfreezing.prepared())
        with mirroring(self._peers.strategy):
            build_optimizer(steps)
        return unfreezing

    def _apply_rate_factors(self) -> list[RateFactors]:
        pairs = zip(self._config.optimizers, self._steps.run_optimizers, strict=True)
        factors = [RateFactors(self._steps.model, choice, optimizer) for choice, optimizer in pairs]
        for each in factors:
            self._cleanup.enter_context(each.applied())
        return factors

    def _traced_steps(self) -> list[TracedStep]:
        return [step for step in (self._training.step, self._test_step) if step]

    def _collect_variables(self) -> Variables:
        steps, stateful = self._steps, self._training.step.step_log.stateful
        accumulators = [each for metric in stateful.values() for each in metric.variables]
        captured = [each for step in self._traced_steps() for each in step.captured_variables]
        scratch = [each for copy in steps.objective.batch_copies.values() for each in copy.metric.variables]
        others, unsaved = [*self._global_seed, *captured], [*scratch, *self._unfreezing.collect_slots()]
        averages = self._config.training.use_averages
        variables = Variables(steps.model, steps.run_optimizers, accumulators, others, unsaved, self._shard, averages)
        variables.write_replicas({})
        return variables

    def _describe(self, variables: Variables) -> ModelInfo:
        inexact = [*self._inexact] if self._config.training.deterministic else [_NOT_DETERMINISTIC]
        if unseeded := sorted({op for step in self._traced_steps() for op in step.unseeded_operations}):
            inexact.append(
                f"The model draws random numbers with tf.random ({', '.join(unseeded)}), whose state can't be saved. "
                "Use keras.random with a keras.random.SeedGenerator kept on the layer."
            )
        return ModelInfo(
            parameters=sum(math.prod(weight.shape) for weight in self._steps.model.weights),
            weight_names=variables.weight_names,
            average_positions=variables.average_positions(),
            accelerators=devices.accelerators(),
            epoch_length=self._training.epochs.length,
            max_pending_steps=self._training.max_pending_steps,
            inexact=inexact,
            takes_rate=self._steps.takes_rate,
            compile=self._training.mode,
            settings=self._settings,
            resolved=self._request.context.resolved,
        )


class AdoptingBuilder(Builder):
    """Takes a compiled model as it stands. Nothing is seeded, and its optimizer is handed back as it was."""

    def __init__(self, request: BuildRequest, model: keras.Model) -> None:
        self._model = model
        self._engine: Engine | None = None
        super().__init__(request)

    def compile(self, fetches: Collection[str]) -> Engine:
        """Compile the steps, unless they are being used again."""
        self._engine = self._engine or super().compile(fetches)
        return self._engine

    def reopened(self) -> Self:
        """Make a closed builder of arrays in memory ready for the model's next stage. Keras, too, traces only once."""
        assert self._engine
        self._cleanup = ExitStack()
        if self._needs_determinism():
            self._cleanup.enter_context(deterministic_operations())
        self._model.reset_metrics()
        self._engine.start_over()
        return self

    @property
    def can_be_reopened(self) -> bool:
        """Whether it has compiled, and closing it has undone nothing that its steps need."""
        is_plain = self._is_deterministic and not self._request.unfreeze and not devices.accelerators()
        in_memory = all(isinstance(each, ArraySplit) and each.is_in_memory for each in self._data.splits.values())
        return bool(self._engine and is_plain and in_memory and self._training.mode != "eager")

    def _random_seed(self) -> int:
        """A later stage isn't to draw the first one's numbers again."""
        return (self._config.seed + int(self._steps.optimizer.iterations)) % 2**31

    def _make_steps(self) -> Steps:
        steps = make_compiled_steps(self._model, self._config, self._data, [])
        self._model.reset_metrics()  # of an earlier `fit` or `evaluate`
        fuse_update(steps.optimizer)
        self._cleanup.callback(unfuse_update, steps.optimizer)
        return steps
