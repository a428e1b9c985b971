"""The model with its compiled steps: all that the loop needs from TensorFlow."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import tensorflow as tf

from runner.config.checking import Checker
from runner.config.schema import MAX_STEPS_PER_CALL, Config, Mode, Named
from runner.data.prepare import PreparedData
from runner.data.spec import DataSpec
from runner.data.splits import Share
from runner.errors import KeyPath, RunnerError, bad_setting, first_lines
from runner.models.building import build_model
from runner.models.keras_objects import make_layer
from runner.models.layer_state import model_variables, normalizers, refresh_constants, vocabulary_layers
from runner.models.weights import assign_all, fits
from runner.rundir.checkpoints import Checkpoint
from runner.training.engine import modes
from runner.training.engine.array_feed import ArrayFeed
from runner.training.engine.failures import explained, explaining_failures
from runner.training.engine.feeds import make_feed
from runner.training.engine.heads import add_class_weights, make_heads
from runner.training.engine.init_from import copy_weights
from runner.training.engine.memory import refusing_oversized_weights, require_batch_fits
from runner.training.engine.metrics import Running, direction_of, make_metric
from runner.training.engine.objective import Objective
from runner.training.engine.optimizers import make_optimizer
from runner.training.engine.requirements import require_settings_used
from runner.training.engine.scorer import Scorer
from runner.training.engine.shortcuts import hashed_dropout
from runner.training.engine.steps import FETCHES, Steps
from runner.training.engine.tracer import Tracer
from runner.training.engine.variables import Variables, global_seed_variables, preserved
from runner.training.readings import Means, Readings

_BUILT_LATE = (
    "Some layers are built only inside the model's own step, so load_model, evaluate, predict and export can't restore "
    "them. Build them in __init__."
)
_OUTPUT_BYTES = 2**26  # of fetched outputs, held until hooks observe them


class Engine:
    def __init__(
        self, config: Config, data: PreparedData, note: Callable[[str], None], checkpoint: Checkpoint | None
    ) -> None:
        self.config, self.data = config, data
        self.inexact: list[str] = []
        self.optimizer = make_optimizer(config, Checker(config.document, note))
        self.objective = Objective(make_heads(config, data.spec))
        if config.training.class_weights:
            add_class_weights(self.objective.heads, config.training.class_weights, data)
        with refusing_oversized_weights():
            self.model = build_model(config.architecture, data.spec, config.seed, config.training.dtype_policy)
        augment = [
            _augmentation(entry, ("data", "augment", i), data.spec) for i, entry in enumerate(data.source.augment)
        ]
        self.steps = Steps(self.model, self.optimizer, self.objective, data.spec, augment)
        self._set_first_weights(checkpoint)
        if self.model.built and self.model.trainable_weights:
            self.optimizer.build(self.model.trainable_weights)
        built_variables = len(self.model.variables)
        self._global_seed = global_seed_variables()
        self._cleanup = ExitStack()
        self._tracer = Tracer(config, self.model, self.optimizer, self._global_seed, note)
        self.scorer = self._cleanup.enter_context(closing(Scorer(config, self.steps, data.splits, self._tracer)))
        self.feed = self._cleanup.enter_context(
            closing(make_feed(data.splits["train"], config.training.batch_size, config.seed, Share()))
        )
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
        return modes.accelerators()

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
                twin = make_metric(head.requests[name])[0]
                assert isinstance(twin, Running)
                self.objective.twins[name] = twin
        self.step = self._tracer.trace(self.steps.train, self.feed)

    def compile(self) -> None:
        """Settle how the step is run. Fills in the config's `compile`."""
        training = self.config.training
        asked = training.compile
        if asked == "auto":
            suits = isinstance(self.feed, ArrayFeed) and modes.suits_xla(self.step.operations, self.feed.length)
            training.compile = "xla" if suits else "graph"
        if modes.needs_determinism(self.step.operations):
            self._cleanup.enter_context(modes.deterministic_operations())
        if self.step.graph is not None and isinstance(self.feed, ArrayFeed) and not self.accelerators:
            require_batch_fits(self.step.graph, min(training.batch_size, len(self.feed.split)))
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

    def train(self, rates: list[float]) -> Readings:
        with explaining_failures(self.config):
            return self.feed.run(rates)

    def seek(self, epoch: int, batch: int) -> None:
        with explaining_failures(self.config):
            self.feed.seek(epoch, batch)

    def training_metrics(self, means: Means) -> dict[str, float]:
        """From the means of the steps so far, and from the metrics that keep their own state."""
        return self.objective.report(means, self.step.sheet.running if means else {})

    def means_only(self, means: Means) -> dict[str, float]:
        return self.objective.report(means, {})

    def reset_training_metrics(self) -> None:
        for metric in self.step.sheet.running.values():
            metric.reset_state()

    def evaluate(self, split: str, interrupted: Callable[[], bool]) -> dict[str, float] | None:
        """Score a split, and change nothing. None if interrupted."""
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
        """Put the seeds back afterwards, and refuse changes that the compiled step would ignore."""
        before = float(self.optimizer.learning_rate), list(map(id, self.model.trainable_weights))
        constants = self._traced_constants()
        with preserved(self.variables.seeds):
            yield
        if any(now is not then for now, then in zip(self._traced_constants(), constants, strict=True)):
            raise RunnerError(f"{who} adapted a layer, which a compiled step can't follow. Adapt it where it is made.")
        if float(self.optimizer.learning_rate) != before[0]:
            raise RunnerError(
                f"{who} set the optimizer's rate, which each step sets anew. Use context.scale_learning_rate."
            )
        if list(map(id, self.model.trainable_weights)) != before[1]:
            mend = "Train in two runs instead, the second with training.init_from"
            raise RunnerError(f"{who} froze or unfroze layers, which a compiled step can't follow. {mend}.")

    def _set_first_weights(self, checkpoint: Checkpoint | None) -> None:
        """Before the optimizer is built, since some copy the weights, and before a trace fixes any constants."""
        training, variables = self.config.training, model_variables(self.model)
        if checkpoint is None and training.init_from:
            copy_weights(self.model, self.data.spec, training.init_from, training.init_skip)
        elif checkpoint and normalizers(self.model) and fits(variables, checkpoint.arrays["model"]):
            assign_all(variables, checkpoint.arrays["model"], "model")
        refresh_constants(self.model)

    def _traced_constants(self) -> list[Any]:
        tables = (layer.lookup_table for layer in self._vocabulary_layers)
        return [*tables, *(layer.mean for layer in self._normalizers)]

    def _collect_variables(self) -> None:
        self._normalizers, self._vocabulary_layers = normalizers(self.model), vocabulary_layers(self.model)
        steps = [step for step in (self.step, self._scoring_step) if step]
        of_metrics = [each for metric in self.step.sheet.running.values() for each in metric.variables]
        captured = [each for step in steps for each in step.captured_variables]
        scratch = [each for twin in self.objective.twins.values() for each in twin.metric.variables]
        self.variables = Variables(self.model, self.optimizer, [*self._global_seed, *of_metrics, *captured], scratch)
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


def _augmentation(entry: Named, path: KeyPath, spec: DataSpec) -> Any:
    """Keras's colour layers assume pixels up to 255, and would silently wash out or clip any others."""
    return make_layer(entry, path, value_range=(0.0, 255 * spec.scale)) if spec.scale else make_layer(entry, path)
