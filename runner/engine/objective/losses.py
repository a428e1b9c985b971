"""Losses by name, with every entry of a batch weighted rightly."""

from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from runner.compat.layers import keras_mask
from runner.data.spec import Target
from runner.engine.objective.label_formats import LabelFormat, TargetBatch, Term, product, weighted_total
from runner.engine.objective.lookup import ALIASES, Request, format_for, keras_class, make_keras_object, make_registered
from runner.models.keras_objects import classes_in
from runner.plugins.names import name_key
from runner.plugins.registry import LOSSES

KERAS_LOSSES = classes_in(keras.losses, keras.losses.Loss)
_IN_UNITS = ("MeanAbsolutePercentageError", "MeanSquaredLogarithmicError", "Poisson", "KLDivergence")
_ACROSS_ROWS = ("Dice", "Tversky", "Circle")


@dataclass(frozen=True)
class MeanMetric:
    """A loss, or a metric that is a mean: a value for each row or position."""

    function: Any
    label_format: LabelFormat
    logits: bool
    row_by_row: bool  # known to give the same whatever the batch size
    needs_units: bool = False  # as a loss, it makes no sense on standardised targets

    def total(self, scored: TargetBatch, rows: Any) -> Term:
        values = self.function(*scored.in_format(self.label_format, self.logits))
        # `ignore_class` reports the positions that it leaves out as a mask.
        return weighted_total(values, product(scored.weights, keras_mask(values)), rows)


def default_loss(target: Target) -> str | None:
    if target.activation:
        return "sparse_categorical_crossentropy" if target.is_multiclass else "binary_crossentropy"
    return "mse" if target.task == "regression" else None


def is_loss(name: str) -> bool:
    return bool(LOSSES.find(name) or keras_class(name, KERAS_LOSSES))


def make_loss(request: Request) -> MeanMetric:
    if component := LOSSES.find(request.name):
        loss = make_registered(component, request)
    else:
        loss = make_keras_object(_keras_loss(request), request)
    label_format, logits = format_for(loss, request)
    if not isinstance(loss, keras.losses.Loss):
        return MeanMetric(loss, label_format, True, False)
    if loss.reduction == "sum":
        raise request.refuse("has the reduction 'sum', but a run's loss is always a weighted mean")

    def unreduced(labels: Any, scores: Any) -> Any:
        return loss.call(tf.cast(labels, tf.float32), scores)

    is_keras_own = type(loss) in KERAS_LOSSES.values() and type(loss).__name__ not in _ACROSS_ROWS
    return MeanMetric(
        unreduced,
        label_format,
        logits or label_format is LabelFormat.NATIVE,
        is_keras_own,
        type(loss).__name__ in _IN_UNITS,
    )


def _keras_loss(request: Request) -> type:
    name = request.name
    if name_key(name) == "crossentropy" and request.target.activation:
        name = str(default_loss(request.target))
    kind = keras_class(name, KERAS_LOSSES)
    if kind is None:
        raise request.unknown("loss", LOSSES, ["crossentropy", *ALIASES, *KERAS_LOSSES])
    if kind is keras.losses.CTC and request.target.task != "custom":
        raise request.refuse("needs `task: custom`")
    return kind
