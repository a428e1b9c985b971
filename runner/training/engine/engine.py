"""The model with its compiled steps: all that the loop needs from TensorFlow."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.config.checking import Checker
from runner.config.schema import MAX_STEPS_PER_CALL, Config, Mode
from runner.config.user_code import is_users_fault
from runner.data.prepare import PreparedData
from runner.errors import RunnerError, bad_setting, first_lines
from runner.models.building import build_model, dtype_policy
from runner.models.keras_objects import make_layer
from runner.training.engine import modes
from runner.training.engine.feeds import ArrayFeed, Feed, StreamFeed, make_feed
from runner.training.engine.heads import make_heads
from runner.training.engine.init_from import copy_weights
from runner.training.engine.metrics import Running, direction_of, make_metric
from runner.training.engine.objective import Objective, Sheet
from runner.training.engine.optimizers import make_optimizer
from runner.training.engine.requirements import require_settings_used
from runner.training.engine.steps import FETCHES, Steps
from runner.training.engine.tallies import exact_auc
from runner.training.engine.tracing import TracedStep
from runner.training.engine.variables import Variables, global_seed_variables, preserved
from runner.training.pace import Pace
from runner.training.readings import Means, Readings

_OUTPUT_BYTES = 2**26  # of fetched outputs, held until hooks observe them
_SCORING_ROWS = 1024


class Engine:
    def __init__(self, config: Config, data: PreparedData, note: Callable[[str], None], from_start: bool) -> None:
        self.config, self.data = config, data
        self.inexact: list[str] = []
        self.optimizer = make_optimizer(config, Checker(config.document, note))
        self.objective = Objective(make_heads(config, data))
        self.model = build_model(config.architecture, data.spec, config.seed, config.training.dtype_policy)
        augment = [make_layer(entry, ("data", "augment", i)) for i, entry in enumerate(data.source.augment)]
        self.steps = Steps(self.model, self.optimizer, self.objective, data.spec, augment)
        # Before the optimizer is built, since some copy the weights then.
        if from_start and config.training.init_from:
            copy_weights(self.model, config.training.init_from, config.training.init_skip)
        if self.model.built and self.model.trainable_weights:
            self.optimizer.build(self.model.trainable_weights)
        self._note = note
        self._global_seed = global_seed_variables()
        self._cleanup = ExitStack()
        self._scorers: dict[str, tuple[Feed, Pace]] = {}
        self.feed = self._make_feed("train")
        self.step = self._trace(self.steps.train, self.feed)
        scored = next((split for split in ("validation", "test") if split in data.splits), None)
        self._scoring_step = self._scorer(scored)[0].step if scored else None
        require_settings_used(config, self.steps, self.step, self._scoring_step)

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
        self.step = self._trace(self.steps.train, self.feed)

    def compile(self) -> None:
        """Settle how the step is run. Fills in the config's `compile`."""
        training = self.config.training
        asked = training.compile
        if asked == "auto":
            training.compile = modes.choose_mode(
                self.step.operations, self.feed.length, isinstance(self.feed, StreamFeed)
            )
        if modes.needs_determinism(self.step.operations):
            self._cleanup.enter_context(modes.deterministic_operations())
        self._collect_variables()
        try:
            self._attach()
        except tf.errors.OpError as error:
            if training.compile != "xla":
                raise self._explained(error) from error
            if asked == "xla":
                cause = f"XLA can't compile this step: {first_lines(error)[:300]}. Use `graph`."
                raise bad_setting(("training", "compile"), cause) from error
            training.compile = "graph"
            self._attach()

    def train(self, rates: list[float]) -> Readings:
        with self.explaining_failures():
            return self.feed.run(rates)

    def seek(self, epoch: int, batch: int) -> None:
        with self.explaining_failures():
            self.feed.seek(epoch, batch)

    def training_metrics(self, means: Means) -> dict[str, float]:
        """From the means of the steps so far, and from the metrics that keep their own state."""
        return self._metrics(means, self.step.sheet.running if means else {})

    def means_only(self, means: Means) -> dict[str, float]:
        return self._metrics(means, {})

    def reset_training_metrics(self) -> None:
        for metric in self.step.sheet.running.values():
            metric.reset_state()

    def evaluate(self, split: str, interrupted: Callable[[], bool]) -> dict[str, float] | None:
        """Score a split, and change nothing. None if interrupted."""
        feed, pace = self._scorer(split)
        running = feed.step.sheet.running
        state = [variable.value for metric in running.values() for variable in metric.variables]
        means: Means = {}
        arrays: dict[str, list[Any]] = {}
        with self.explaining_failures(), preserved(self.variables.seeds + state), self.variables.averaged():
            for metric in running.values():
                metric.reset_state()
            feed.seek(1, 0)
            while not feed.exhausted:
                if interrupted():
                    return None
                started = time.perf_counter()
                readings = feed.run([0.0] * pace.steps)
                pace.update(len(readings), time.perf_counter() - started)
                readings.add_to(means)
                for name, pieces in readings.arrays.items():
                    arrays.setdefault(name, []).extend(pieces)
            return self._metrics(means, running, _areas(arrays))

    def metric_names(self, split: str) -> tuple[str, ...]:
        step = self.step if split == "train" else self._scoring_step
        return () if step is None else tuple(self._in_order(_names_in(step.sheet)))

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
        with preserved(self.variables.seeds):
            yield
        if float(self.optimizer.learning_rate) != before[0]:
            raise RunnerError(
                f"{who} set the optimizer's rate, which each step sets anew. Use context.scale_learning_rate."
            )
        if list(map(id, self.model.trainable_weights)) != before[1]:
            mend = "Train in two runs instead, the second with training.init_from"
            raise RunnerError(f"{who} froze or unfroze layers, which a compiled step can't follow. {mend}.")

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            if is_users_fault(error):
                raise
            raise self._explained(error) from error

    def _explained(self, error: Any) -> RunnerError:
        if isinstance(error, tf.errors.ResourceExhaustedError):
            return out_of_memory(self.config)
        return RunnerError(f"TensorFlow failed: {first_lines(error)}")

    def _make_feed(self, split: str) -> Feed:
        seed = self.config.seed if split == "train" else None
        feed = make_feed(self.data.splits[split], self.config.training.batch_size, seed)
        self._cleanup.callback(feed.close)
        return feed

    def _trace(self, function: Callable[..., Sheet], feed: Feed) -> TracedStep:
        eager = self.config.training.compile == "eager"
        step = TracedStep(function, feed.batch_spec, self._watched_weights, eager)
        with dtype_policy(self.config.training.dtype_policy):
            try:
                step.trace()  # also in eager mode: only a trace finds every variable
            except RunnerError:
                raise
            except Exception as error:
                if eager:
                    self._run_untraced(step, feed)
                elif is_users_fault(error) or not isinstance(error, ValueError | TypeError | NotImplementedError):
                    raise
                else:
                    raise bad_setting(("model",), f"the model doesn't fit the data: {first_lines(error)}") from error
        return step

    def _run_untraced(self, step: TracedStep, feed: Feed) -> None:
        """Learn what a step measures by running it once, and then undo that."""
        everything = [*self.model.variables, *self.optimizer.variables]
        with preserved([each.value for each in everything] + self._global_seed):
            step(feed.peek(), tf.zeros(()))
        for metric in step.sheet.running.values():
            metric.reset_state()
        self._note("The step can't be traced, so checkpoints hold only the variables that Keras tracks.")

    def _watched_weights(self) -> list[Any]:
        """Not embeddings: a step touches few of their rows. A bad row shows in the loss, and in any save."""
        return [each.value for each in self.model.trainable_weights if each.name != "embeddings"]

    def _scorer(self, split: str) -> tuple[Feed, Pace]:
        """Scoring runs as a graph even under XLA: it is a small part of the time, and compiling it isn't."""
        if split not in self._scorers:
            feed = self._make_feed(split)
            alike = [other for other, _ in self._scorers.values() if other.batch_spec == feed.batch_spec]
            if alike and isinstance(feed, ArrayFeed) and isinstance(alike[0], ArrayFeed):
                feed.resize(alike[0].batch_size)
                feed.share(alike[0])
            else:
                step = self._trace(self.steps.evaluate, feed)
                if isinstance(feed, ArrayFeed) and step.sheet.row_by_row and not self._has_fixed_batch():
                    # Without a backward pass, several times the rows fit in the memory of a training step.
                    feed.resize(max(feed.batch_size, min(8 * feed.batch_size, _SCORING_ROWS)))
                feed.attach(step, "eager" if self.config.training.compile == "eager" else "graph")
            self._scorers[split] = (feed, Pace(MAX_STEPS_PER_CALL))
        return self._scorers[split]

    def _has_fixed_batch(self) -> bool:
        inputs = self.model.inputs if isinstance(self.model, keras.Function | keras.Sequential) else ()
        return any(each.shape[0] is not None for each in inputs)

    def _collect_variables(self) -> None:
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
            if "validation" in self._scorers:
                self._scorers["validation"][0].warm_up()

    def _metrics(self, means: Means, running: dict[str, Any], more: dict[str, float] | None = None) -> dict[str, float]:
        values = self.objective.combine({name: mean.total / mean.weight for name, mean in means.items() if mean.weight})
        values |= {name: float(metric.result()) for name, metric in running.items()} | (more or {})
        return {name: values[name] for name in self._in_order(list(values))}

    def _in_order(self, names: list[str]) -> list[str]:
        """The loss, then the metrics as the config lists them, then the rest."""
        listed = ["loss", *(name for head in self.objective.heads for name in head.metrics)]
        return [name for name in dict.fromkeys((*listed, *names)) if name in names]


@contextmanager
def explaining_memory(config: Config) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise out_of_memory(config) from error


def out_of_memory(config: Config) -> RunnerError:
    return RunnerError(
        f"Out of memory: the model, or a batch of {config.training.batch_size}, is too big for this machine. Make the "
        "model smaller, or lower training.batch_size; optimizer.gradient_accumulation_steps makes up for that."
    )


def _names_in(sheet: Sheet) -> list[str]:
    areas = [name.removesuffix("/scores") for name in sheet.arrays if name.endswith("/scores") and not sheet.training]
    return [name for name in (*sheet.terms, *sheet.running, *areas) if not name.startswith("_")]


def _areas(arrays: dict[str, list[Any]]) -> dict[str, float]:
    names = [name.removesuffix("/scores") for name in arrays if name.endswith("/scores")]
    parts = ("labels", "scores", "weights")
    return {name: exact_auc(*(np.concatenate(arrays[f"{name}/{part}"]) for part in parts)) for name in names}
