"""Giving each loss and metric its labels and predictions in the format that it needs."""

import enum
from dataclasses import dataclass, replace

import keras
import tensorflow as tf

from runner.aliases import Tensor
from runner.data.spec import Target
from runner.errors import bad_setting
from runner.internals.layers import keras_mask
from runner.internals.metrics import has_from_logits
from runner.postprocessing.calibration import Calibration
from runner.postprocessing.threshold import Threshold, is_above, shift_to

WeightedSum = tuple[Tensor, Tensor]  # a total and its weight


class LabelFormat(enum.Enum):
    """What a loss or a metric takes."""

    NATIVE = "class indices, and the outputs in the model's own layout"
    SPARSE = "class indices, and a column for each class"
    CATEGORICAL = "one-hot labels, and a column for each class"
    ELEMENTWISE = "labels in the shape of the outputs"
    MARGIN = "labels of -1 and 1 in the shape of the outputs"
    DECIDED = "class indices on both sides"


def format_of(instance: object) -> LabelFormat:
    """Return the format that a loss or a metric takes, going by the name of its nearest Keras class."""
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


def takes_logits(instance: object) -> bool:
    """Whether a loss or a metric takes raw scores."""
    if any("Hinge" in kind.__name__ for kind in type(instance).__mro__):
        return True
    return has_from_logits(instance)


@dataclass(frozen=True)
class TargetBatch:
    """One batch of one target, beside the model's output for it."""

    target: Target
    gives_logits: bool
    labels: Tensor
    output: Tensor
    weights: Tensor | None  # sample weights times the mask
    soft_labels: Tensor | None = None  # [batch, ..., classes]; `labels` then holds the likeliest class

    @property
    def probabilities(self) -> Tensor:
        """The outputs after the task's softmax or sigmoid."""
        if self.gives_logits and self.target.activation:
            return keras.activations.get(self.target.activation)(self.output)
        return self.output

    def soft_in_format(self, label_format: LabelFormat, logits: bool) -> tuple[Tensor, Tensor]:
        """Return the soft labels with a column for each of the scores, and the scores."""
        assert self.soft_labels is not None
        scores = self.in_format(label_format, logits)[1]
        labels = self.soft_labels[..., -scores.shape[-1] :]
        return (2 * labels - 1 if label_format is LabelFormat.MARGIN else labels), scores

    def hardened(self) -> "TargetBatch":
        """Return the batch with each multilabel probability rounded to 0 or 1, for metrics that count."""
        return replace(self, labels=as_floats(self.labels > 0.5)) if self.target.task == "multilabel" else self

    def in_format(self, label_format: LabelFormat, logits: bool) -> tuple[Tensor, Tensor]:
        """Return the labels and the scores, which are the raw outputs with `logits` and otherwise probabilities."""
        scores = self.output if logits else self.probabilities
        if self.target.task == "classification":
            return self._classes_in_format(label_format, scores, logits)
        if label_format is LabelFormat.DECIDED and self.target.task == "multilabel":
            return self.labels, as_floats(scores > 0.5)
        return self.labels, scores

    def _classes_in_format(self, label_format: LabelFormat, scores: Tensor, logits: bool) -> tuple[Tensor, Tensor]:
        if label_format is LabelFormat.DECIDED:
            threshold = 0.0 if self.gives_logits else 0.5
            decided = self.output[..., 0] > threshold if self.target.is_binary else tf.argmax(self.output, -1)
            return self.labels, tf.cast(decided, tf.int32)
        if label_format in (LabelFormat.SPARSE, LabelFormat.CATEGORICAL) and self.target.is_binary:
            scores = tf.concat([tf.zeros_like(scores) if logits else 1 - scores, scores], -1)
        if label_format is LabelFormat.SPARSE or (label_format is LabelFormat.NATIVE and self.target.is_multiclass):
            return self.labels, scores
        labels = (
            as_floats(tf.one_hot(self.labels, scores.shape[-1]))
            if scores.shape[-1] > 1
            else as_floats(self.labels)[..., None]
        )
        return (2 * labels - 1 if label_format is LabelFormat.MARGIN else labels), scores

    def calibrated(self, calibration: Calibration) -> "TargetBatch":
        """Return the batch with its outputs calibrated."""
        return replace(self, output=calibration.of_output(self.output, self.target, self.gives_logits))

    def decided_at(self, threshold: Threshold) -> "TargetBatch":
        """Return the batch with outputs that only say which class the threshold chooses."""
        if isinstance(threshold, tuple):
            return self.calibrated(shift_to(threshold))
        is_positive = is_above(self.output, threshold, self.gives_logits)
        return replace(self, gives_logits=True, output=as_floats(tf.where(is_positive, 1, -1)))

    def in_units(self) -> "TargetBatch":
        """Return the batch with standardised values turned back into the target's units."""
        if self.target.std and self.target.outputs > 1 and self.output.shape[-1] == 1:  # a weight for each value
            labels, output = (self.target.in_units(each[..., 0])[..., None] for each in (self.labels, self.output))
            return replace(self, labels=labels, output=output)
        return replace(self, labels=self.target.in_units(self.labels), output=self.target.in_units(self.output))

    def weighted_by(self, weights: Tensor) -> "TargetBatch":
        """Return the batch with further weights."""
        return replace(self, weights=product(self.weights, weights))


