"""One training step and one evaluation step, honouring whatever the model overrides."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import keras
import tensorflow as tf

from runner.data.spec import UNNAMED, DataSpec, named, unnamed
from runner.data.splits import Batch
from runner.engine.features import features_in
from runner.engine.objective.augmentation import augmented
from runner.engine.objective.heads import Head
from runner.engine.objective.label_formats import as_floats, product, weights_by_class
from runner.engine.objective.objective import Objective, StepLog, output_for
from runner.engine.replicas.replicas import Replicas
from runner.engine.steps.trackers import Trackers
from runner.errors import bad_setting, first_lines
from runner.models.building import has_forward_pass, overrides, teacher_of, training_penalties
from runner.models.front import front_of

Tensors: TypeAlias = "tf.Tensor | Mapping[str, tf.Tensor] | None"  # a part of a batch, or a model's outputs

FETCHES = ("gradient_norm", "weight_norm", "outputs")
_MODEL = ("model", "name")


class Steps:
    """The steps of a model whose optimizer, losses and metrics come from the config."""

    follows_fit = False  # whether the values are to be those of `model.fit`
    takes_rate = True  # whether `train` applies the rate that it is given

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        objective: Objective,
        spec: DataSpec,
        augment: list[keras.Layer],
        named: Mapping[str, keras.Optimizer] | None = None,
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.named = dict(named or {})  # the config's `optimizers`, the first of which is `optimizer`
        self.scaled: set[str] = set()  # those of them whose `scale_loss` the step has called
        self.objective = objective
        self.spec = spec
        self.augment = augment
        self.fetches: set[str] = set()
        self.replicas: Replicas | None = None
        self.own_train_step = overrides(model, "train_step")
        self.own_test_step = overrides(model, "test_step")
        self.own_loss = overrides(model, "compute_loss")
        # A model's own methods expect its real inputs.
        is_plain = not (self.own_train_step or self.own_test_step or self.own_loss or self.follows_fit)
        self.front = front_of(model) if is_plain else None
        self.trackers = Trackers(model, objective)
        self._compile()

    @property
    def run_optimizers(self) -> list[keras.Optimizer]:
        """The optimizers whose rates the run sets. A model may keep further ones of its own."""
        return [*self.named.values()] or [self.optimizer]

    @property
    def class_weights(self) -> dict[str, list[float]]:
        """The weight of each class in the training loss, for the targets that have any."""
        return {head.name: head.class_weights for head in self.objective.heads if head.class_weights}

    @property
    def rate_shape(self) -> tuple[int, ...]:
        """The shape of what `train` takes as its rate: a number, or one for each of several optimizers."""
        return (len(self.named),) if len(self.named) > 1 else ()

    def train(self, batch: Batch, rate: tf.Tensor) -> StepLog:
        """Train on a batch at a rate of `rate_shape`, and return what the step measured."""
        for optimizer, own in zip(self.run_optimizers, tf.unstack(rate) if self.rate_shape else [rate], strict=True):
            optimizer.learning_rate = own
        x, y, weights = self._begin(batch, training=True)
        with self.trackers.watching():
            if self.own_train_step:
                self._run_own_train_step(x, y, weights)
            else:
                self._run_train_step(x, y, weights)
        if "weight_norm" in self.fetches:
            self.objective.step_log.fetched["weight_norm"] = global_norm(
                [each.value for each in self.model.trainable_weights]
            )
        return self.objective.step_log

    def evaluate(self, batch: Batch, rate: tf.Tensor) -> StepLog:
        """Score a batch, and return what the step measured. The rate is there only to match `train`."""
        x, y, weights = self._begin(batch, training=False)
        if not (self.own_test_step or has_forward_pass(self.model)):
            fix = "Add a test_step, or set data.validation_fraction and data.test_fraction to 0"
            raise bad_setting(_MODEL, f"the model has neither call nor test_step, so it can't be scored. {fix}.")
        with self.trackers.watching():
            if self.own_test_step:
                self._run_own_step("test_step", x, y, weights)
            else:
                outputs = self._forward(x, training=False)
                self.objective.record_loss(self._loss(x, y, outputs, weights))
                self._measure(x, y, outputs, weights)
        return self.objective.step_log

    def fetchable(self, step_log: StepLog) -> tuple[str, ...]:
        """Return what a traced training step can give to hooks. A model's own keeps its gradients and outputs."""
        stateful = [name for head in self.objective.heads for name in head.stateful if name in step_log.stateful]
        extras = ("weight_norm",) if self.own_train_step else FETCHES
        return (*(name for name in step_log.terms if not name.startswith("_")), *stateful, *extras)

    def _compile(self) -> None:
        """Give the model what its own methods expect to find on it."""
        if self.named:
            self.model.optimizers = dict(self.named)
        for name, optimizer in self.named.items():
            vars(optimizer)["scale_loss"] = partial(self._scale_loss, name, optimizer.scale_loss)
        own_step = self.own_train_step or self.own_test_step
        losses = self.objective.keras_losses() if own_step or self.own_loss else {}
        metrics = self.objective.keras_metrics() if own_step else {}
        try:
            self.model.compile(optimizer=self.optimizer, jit_compile=False, auto_scale_loss=False, **losses, **metrics)
        except TypeError as error:
            if not overrides(self.model, "compile"):
                raise
            cause = f"the model's own compile() doesn't take Keras's arguments ({first_lines(error)})"
            raise bad_setting(_MODEL, f"{cause}. List its optimizers under `optimizers`.") from None

    def _scale_loss(self, name: str, scale_loss: Callable[[tf.Tensor], tf.Tensor], loss: tf.Tensor) -> tf.Tensor:
        self.scaled.add(name)
        return scale_loss(loss)

    def _begin(self, batch: Batch, training: bool) -> tuple[Tensors, Tensors, Tensors]:
        inputs = batch["x"]
        self.objective.begin(as_floats(tf.shape(next(iter(inputs.values())))[0]), training)
        batch = batch if features_in(inputs) else batch | {"x": self.spec.scale_inputs(inputs)}
        # Here rather than in a pipeline, where prefetching would run the layers' seeds ahead of the step.
        batch = augmented(batch, self.augment if training else (), self.spec)
        return (
            unnamed(batch["x"]),
            unnamed(batch["y"]) if batch["y"] else None,
            unnamed(batch["w"]) if batch["w"] else None,
        )

    def _forward(self, x: Tensors, training: bool) -> Tensors:
        if self.front and (features := features_in(x)):
            return self.front.rest(features, training=training)
        return self.model(x, training=training)

    def _run_train_step(self, x: Tensors, y: Tensors, weights: Tensors) -> None:
        step_log = self.objective.step_log
        with tf.GradientTape() as tape:
            outputs, loss = self._outputs_and_loss(x, y, weights)
            scaled = self.optimizer.scale_loss(loss)
        variables = self.model.trainable_weights
        gradients = tape.gradient(scaled, variables)
        if all(gradient is None for gradient in gradients):
            raise bad_setting(_MODEL, "the loss depends on no trainable weight, so there is nothing to train.")
        if "outputs" in self.fetches:
            by_name = outputs if isinstance(outputs, Mapping) else dict(enumerate(tf.nest.flatten(outputs)))
            step_log.arrays |= {f"outputs/{name}": each for name, each in by_name.items()}
        self.objective.record_loss(loss)
        self._measure(x, y, outputs, weights)
        if "gradient_norm" in self.fetches:
            whole = self.replicas.combined(gradients) if self.replicas else gradients
            step_log.fetched["gradient_norm"] = global_norm(whole) / tf.cast(
                self.optimizer.scale_loss(as_floats(1.0)), tf.float32
            )
        self.optimizer.apply(gradients, variables)

    def _outputs_and_loss(self, x: Tensors, y: Tensors, weights: Tensors) -> tuple[Tensors, tf.Tensor]:
        if not (teacher := teacher_of(self.model)):
            outputs = self._forward(x, training=True)
            return outputs, self._loss(x, y, outputs, weights)
        lesson = teacher(x, y, weights)
        unit = 1.0 if any(head.loss and head.loss.needs_units for head in self.objective.heads) else lesson.unit
        return lesson.outputs, self._loss(x, lesson.labels / unit, lesson.predicted / unit, lesson.weights)

    def _loss(self, x: Tensors, y: Tensors, outputs: Tensors, weights: Tensors) -> tf.Tensor:
        step_log = self.objective.step_log
        if self.own_loss:
            step_log.row_by_row = False
            takes_training = "training" in inspect.signature(self.model.compute_loss).parameters
            return self.model.compute_loss(
                x, y, outputs, weights, **({"training": step_log.training} if takes_training else {})
            )
        added = self.model.losses
        step_log.row_by_row &= len(added) == sum(each.regularizer is not None for each in self.model.trainable_weights)
        added = [*added, *training_penalties(self.model)] if step_log.training else added
        parts = [tf.reduce_sum(as_floats(each)) for each in added]
        heads = [head for head in self.objective.heads if head.loss]
        for head in heads:
            loss = self.objective.head_loss(head, *self._parts_for(head, y, outputs, weights))
            if self.replicas and step_log.training and len(heads) > 1:
                step_log.losses[head.name] = self.replicas.balanced(step_log.losses[head.name])
                loss = tf.math.divide_no_nan(*step_log.losses[head.name])
            parts.append(loss if head.loss_weight == 1 else head.loss_weight * loss)
        if not step_log.losses and step_log.row_by_row:
            cause = "The model's train_step needs a test_step beside it" if self.own_train_step else "Name one"
            raise bad_setting(("training", "loss"), f"there is no loss, and the model adds none. {cause}.")
        return sum(parts[1:], parts[0])

    def _parts_for(
        self, head: Head, y: Tensors, outputs: Tensors, weights: Tensors
    ) -> tuple[Tensors, Tensors, Tensors]:
        if head.name == UNNAMED:
            return y, outputs, weights
        return named(y)[head.name], output_for(head.name, outputs, self.model), (weights or {}).get(head.name)

    def _measure(self, x: Tensors, y: Tensors, outputs: Tensors, weights: Tensors) -> None:
        for head in (head for head in self.objective.heads if head.metrics):
            self.objective.measure(head, *self._parts_for(head, y, outputs, weights))
        if overrides(self.model, "compute_metrics"):
            self.trackers.take_logs(self.objective.step_log, self.model.compute_metrics(x, y, outputs, weights))
        else:
            self.trackers.take_updated(self.objective.step_log)

    def _run_own_train_step(self, x: Tensors, y: Tensors, given: Tensors) -> None:
        """Run the model's train_step, with class weights as sample weights, as `fit` passes them."""
        weights, plain = {} if given is None else named(given), self.objective.step_log.metric_weights
        for head in (head for head in self.objective.heads if head.class_weights):
            plain[head.name] = weights.get(head.name)
            weights[head.name] = product(
                plain[head.name], weights_by_class(head.class_weights or [], head.target, named(y)[head.name])
            )
        ignored = bad_setting(
            ("training", "class_weights"), "the model's train_step doesn't use them. They come as (x, y, weights)."
        )
        try:
            self._run_own_step("train_step", x, y, unnamed(weights) if weights else None)
        except ValueError as error:
            if plain and "too many values to unpack" in str(error):
                raise ignored from None
            raise
        if not tf.executing_eagerly() and not all(weights[name].consumers() for name in plain):
            raise ignored

    def _run_own_step(self, method: str, x: Tensors, y: Tensors, weights: Tensors) -> None:
        self.objective.step_log.model_feeds_metrics = True
        logs = getattr(self.model, method)(keras.utils.pack_x_y_sample_weight(x, y, weights))
        if self.named and isinstance(logs, Mapping) and "loss" not in logs:  # as a GAN has no single one
            parts = [tf.reduce_mean(as_floats(value)) for name, value in logs.items() if "loss" in name]
            logs = {"loss": tf.add_n(parts), **logs} if parts else logs
        if not isinstance(logs, Mapping) or "loss" not in logs:
            raise bad_setting(_MODEL, f"the model's {method} must return a dict with a 'loss'.")
        self.objective.record_loss(tf.reduce_mean(logs["loss"]))
        self.trackers.take_logs(self.objective.step_log, logs)


def global_norm(tensors: Sequence[tf.Tensor | None]) -> tf.Tensor:
    """Return the norm of all the tensors together.

    Sparse gradients are made dense first, since a row can occur in them more than once.
    """
    return tf.linalg.global_norm(
        [tf.cast(tf.convert_to_tensor(each), tf.float32) for each in tensors if each is not None]
    )
