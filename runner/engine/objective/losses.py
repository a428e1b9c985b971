"""Losses by name, with every entry of a batch weighted rightly."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import keras

from runner.aliases import Tensor
from runner.data.spec import Target
from runner.engine.objective.label_formats import (
    LabelFormat,
    TargetBatch,
    WeightedSum,
    as_floats,
    product,
    weighted_total,
)
from runner.engine.objective.lookup import (
    ALIASES,
    ObjectiveEntry,
    format_for,
    keras_class,
    make_keras_object,
    make_registered,
)
from runner.internals.layers import keras_mask
from runner.models.keras_objects import classes_in
from runner.plugins.names import name_key
from runner.plugins.registry import LOSSES

PerEntry = Callable[[Tensor, Tensor], Tensor]  # from labels and scores to a value for each row or position

KERAS_LOSSES = classes_in(keras.losses, keras.losses.Loss)
_IN_UNITS = ("MeanAbsolutePercentageError", "MeanSquaredLogarithmicError", "Poisson", "KLDivergence")
_DEVIANCE = "poisson_deviance"
_ACROSS_ROWS = ("Dice", "Tversky", "Circle")


@dataclass(frozen=True)
class MeanMetric:
    """A loss, or a metric that is a mean: a value for each row or position."""

    function: PerEntry
    label_format: LabelFormat
    logits: bool
    row_by_row: bool  # known to give the same whatever the batch size
    needs_units: bool = False  # as a loss, it makes no sense on standardised targets
    soft_function: PerEntry | None = None  # for soft labels; without one, their likeliest class is the label

    def total(self, scored: TargetBatch, rows: Tensor) -> WeightedSum:
        """Return the batch's weighted total and its weight."""
        if self.soft_function is None:
            values = self.function(*scored.hardened().in_format(self.label_format, self.logits))
        elif scored.soft_labels is None:
            values = self.function(*scored.in_format(self.label_format, self.logits))
        else:
            values = self.soft_function(*scored.soft_in_format(self.label_format, self.logits))
        # `ignore_class` reports the positions that it leaves out as a mask.
        return weighted_total(values, product(scored.weights, keras_mask(values)), rows)


def default_loss(target: Target) -> str | None:
    """Return the name of the task's usual loss."""
    if target.activation:
        return "sparse_categorical_crossentropy" if target.is_multiclass else "binary_crossentropy"
    return _DEVIANCE if target.is_count else "mse" if target.task == "regression" else None


def is_loss(name: str) -> bool:
    """Whether a registered loss or one of Keras's has this name."""
    return bool(LOSSES.find(name) or keras_class(name, KERAS_LOSSES))


def make_loss(entry: ObjectiveEntry) -> MeanMetric:
    """Return the loss that an entry names."""
    if entry.name == _DEVIANCE and entry.target.is_count and not entry.settings:
        return MeanMetric(_poisson_deviance, LabelFormat.ELEMENTWISE, True, True)
    if component := LOSSES.find(entry.name):
        loss = make_registered(component, entry)
    else:
        loss = make_keras_object(_keras_loss(entry), entry)
    label_format, logits = format_for(loss, entry)
    if not isinstance(loss, keras.losses.Loss):
        return MeanMetric(loss, label_format, True, False, entry.target.is_count, loss)
    if loss.reduction == "sum":
        raise entry.refuse("has the reduction 'sum', but a run's loss is always a weighted mean")

    def unreduced(labels: Tensor, scores: Tensor) -> Tensor:
        return loss.call(as_floats(labels), scores)

    is_keras_own = type(loss) in KERAS_LOSSES.values() and type(loss).__name__ not in _ACROSS_ROWS
    return MeanMetric(
        unreduced,
        label_format,
        logits or label_format is LabelFormat.NATIVE,
        is_keras_own,
        type(loss).__name__ in _IN_UNITS or entry.target.is_count,
        for_soft_labels(unreduced, label_format, logits),
    )


def _poisson_deviance(labels: Tensor, scores: Tensor) -> Tensor:
    """Both are logarithms of multiples of the mean count, so the loss has one size for small and large counts."""
    counts = keras.ops.exp(labels)
    return keras.ops.mean(2 * (counts * (labels - scores) - counts + keras.ops.exp(scores)), axis=-1)


def for_soft_labels(function: PerEntry, label_format: LabelFormat, logits: bool) -> PerEntry:
    """Return a loss as it applies to soft labels. Keras's one sparse loss, the cross-entropy, takes indices alone."""
    if label_format is LabelFormat.SPARSE:
        return functools.partial(keras.losses.categorical_crossentropy, from_logits=logits)
    return function


def _keras_loss(entry: ObjectiveEntry) -> type:
    name = entry.name
    if name_key(name) == "crossentropy" and entry.target.activation:
        name = str(default_loss(entry.target))
    kind = keras_class(name, KERAS_LOSSES)
    if kind is None:
        raise entry.unknown("loss", LOSSES, ["crossentropy", *ALIASES, *KERAS_LOSSES])
    if kind is keras.losses.CTC and entry.target.task != "custom":
        raise entry.refuse("needs `task: custom`")
    return kind
