"""One training step and one evaluation step, honouring whatever the model overrides."""

import inspect
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from runner.data.spec import ONLY, DataSpec, unnamed
from runner.data.splits import Tree
from runner.errors import bad_setting, first_lines
from runner.models.building import overrides
from runner.training.engine.forms import product
from runner.training.engine.heads import Head
from runner.training.engine.objective import Objective, Sheet, output_for

FETCHES = ("gradient_norm", "weight_norm", "outputs")
_MODEL = ("model", "name")


class Steps:
    def __init__(
        self, model: keras.Model, optimizer: Any, objective: Objective, spec: DataSpec, augment: list[Any]
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.objective = objective
        self.spec = spec
        self.augment = augment
        self.fetches: set[str] = set()
        self.own_train_step = overrides(model, "train_step")
        self.own_test_step = overrides(model, "test_step")
        self.own_loss = overrides(model, "compute_loss")
        self._compile()

    def train(self, batch: Tree, rate: Any) -> Sheet:
        self.optimizer.learning_rate = rate
        x, y, weights = self._begin(batch, training=True)
        if self.own_train_step:
            self._run_own_step("train_step", x, y, self._with_class_weights(batch))
        else:
            self._run_train_step(x, y, weights)
        if "weight_norm" in self.fetches:
            self.objective.sheet.fetched["weight_norm"] = _norm([each.value for each in self.model.trainable_weights])
        return self.objective.sheet

    def evaluate(self, batch: Tree, rate: Any) -> Sheet:
        x, y, weights = self._begin(batch, training=False)
        if self.own_test_step:
            self._run_own_step("test_step", x, y, weights)
        else:
            outputs = self.model(x, training=False)
            self.objective.record_loss(self._loss(x, y, outputs, weights))
            self._measure(x, y, outputs, weights)
        return self.objective.sheet

    def _compile(self) -> None:
        """Give the model what its own methods expect to find on it."""
        own_step = self.own_train_step or self.own_test_step
        losses = self.objective.keras_losses() if own_step or self.own_loss else {}
        metrics = self.objective.keras_metrics() if own_step else {}
        try:
            self.model.compile(optimizer=self.optimizer, jit_compile=False, auto_scale_loss=False, **losses, **metrics)
        except TypeError as error:
            if not overrides(self.model, "compile"):
                raise
            cause = f"the model's own compile() doesn't take Keras's arguments ({first_lines(error)})"
            raise bad_setting(_MODEL, f"{cause}. Make further optimizers in __init__; they are checkpointed.") from None

    def _begin(self, batch: Tree, training: bool) -> tuple[Any, Any, Any]:
        inputs = batch["x"]
        rows = tf.cast(tf.shape(next(iter(inputs.values())))[0], tf.float32)
        self.objective.sheet = Sheet(rows, training)
        if self.spec.scale is not None:
            inputs = {name: tf.cast(x, tf.float32) * self.spec.scale for name, x in inputs.items()}
        # Here rather than in a pipeline, where prefetching would run the layers' seeds ahead of the step.
        for layer in self.augment if training else ():
            inputs = {name: layer(x, training=True) for name, x in inputs.items()}
        return unnamed(inputs), unnamed(batch["y"]) if batch["y"] else None, unnamed(batch["w"]) if batch["w"] else None

    def _run_train_step(self, x: Any, y: Any, weights: Any) -> None:
        sheet = self.objective.sheet
        with tf.GradientTape() as tape:
            outputs = self.model(x, training=True)
            loss = self._loss(x, y, outputs, weights)
            scaled = self.optimizer.scale_loss(loss)
        variables = self.model.trainable_weights
        gradients = tape.gradient(scaled, variables)
        if all(gradient is None for gradient in gradients):
            raise bad_setting(_MODEL, "the loss depends on no trainable weight, so there is nothing to train.")
        if "gradient_norm" in self.fetches:
            sheet.fetched["gradient_norm"] = _norm(gradients) / self.optimizer.scale_loss(tf.ones(()))
        if "outputs" in self.fetches:
            named = outputs if isinstance(outputs, Mapping) else dict(enumerate(tf.nest.flatten(outputs)))
            sheet.arrays |= {f"outputs/{name}": each for name, each in named.items()}
        self.objective.record_loss(loss)
        self._measure(x, y, outputs, weights)
        self.optimizer.apply(gradients, variables)

    def _loss(self, x: Any, y: Any, outputs: Any, weights: Any) -> Any:
        sheet = self.objective.sheet
        if self.own_loss:
            sheet.row_by_row = False
            takes_training = "training" in inspect.signature(self.model.compute_loss).parameters
            return self.model.compute_loss(
                x, y, outputs, weights, **({"training": sheet.training} if takes_training else {})
            )
        added = self.model.losses
        sheet.row_by_row &= len(added) == sum(each.regularizer is not None for each in self.model.trainable_weights)
        parts = [tf.reduce_sum(tf.cast(each, tf.float32)) for each in added]
        for head in (head for head in self.objective.heads if head.loss):
            loss = self.objective.head_loss(head, *self._parts_for(head, y, outputs, weights))
            parts.append(loss if head.loss_weight == 1 else head.loss_weight * loss)
        if not sheet.losses and sheet.row_by_row:
            cause = "The model's train_step needs a test_step beside it" if self.own_train_step else "Name one"
            raise bad_setting(("training", "loss"), f"there is no loss, and the model adds none. {cause}.")
        return sum(parts[1:], parts[0])

    def _parts_for(self, head: Head, y: Any, outputs: Any, weights: Any) -> tuple[Any, Any, Any]:
        if head.name == ONLY:
            return y, outputs, weights
        return y[head.name], output_for(head.name, outputs, self.model), (weights or {}).get(head.name)

    def _measure(self, x: Any, y: Any, outputs: Any, weights: Any) -> None:
        for head in (head for head in self.objective.heads if head.metrics):
            self.objective.measure(head, *self._parts_for(head, y, outputs, weights))
        if overrides(self.model, "compute_metrics"):
            self._take_logs(self.model.compute_metrics(x, y, outputs, weights))
        elif not self.own_train_step:  # whose trackers nothing here would update
            self._take_trackers()

    def _with_class_weights(self, batch: Tree) -> Any:
        """A model's own step gets them as sample weights, as it does from `fit`."""
        weights = dict(batch["w"])
        for head in (head for head in self.objective.heads if head.class_weights):
            labels = tf.maximum(tf.cast(batch["y"][head.name], tf.int32), 0)
            weights[head.name] = product(weights.get(head.name), tf.gather(head.class_weights, labels))
        return unnamed(weights) if weights else None

    def _run_own_step(self, method: str, x: Any, y: Any, weights: Any) -> None:
        self.objective.model_feeds_metrics = True
        try:
            logs = getattr(self.model, method)(keras.utils.pack_x_y_sample_weight(x, y, weights))
        finally:
            self.objective.model_feeds_metrics = False
        if not isinstance(logs, Mapping) or "loss" not in logs:
            raise bad_setting(_MODEL, f"the model's {method} must return a dict with a 'loss'.")
        self.objective.record_loss(tf.reduce_mean(logs["loss"]))
        self._take_logs(logs)

    def _take_logs(self, logs: Mapping[str, Any]) -> None:
        """Keras's trackers give running means. Emptied after every step, they give the step's own values."""
        sheet = self.objective.sheet
        sheet.row_by_row = False
        for metric in self.model.metrics:
            if not _is_mean(metric) and tf.is_tensor(logs.get(metric.name)) and metric.name != "loss":
                sheet.running[metric.name] = metric
        for name, value in _flat_logs(logs).items():
            if name not in sheet.running and name not in sheet.terms:
                sheet.add_mean(name, tf.reduce_mean(tf.cast(value, tf.float32)))
        self._empty_trackers()

    def _take_trackers(self) -> None:
        """Report the metrics that the model's layers, or its compute_loss, update."""
        sheet = self.objective.sheet
        for metric in self.model.metrics:
            if metric.name in sheet.terms or not metric.variables:
                continue
            sheet.row_by_row = False
            if _is_mean(metric):
                sheet.terms[metric.name] = tuple(tf.cast(each, tf.float32) * 1 for each in (metric.total, metric.count))
            else:
                sheet.running[metric.name] = metric
        if not sheet.row_by_row:
            self._empty_trackers()

    def _empty_trackers(self) -> None:
        for metric in self.model.metrics:
            if self.objective.sheet.running.get(metric.name) is not metric:
                metric.reset_state()


def _is_mean(metric: Any) -> bool:
    return isinstance(metric, keras.metrics.Mean) and type(metric).result is keras.metrics.Mean.result


def _flat_logs(logs: Mapping[str, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in logs.items():
        flat.update(_flat_logs(value) if isinstance(value, Mapping) else {name: value})
    return flat


def _norm(tensors: list[Any]) -> Any:
    """Sparse gradients are made dense first, since a row can occur in them more than once."""
    return tf.linalg.global_norm(
        [tf.cast(tf.convert_to_tensor(each), tf.float32) for each in tensors if each is not None]
    )
