"""Giving each loss and metric its labels and predictions in the format that it needs."""

import enum
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from runner.compat.layers import keras_mask
from runner.compat.metrics import has_from_logits
from runner.data.spec import Target
from runner.errors import bad_setting

Term = tuple[Any, Any]  # a total and its weight


class LabelFormat(enum.Enum):
    NATIVE = "class indices, and the outputs in the model's own layout"
    SPARSE = "class indices, and a column for each class"
    CATEGORICAL = "one-hot labels, and a column for each class"
    ELEMENTWISE = "labels in the shape of the outputs"
    MARGIN = "labels of -1 and 1 in the shape of the outputs"
    DECIDED = "class indices on both sides"


def format_of(instance: Any) -> LabelFormat:
    """Keras's names are systematic enough to tell what each class takes. A subclass takes what its parent does."""
    names = [kind.__name__ for kind in type(instance).__mro__ if kind.__module__.startswith("keras.")]
    name = names[0] if names else "Loss"
    if name in ("Loss", "Metric", "Mean", "MeanMetricWrapper", "LossFunctionWrapper", "Circle"):
        return LabelFormat.NATIVE
    if name.startswith("Sparse"):
        return LabelFormat.SPARSE
    if "Categorical" in name or name.startswith("OneHot"):
        return LabelFormat.CATEGORICAL
    if name in ("IoU", "MeanIoU", "Accuracy"):
        return LabelFormat.DECIDED
    return LabelFormat.MARGIN if "Hinge" in name else LabelFormat.ELEMENTWISE


def takes_logits(instance: Any) -> bool:
    if any("Hinge" in kind.__name__ for kind in type(instance).__mro__):
        return True
    return has_from_logits(instance)


@dataclass(frozen=True)
class TargetBatch:
    """One batch of one target, beside the model's output for it."""

    target: Target
    gives_logits: bool
    labels: Any
    output: Any
    weights: Any  # sample weights times the mask, or None

    @property
    def probabilities(self) -> Any:
        if self.gives_logits and self.target.activation:
            return keras.activations.get(self.target.activation)(self.output)
        return self.output

    def in_format(self, label_format: LabelFormat, logits: bool) -> tuple[Any, Any]:
        scores = self.output if logits else self.probabilities
        if self.target.task == "classification":
            return self._classes_in_format(label_format, scores, logits)
        if label_format is LabelFormat.DECIDED and self.target.task == "multilabel":
            return self.labels, tf.cast(scores > 0.5, tf.float32)
        return self.labels, scores

    def _classes_in_format(self, label_format: LabelFormat, scores: Any, logits: bool) -> tuple[Any, Any]:
        if label_format is LabelFormat.DECIDED:
            threshold = 0.0 if self.gives_logits else 0.5
            decided = self.output[..., 0] > threshold if self.target.is_binary else tf.argmax(self.output, -1)
            return self.labels, tf.cast(decided, tf.int32)
        if label_format in (LabelFormat.SPARSE, LabelFormat.CATEGORICAL) and self.target.is_binary:
            scores = tf.concat([tf.zeros_like(scores) if logits else 1 - scores, scores], -1)
        if label_format is LabelFormat.SPARSE or (label_format is LabelFormat.NATIVE and self.target.is_multiclass):
            return self.labels, scores
        labels = tf.one_hot(self.labels, scores.shape[-1]) if scores.shape[-1] > 1 else _floats(self.labels)[..., None]
        return (2 * labels - 1 if label_format is LabelFormat.MARGIN else labels), scores

    def in_units(self) -> "TargetBatch":
        return replace(self, labels=self.target.in_units(self.labels), output=self.target.in_units(self.output))

    def weighted_by(self, weights: Any) -> "TargetBatch":
        return replace(self, weights=product(self.weights, weights))


def score(target: Target, gives_logits: bool, labels: Any, output: Any, weights: Any) -> TargetBatch:
    """Line the shapes up, so that nothing is ever broadcast into a wrong value."""
    if weights is not None and weights.shape.rank > 1 and weights.shape[-1] == 1:
        weights = weights[..., 0]
    weights = product(weights, keras_mask(output))
    if target.task == "custom":
        return TargetBatch(target, gives_logits, labels, tf.nest.map_structure(_single_precision, output), weights)
    output = _floats(output)
    if target.task == "classification":
        labels = tf.cast(labels[..., 0] if labels.shape.rank > len(target.shape) + 1 else labels, tf.int32)
        wanted = (*labels.shape, target.outputs)
        if target.shape:  # a negative label marks a position that doesn't count
            weights, labels = product(weights, labels >= 0), tf.maximum(labels, 0)
    else:
        labels = _floats(labels)
        labels = (
            labels[..., None] if labels.shape.rank in (1, output.shape.rank - 1) and _ends_in_one(output) else labels
        )
        wanted = tuple(labels.shape) if labels.shape.rank > 1 else (None, 1)
    if wanted[-1] == 1 and output.shape.rank == len(wanted) - 1:
        output = output[..., None]
    _require_shape(output, wanted, target)
    if weights is not None and weights.shape.rank == output.shape.rank and target.task != "classification":
        labels, output = labels[..., None], output[..., None]  # a weight for each value: keep the last axis unreduced
    return TargetBatch(target, gives_logits, labels, output, weights)


def weighted_total(values: Any, weights: Any, rows: Any) -> Term:
    """Σ weight × value and Σ weight. Keras's own reduction would divide by the number of entries instead."""
    values = _floats(values)
    if weights is None:
        return (values * rows, rows) if values.shape.rank == 0 else (tf.reduce_sum(values), _floats(tf.size(values)))
    if weights.shape.rank > values.shape.rank:
        shapes = f"values of the shape {values.shape}, which can't take weights or a mask of the shape {weights.shape}"
        raise bad_setting(("training", "loss"), f"a loss or a metric gives {shapes}. Return a value for each weight.")
    weights = spread(weights, values)
    return tf.reduce_sum(tf.math.multiply_no_nan(values, weights)), tf.reduce_sum(weights)


def product(first: Any, second: Any) -> Any:
    """Two sets of weights as one. Either may be None, or lack the other's trailing axes."""
    if first is None or second is None:
        either = second if first is None else first
        return None if either is None else _floats(either)
    low, high = sorted((_floats(first), _floats(second)), key=lambda each: each.shape.rank)
    return _padded(low, high.shape.rank) * high


def spread(weights: Any, like: Any) -> Any:
    return tf.broadcast_to(_padded(weights, like.shape.rank), tf.shape(like))


def _padded(tensor: Any, rank: int) -> Any:
    return tensor[(..., *[None] * (rank - tensor.shape.rank))] if rank > tensor.shape.rank else tensor


def _floats(tensor: Any) -> Any:
    return tf.cast(tensor, tf.float32)


def _single_precision(tensor: Any) -> Any:
    return _floats(tensor) if tensor.dtype.is_floating else tensor


def _ends_in_one(output: Any) -> bool:
    return bool(output.shape.rank == 1 or output.shape[-1] == 1)


def _require_shape(output: Any, wanted: tuple[int | None, ...], target: Target) -> None:
    if not output.shape[1:].is_compatible_with(wanted[1:]):
        found = f"the model gives {tuple(output.shape[1:])} for each example"
        needed = f"the data needs {wanted[1:]} ({target.describe()})"
        raise bad_setting(("model",), f"{found}, but {needed}. Make the last layer spec.outputs wide.")