def score(target: Target, gives_logits: bool, labels: Tensor, output: Tensor, weights: Tensor) -> TargetBatch:
    """Return labels, outputs and weights with their shapes lined up, so that nothing is broadcast wrongly."""
    if weights is not None and weights.shape.rank > 1 and weights.shape[-1] == 1:
        weights = weights[..., 0]
    weights = product(weights, keras_mask(output))
    if target.task == "custom":
        return TargetBatch(target, gives_logits, labels, tf.nest.map_structure(_in_precision, output), weights)
    output, soft = as_floats(output), None
    if target.task == "classification":
        soft = class_distribution(target, labels)
        labels = _class_indices(target, labels) if soft is None else tf.argmax(soft, -1, tf.int32)
        wanted = (*labels.shape, target.outputs)
        if target.shape:  # a negative label marks a position that doesn't count
            weights, labels = product(weights, labels >= 0), tf.maximum(labels, 0)
    else:
        labels = as_floats(labels)
        labels = (
            labels[..., None] if labels.shape.rank in (1, output.shape.rank - 1) and _ends_in_one(output) else labels
        )
        wanted = tuple(labels.shape) if labels.shape.rank > 1 else (None, 1)
    if wanted[-1] == 1 and output.shape.rank == len(wanted) - 1:
        output = output[..., None]
    _require_shape(output, wanted, target)
    if weights is not None and weights.shape.rank == output.shape.rank and target.task != "classification":
        labels, output = labels[..., None], output[..., None]  # a weight for each value: keep the last axis unreduced
    return TargetBatch(target, gives_logits, labels, output, weights, soft)


def class_distribution(target: Target, labels: Tensor) -> Tensor | None:
    """Return a classifier's labels as [batch, ..., classes] if they are soft, and None if they are class indices."""
    if not labels.dtype.is_floating:
        return None
    columns = as_floats(labels if labels.shape.rank == len(target.shape) + 2 else labels[..., None])
    if columns.shape[-1] != 1:
        return tf.ensure_shape(columns, (*columns.shape[:-1], len(target.classes or ())))
    return tf.concat([1 - columns, columns], -1) if target.is_binary else None


def weights_by_class(class_weights: list[float], target: Target, labels: Tensor) -> Tensor:
    """Return the weight of each label's class. A soft label gets its classes' weights in its own proportions."""
    weights, soft = tf.constant(class_weights, precision()), class_distribution(target, labels)
    if soft is None:
        return tf.gather(weights, tf.maximum(_class_indices(target, labels), 0))
    return tf.reduce_sum(soft * weights, -1)


def _class_indices(target: Target, labels: Tensor) -> Tensor:
    return tf.cast(labels[..., 0] if labels.shape.rank > len(target.shape) + 1 else labels, tf.int32)


def weighted_total(values: Tensor, weights: Tensor | None, rows: Tensor) -> WeightedSum:
    """Return Σ weight × value and Σ weight. Keras's own reduction would divide by the number of entries."""
    values = as_floats(values)
    if weights is None:
        return (values * rows, rows) if values.shape.rank == 0 else (tf.reduce_sum(values), as_floats(tf.size(values)))
    if weights.shape.rank > values.shape.rank:
        shapes = f"values of the shape {values.shape}, which can't take weights or a mask of the shape {weights.shape}"
        raise bad_setting(("training", "loss"), f"a loss or a metric gives {shapes}. Return a value for each weight.")
    weights = spread(weights, values)
    return tf.reduce_sum(tf.math.multiply_no_nan(values, weights)), tf.reduce_sum(weights)


def product(first: Tensor | None, second: Tensor | None) -> Tensor:
    """Return two sets of weights as one. Either may be None, or lack the other's trailing axes."""
    if first is None or second is None:
        either = second if first is None else first
        return None if either is None else as_floats(either)
    low, high = sorted((as_floats(first), as_floats(second)), key=lambda each: each.shape.rank)
    return _padded(low, high.shape.rank) * high


def spread(weights: Tensor, like: Tensor) -> Tensor:
    """Return the weights repeated over the trailing axes of `like`."""
    return tf.broadcast_to(_padded(weights, like.shape.rank), tf.shape(like))


def _padded(tensor: Tensor, rank: int) -> Tensor:
    return tensor[(..., *[None] * (rank - tensor.shape.rank))] if rank > tensor.shape.rank else tensor


def precision() -> tf.DType:
    """Return the type of losses and metrics: float64 in a run that computes in it, and otherwise float32."""
    return tf.float64 if keras.config.floatx() == "float64" else tf.float32


def as_floats(tensor: Tensor) -> Tensor:
    """Return a tensor in the type of losses and metrics."""
    return tf.cast(tensor, precision())


def _in_precision(tensor: Tensor) -> Tensor:
    return as_floats(tensor) if tensor.dtype.is_floating else tensor


def _ends_in_one(output: Tensor) -> bool:
    return bool(output.shape.rank == 1 or output.shape[-1] == 1)


def _require_shape(output: Tensor, wanted: tuple[int | None, ...], target: Target) -> None:
    if not output.shape[1:].is_compatible_with(wanted[1:]):
        found = f"the model gives {tuple(output.shape[1:])} for each example"
        needed = f"the data needs {wanted[1:]} ({target.describe()})"
        raise bad_setting(("model",), f"{found}, but {needed}. Make the last layer spec.outputs wide.")
