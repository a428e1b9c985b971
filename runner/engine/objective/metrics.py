"""Metrics by name, each giving the value that its name promises for the task at hand."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from runner.aliases import Tensor
from runner.config.schema import Fraction, Mode, Positive
from runner.data.spec import Target
from runner.engine.objective.accumulators import (
    Accumulator,
    Average,
    BinnedAuc,
    CalibratedLoss,
    ConfusionScore,
    MomentScore,
)
from runner.engine.objective.label_formats import LabelFormat, TargetBatch, spread
from runner.engine.objective.lookup import (
    ALIASES,
    ObjectiveEntry,
    format_for,
    keras_class,
    make_keras_object,
    make_registered,
)
from runner.engine.objective.losses import MeanMetric, for_soft_labels, is_loss, make_loss
from runner.internals.metrics import averaged_function, direction_of
from runner.models.keras_objects import check_settings, classes_in
from runner.plugins.names import name_key
from runner.plugins.registry import METRICS
from runner.plugins.signatures import Parameter, Signature

KERAS_METRICS = classes_in(keras.metrics, keras.metrics.Metric, but=("Mean", "Sum", "MeanMetricWrapper"))
CALIBRATED_LOSS = "calibrated_loss"
_SHORT_NAMES = {"f1": "F1Score", "fbeta": "FBetaScore", "r2": "R2Score", "rmse": "RootMeanSquaredError"}
_CONFUSION = {"Precision": "precision", "Recall": "recall", "F1Score": "f", "FBetaScore": "f"}
_MOMENTS = {
    "R2Score": "r2",
    "RootMeanSquaredError": "rmse",
    "PearsonCorrelation": "pearson",
    "ConcordanceCorrelation": "concordance",
}
_FOR_CLASSIFIERS = (
    "Accuracy",
    "AUC",
    "Precision",
    "Recall",
    "F1",
    "FBeta",
    "Positives",
    "Negatives",
    "IoU",
    "Sensitiv",
)
_DECIDING = ("Accuracy", "Precision", "Recall", "Score", "Positives", "Negatives", "IoU")  # the ends of their names
_LOWER_IS_BETTER = ("Error", "Crossentropy", "Hinge", "Divergence", "Poisson", "False")


@dataclass(frozen=True)
class StatefulMetric:
    """A metric that isn't a mean over rows, such as AUC, and so keeps its state in variables."""

    metric: keras.Metric
    label_format: LabelFormat
    logits: bool = False

    def update(self, scored: TargetBatch) -> None:
        """Add a batch to the metric's state."""
        scored = scored.hardened()
        if self.label_format is LabelFormat.NATIVE or scored.target.task == "custom":
            given = {} if scored.weights is None else {"sample_weight": scored.weights}
            self.metric.update_state(*scored.in_format(self.label_format, self.logits), **given)
            return
        labels, scores, weights = self.table(scored)
        if (
            weights is not None
            and self.label_format is LabelFormat.ELEMENTWISE
            and not isinstance(self.metric, Accumulator)
        ):
            weights = spread(weights, labels)
        self.metric.update_state(labels, scores, sample_weight=weights)

    def table(self, scored: TargetBatch) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return labels, scores and weights, with each position as a row."""
        labels, scores = scored.hardened().in_format(self.label_format, self.logits)
        columns = scored.target.outputs
        if scored.weights is not None and scores.shape[-1] == 1 and columns > 1:  # a weight for each value
            labels, scores, weights = (tf.reshape(each, [-1, columns]) for each in (labels, scores, scored.weights))
            return labels, scores, weights
        positions = labels if self.label_format in (LabelFormat.SPARSE, LabelFormat.DECIDED) else labels[..., 0]
        weights = None if scored.weights is None else tf.reshape(spread(scored.weights, positions), [-1])
        labels, scores = (tf.reshape(each, [-1, *each.shape[positions.shape.rank :]]) for each in (labels, scores))
        return labels, scores, weights


Metric = MeanMetric | StatefulMetric


def default_metrics(target: Target) -> list[str]:
    """Return the names of the task's usual metrics."""
    return ["accuracy"] if target.activation else ["mae", "rmse", "r2"] if target.task == "regression" else []


def make_metric(entry: ObjectiveEntry) -> tuple[Metric, Mode | None]:
    """Return the metric that an entry names, and which direction is better if that is known."""
    if component := METRICS.find(entry.name):
        made = make_registered(component, entry)
        if isinstance(made, keras.metrics.Metric):
            return _from_keras(made, entry), direction_of(made)
        return MeanMetric(made, LabelFormat.NATIVE, False, False), None
    if name_key(entry.name) in ("accuracy", "acc"):
        return _accuracy(entry), "max"
    if name_key(entry.name) == name_key(CALIBRATED_LOSS):
        return _calibrated_loss(entry), "min"
    kind = _keras_metric(entry.name)
    if kind is None:
        if is_loss(entry.name):
            return make_loss(entry), "min"
        raise entry.unknown("metric", METRICS, [CALIBRATED_LOSS, *_SHORT_NAMES, *ALIASES, *KERAS_METRICS])
    if entry.target.task == "regression" and any(word in kind.__name__ for word in _FOR_CLASSIFIERS):
        raise entry.refuse("is for classifiers, but the task is regression")
    mode: Mode = "min" if any(word in kind.__name__ for word in _LOWER_IS_BETTER) else "max"
    accumulator = _accumulator(kind.__name__, entry) if entry.target.task != "custom" else None
    if accumulator is not None:
        return StatefulMetric(accumulator, LabelFormat.ELEMENTWISE), mode
    return _from_keras(make_keras_object(kind, entry, **_keras_defaults(entry.target)), entry), mode


