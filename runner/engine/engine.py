"""The model with its compiled steps: all that the loop needs from TensorFlow."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import tensorflow as tf

from runner.compat.dropout import hashed_dropout
from runner.config.checking import Checker
from runner.config.schema import MAX_STEPS_PER_CALL, Config, Mode
from runner.data.prepare import PreparedData
from runner.distributed.cluster import Cluster
from runner.engine import compilation
from runner.engine.evaluator import Evaluator
from runner.engine.failures import explained, explaining_failures
from runner.engine.feeds import make_feed
from runner.engine.feeds.arrays import ArrayFeed
from runner.engine.init_from import set_first_weights
from runner.engine.memory import refusing_oversized_weights, require_batch_fits
from runner.engine.mutation_check import MutationCheck
from runner.engine.objective.heads import add_class_weights, make_heads
from runner.engine.objective.metrics import StatefulMetric, direction_of, make_metric
from runner.engine.objective.objective import Objective
from runner.engine.optimizers import make_optimizer
from runner.engine.replicas.replicas import Replicas, gather_arrays
from runner.engine.replicas.strategies import mirroring, share_of
from runner.engine.step_results import Means, StepResults
from runner.engine.steps.steps import FETCHES, Steps, augmentation
from runner.engine.steps.tracer import Tracer
from runner.engine.steps.unused_settings import require_settings_used
from runner.engine.variables import Variables, global_seed_variables, preserved
from runner.errors import bad_setting, first_lines
from runner.models.building import build_model, start_afresh
from runner.rundir.checkpoints import Arrays, Checkpoint

_BUILT_LATE = (
    "Some layers are built only inside the model's own step, so load_model, evaluate, predict and export can't restore "
    "them. Build them in __init__."
)
_OUTPUT_BYTES = 2**26  # of fetched outputs, held until hooks observe them


class Engine:
    """A method that begins with `team.tell` runs on every worker."""

    def __init__(
        self,
        config: Config,
        data: PreparedData,
        note: Callable[[str], None],
        checkpoint: Checkpoint | None,
        team: Cluster,
    ) -> None:
        self.config, self.data, self.team = config, data, team
        self.share = share_of(team)
        self.inexact: list[str] = []
        start_afresh(config.seed)
        with mirroring(team.strategy):
            self._build(note, checkpoint)
        built_variables = len(self.model.variables)
        if team.strategy:
            self.steps.replicas = Replicas(team.strategy, self.share, self.model, self.objective)
        self._cleanup = ExitStack()
        self._tracer = Tracer(config, self.model, self.optimizer, self._global_seed, note, self.steps.replicas)
        self.scorer = self._cleanup.enter_context(
            closing(Evaluator(config, self.steps, data.splits, self._tracer, team))
        )
        self.feed = make_feed(data.splits["train"], config.training.batch_size, config.seed, self.share)
        self._cleanup.callback(self.feed.close)
        self.step = self._tracer.trace(self.steps.train, self.feed)
        scored = next((split for split in ("validation", "test") if split in data.splits), None)
        self._scoring_step = self.scorer.feed(scored).step if scored else None
        require_settings_used(config, self.steps, self.step, self._scoring_step, note)
        if len(self.model.variables) > built_variables:
            note(_BUILT_LATE)

    def close(self) -> None:
        self._cleanup.close()

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.model.weights)

    @property
    def accelerators(self) -> list[str]:
        return compilation.accelerators()

    def summary(self) -> str:
        lines: list[str] = []
        self.model.summary(line_length=78, print_fn=lambda text, **_: lines.append(text))
        return "\n".join(lines)

    def fetchable(self) -> list[str]:
        """What a training step can give to hooks. A model's own step keeps its gradients and outputs to itself."""
        sheet = self.step.sheet
        running = [name for head in self.objective.heads for name in head.running if name in sheet.running]
        extras = ("weight_norm",) if self.steps.own_train_step else FETCHES
        return [*(name for name in sheet.terms if not name.startswith("_")), *running, *extras]

    def fetch(self, names: set[str]) -> None:
        """Trace the training step again if it doesn't give these values yet."""
        if not names & (set(self.fetchable()) - set(self.step.sheet.terms)):
            return
        self.steps.fetches = names
        for head in self.objective.heads:
            for name in names & set(head.running):
                with mirroring(self.team.strategy):
                    twin = make_metric(head.requests[name])[0]
                assert isinstance(twin, StatefulMetric)
                self.objective.twins[name] = twin
        self.step = self._tracer.trace(self.steps.train, self.feed)

    def compile(self) -> None:
        """Settle how the step is run. Fills in the config's `compile`."""
        training = self.config.training
        asked = training.compile
        if asked == "auto":
            suits = isinstance(self.feed, ArrayFeed) and self.share.total == 1
            suits &= compilation.suits_xla(self.step.operations, self.feed.length)
            training.compile = "xla" if suits else "graph"
        if compilation.needs_determinism(self.step.operations):
            self._cleanup.enter_context(compilation.deterministic_operations())
        if self.step.graph is not None and isinstance(self.feed, ArrayFeed) and not self.accelerators:
            require_batch_fits(self.step.graph, min(self.feed.width, len(self.feed.split)) // self.share.count)
        plain_step = self.step
        if training.compile == "xla" and self.step.has_dropout and not self.accelerators:
            with hashed_dropout():
                self.step = self._tracer.trace(self.steps.train, self.feed)
        self._collect_variables()
        try:
            self._attach()
        except tf.errors.OpError as error:
            if training.compile != "xla" or isinstance(error, tf.errors.ResourceExhaustedError):
                raise explained(error, self.config) from error
            if asked == "xla":
                cause = f"XLA can't compile this step: {first_lines(error)[:300]}. Use `graph`."
                raise bad_setting(("training", "compile"), cause) from error
            training.compile, self.step = "graph", plain_step
            self._attach()

    def train(self, rates: list[float]) -> StepResults:
        self.team.tell("train", rates)
        with explaining_failures(self.config):
            readings = self.feed.run(rates[:1] if self.steps.replicas and self.steps.replicas.gathers else rates)
        gather_arrays(readings, self.team)
        return readings

    def seek(self, epoch: int, batch: int) -> None:
        self.team.tell("seek", epoch, batch)
        with explaining_failures(self.config):
            self.feed.seek(epoch, batch)

    def read_variables(self) -> Arrays:
        return self.variables.read() | self.collect_replicas()

    def collect_replicas(self) -> Arrays:
        self.team.tell("collect_replicas")
        return self.team.collect(self.variables.read_replicas())

    def write_variables(self, arrays: Arrays) -> None:
        self.variables.write(arrays)  # first, so that a misfit is reported once
        self.team.tell("write_variables", arrays=arrays)

    def training_metrics(self, means: Means) -> dict[str, float]:
        """From the means of the steps so far, and from the metrics that keep their own state."""
        return self.objective.report(means, self.step.sheet.running if means else {})

    def means_only(self, means: Means) -> dict[str, float]:
        return self.objective.report(means, {})

    def reset_training_metrics(self) -> None:
        self.team.tell("reset_training_metrics")
        for metric in self.step.sheet.running.values():
            metric.reset_state()

    def evaluate(self, split: str, interrupted: Callable[[], bool] = lambda: False) -> dict[str, float] | None:
        """Score a split, and change nothing. None if interrupted."""
        self.team.tell("evaluate", split)
        with preserved(self.variables.seeds), self.variables.averaged():
            return self.scorer.score(split, interrupted)

    def metric_names(self, split: str) -> tuple[str, ...]:
        step = self.step if split == "train" else self._scoring_step
        return () if step is None else tuple(self.objective.in_order(step.sheet.names()))

    def metric_modes(self) -> dict[str, Mode]:
        found: dict[str, Mode] = {each.name: mode for each in self.model.metrics if (mode := direction_of(each))}
        for name in (*self.metric_names("train"), *self.metric_names("validation")):
            if name.endswith("loss"):
                found[name] = "min"
        return found | {name: mode for head in self.objective.heads for name, mode in head.modes.items()}

    @property
    def steps_worth_holding(self) -> int:
        """How many steps' values may wait for the hooks that observe them."""
        shapes = (array.shape[1:] for array in self.step.sheet.arrays.values())
        step_bytes = (
            4 * self.config.training.batch_size * sum(math.prod(size or 128 for size in shape) for shape in shapes)
        )
        return max(1, min(MAX_STEPS_PER_CALL, _OUTPUT_BYTES // max(1, step_bytes)))

    @contextmanager
    def unchanged_by(self, who: str) -> Iterator[None]:
        """Hooks run on the chief alone, so what one assigns to a variable is passed on to the other workers."""
        passed_on = self.variables.groups["model"] if self.team.size > 1 else []
        before = [variable.read_value() for variable in passed_on]
        with self._guard.watching(who), preserved(self.variables.seeds):
            yield
        if not all(np.array_equal(then, now.numpy()) for then, now in zip(before, passed_on, strict=True)):
            self.write_variables(self.read_variables())

    def _build(self, note: Callable[[str], None], checkpoint: Checkpoint | None) -> None:
        config, spec, training = self.config, self.data.spec, self.config.training
        with refusing_oversized_weights():
            self.model = build_model(config.architecture, spec, training.dtype_policy)
        self.optimizer = make_optimizer(config, Checker(config.document, note))
        self.objective = Objective(make_heads(config, spec))
        if training.class_weights:
            add_class_weights(self.objective.heads, training.class_weights, self.data)
        augment = [
            augmentation(entry, ("data", "augment", i), spec) for i, entry in enumerate(self.data.source.augment)
        ]
        self.steps = Steps(self.model, self.optimizer, self.objective, spec, augment)
        # Before the optimizer is built, since some copy the weights, and before a trace fixes any constants.
        set_first_weights(self.model, spec, training, checkpoint)
        if self.model.built and self.model.trainable_weights:
            self.optimizer.build(self.model.trainable_weights)
        self._global_seed = global_seed_variables()

    def _collect_variables(self) -> None:
        self._guard = MutationCheck(self.model, self.optimizer)
        steps = [step for step in (self.step, self._scoring_step) if step]
        of_metrics = [each for metric in self.step.sheet.running.values() for each in metric.variables]
        captured = [each for step in steps for each in step.captured_variables]
        scratch = [each for twin in self.objective.twins.values() for each in twin.metric.variables]
        others = [*self._global_seed, *captured]
        self.variables = Variables(self.model, self.optimizer, of_metrics, others, scratch, self.share)
        self.variables.set_apart({})
        if unseeded := sorted({op for step in steps for op in step.unseeded_operations}):
            self.inexact.append(
                f"The model draws random numbers with tf.random ({', '.join(unseeded)}), whose state can't be saved. "
                "Use keras.random with a keras.random.SeedGenerator kept on the layer."
            )

    def _attach(self) -> None:
        mode = self.config.training.compile
        self.feed.attach(self.step, mode, self.steps_worth_holding)
        if mode != "eager":
            self.feed.warm_up()
            if "validation" in self.data.splits:
                self.scorer.feed("validation").warm_up()