def follows_threshold(entry: ObjectiveEntry) -> bool:
    """Whether a metric counts the classes that are chosen, and has no threshold of its own."""
    if METRICS.find(entry.name) or {"threshold", "thresholds", "top_k"} & set(entry.settings):
        return False
    kind = _keras_metric(entry.name)
    name = "Accuracy" if name_key(entry.name) == "acc" else kind.__name__ if kind else ""
    return name.endswith(_DECIDING) and "At" not in name  # PrecisionAtRecall and its kin try every threshold


def _keras_metric(name: str) -> type | None:
    return keras_class(_SHORT_NAMES.get(name_key(name), name), KERAS_METRICS)


def _keras_defaults(target: Target) -> dict[str, object]:
    if not target.activation:
        return {"average": "macro"}
    defaults: dict[str, object] = {"num_classes": target.outputs if target.is_multiclass else 2, "average": "macro"}
    return defaults | ({"multi_label": True, "num_labels": target.outputs} if target.outputs > 1 else {})


def _from_keras(metric: keras.Metric, entry: ObjectiveEntry) -> Metric:
    label_format, logits = format_for(metric, entry)
    if function := averaged_function(metric):
        # Its function alone needs no variables, and lets us weight positions rightly.
        is_divergence = any(word in type(metric).__name__ for word in ("Crossentropy", "Divergence"))
        soft_function = for_soft_labels(function, label_format, logits) if is_divergence else None
        is_keras_own = type(metric) in KERAS_METRICS.values()
        return MeanMetric(function, label_format, logits, is_keras_own, soft_function=soft_function)
    return StatefulMetric(metric, label_format, logits)


def _accuracy(entry: ObjectiveEntry) -> MeanMetric:
    check_settings(Signature(), entry.settings, entry.path, entry.name)
    if entry.target.task == "regression":
        raise entry.refuse("is for classifiers, but the task is regression")
    if entry.target.task == "custom":
        return MeanMetric(_accuracy_by_shape, LabelFormat.NATIVE, False, True)
    return MeanMetric(tf.equal, LabelFormat.DECIDED, False, True)


def _calibrated_loss(entry: ObjectiveEntry) -> StatefulMetric:
    check_settings(Signature(), entry.settings, entry.path, entry.name)
    if not entry.target.activation:
        raise entry.refuse(f"is for classifiers, but the task is {entry.target.task}")
    loss = CalibratedLoss(entry.target.is_multiclass, entry.gives_logits)
    return StatefulMetric(loss, LabelFormat.ELEMENTWISE, entry.gives_logits)


def _accuracy_by_shape(labels: Tensor, output: Tensor) -> Tensor:
    """Return Keras's reading of "accuracy", for where nothing is known about the task."""
    if output.shape[-1] == 1 or output.shape.rank == 1:
        return keras.metrics.binary_accuracy(labels, output)
    if labels.shape.rank < output.shape.rank or labels.shape[-1] == 1:
        return keras.metrics.sparse_categorical_accuracy(labels, output)
    return keras.metrics.categorical_accuracy(labels, output)


def _accumulator(kind: str, entry: ObjectiveEntry) -> Accumulator | None:
    """Return our own version of a Keras metric, unless the settings are those of Keras's."""
    target = entry.target
    if kind in _CONFUSION and not {"thresholds", "top_k", "class_id"} & set(entry.settings):
        parameters = {"average": Parameter(Average, "macro")}
        if not target.is_multiclass:
            parameters["threshold"] = Parameter(Fraction, 0.5)
        if kind == "FBetaScore":
            parameters["beta"] = Parameter(Positive, 1.0)
        settings = entry.checker.section(Signature(parameters), entry.settings, entry.path, entry.name)
        if target.is_binary and "average" in entry.settings:
            raise entry.refuse("takes no average with two classes: it is that of the positive class")
        threshold, beta = settings.get("threshold"), settings.get("beta", 1.0)
        return ConfusionScore(_CONFUSION[kind], target.outputs, threshold, settings["average"], beta)
    if entry.settings:
        return None
    if kind == "AUC":
        return BinnedAuc(target.outputs)
    return MomentScore(_MOMENTS[kind], target.outputs) if kind in _MOMENTS else None
