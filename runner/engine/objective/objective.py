"""Scoring a batch: the losses and metrics of all heads, for our own step and for a model's."""

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import keras
import tensorflow as tf

from runner.aliases import Tensor
from runner.data.spec import UNNAMED, for_target, unnamed
from runner.engine.objective.accumulators import BinnedAuc
from runner.engine.objective.heads import Head
from runner.engine.objective.label_formats import TargetBatch, WeightedSum, as_floats, score, weights_by_class
from runner.engine.objective.losses import MeanMetric
from runner.engine.objective.metrics import StatefulMetric, follows_threshold, make_metric
from runner.engine.step_results import Means
from runner.errors import bad_setting
from runner.postprocessing.fitted import Postprocessing

PENALTY = "_penalty"  # what the loss holds beyond the heads' own


@dataclass
class StepLog:
    """What one step has measured, filled in while it is traced."""

    rows: Tensor
    training: bool
    terms: dict[str, WeightedSum] = field(default_factory=dict)
    fetched: dict[str, Tensor] = field(default_factory=dict)
    arrays: dict[str, Tensor] = field(default_factory=dict)
    stateful: dict[str, keras.Metric] = field(default_factory=dict)  # the metrics with state that the step updates
    exact: list[str] = field(default_factory=list)  # the metrics that are computed from all predictions
    losses: dict[str, WeightedSum] = field(default_factory=dict)  # by head
    measured: set[str] = field(default_factory=set)  # the heads whose metrics were fed
    metric_weights: dict[str, Tensor | None] = field(
        default_factory=dict
    )  # by head: its weights without the class weights
    loss: Tensor = None
    row_by_row: bool = True
    model_feeds_metrics: bool = False  # as the step is the model's own
    results: list[tuple[Tensor, keras.Metric]] = field(
        default_factory=list
    )  # each value that one of its metrics gave, with that
    updated: list[keras.Metric] = field(default_factory=list)  # the metrics of its own that it has updated

    @property
    def loss_weight(self) -> Tensor:
        """The weight of the step's loss: that of its entries with one head, and otherwise the rows."""
        return next(iter(self.losses.values()))[1] if len(self.losses) == 1 else self.rows

    def names(self) -> list[str]:
        """Return the names of the values that the history shows."""
        return [name for name in (*self.terms, *self.stateful, *self.exact) if not name.startswith("_")]

    def add_mean(self, name: str, value: Tensor, weight: Tensor | None = None) -> None:
        """Record a mean with its weight, by default the rows."""
        weight = self.rows if weight is None else weight
        self.terms[name] = (as_floats(value) * weight, weight)


class Objective:
    """Computes the heads' losses and metrics while a step is traced, and reports them afterwards."""

    def __init__(self, heads: list[Head]) -> None:
        self.heads = heads
        self.batch_copies: dict[str, StatefulMetric] = {}  # of stateful metrics, for their value on one batch
        self._own = threading.local()  # several replicas are traced in turns, each in its thread

    @property
    def step_log(self) -> StepLog:
        """What the step that this thread is tracing has measured so far."""
        return vars(self._own).setdefault("step_log", StepLog(None, False))  # type: ignore[no-any-return]

    def begin(self, rows: Tensor, training: bool) -> None:
        """Start the log of a step on so many rows."""
        self._own.step_log = StepLog(rows, training)

    def postprocess(self, postprocessing: Postprocessing) -> None:
        """Make the steps that are traced from now on score calibrated outputs, and decide at the thresholds."""
        for head in self.heads:
            head.calibration = postprocessing.calibrations.get(head.name)
            head.threshold = postprocessing.thresholds.get(head.name)

    def measure_each_batch(self, names: Collection[str]) -> None:
        """Make the training step also give these stateful metrics on its own batch alone."""
        for head in self.heads:
            for name in set(names) & set(head.stateful):
                copy = make_metric(head.entries_by_label[name])[0]
                assert isinstance(copy, StatefulMetric)
                self.batch_copies[name] = copy

    def head_loss(self, head: Head, labels: Tensor, output: Tensor, weights: Tensor | None) -> Tensor:
        """Return a head's weighted mean loss, and record it."""
        assert head.loss is not None
        scored = self._score(head, labels, output, weights)
        if head.loss.needs_units:
            scored = scored.in_units()
        if head.class_weights and self.step_log.training and not self.step_log.model_feeds_metrics:
            scored = scored.weighted_by(weights_by_class(head.class_weights, head.target, labels))
        term = self.step_log.losses[head.name] = self._total(head.loss, scored)
        return tf.math.divide_no_nan(*term)

    def measure(self, head: Head, labels: Tensor, output: Tensor, weights: Tensor | None) -> None:
        """Record a head's metrics on a batch."""
        self.step_log.measured.add(head.name)
        if not head.metrics:
            return
        plain = self._score(head, labels, output, weights).in_units()
        decided = plain.decided_at(head.threshold) if head.threshold else plain
        for name, metric in head.metrics.items():
            scored = decided if follows_threshold(head.entries_by_label[name]) else plain
            if isinstance(metric, MeanMetric):
                self.step_log.terms[name] = self._total(metric, scored)
            elif isinstance(metric.metric, BinnedAuc) and not self.step_log.training:
                self._keep_predictions(name, metric, scored)
            else:
                metric.update(scored)
                self.step_log.stateful[name] = metric.metric
                self.step_log.row_by_row &= type(metric.metric).__module__.startswith(("keras.", "runner."))
            if name in self.batch_copies and self.step_log.training:
                self.batch_copies[name].metric.reset_state()
                self.batch_copies[name].update(scored)
                self.step_log.fetched[name] = self.batch_copies[name].metric.result()

    def record_loss(self, loss: Tensor) -> None:
        """Record the step's loss and, since several heads differ in their entries' weight, each one's own."""
        step_log = self.step_log
        step_log.loss = loss = as_floats(loss)
        step_log.add_mean("loss", loss, step_log.loss_weight)
        if len(step_log.losses) > 1:
            for head in (head for head in self.heads if head.name in step_log.losses):
                step_log.terms[head.label("loss")] = step_log.losses[head.name]
                loss -= head.loss_weight * tf.math.divide_no_nan(*step_log.losses[head.name])
            step_log.add_mean(PENALTY, loss)

    def report(
        self, means: Means, running: Mapping[str, keras.Metric], more: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        """Return the metrics, from the weighted sums and from the metrics that keep their own state."""
        values = {name: mean.total / mean.weight for name, mean in means.items() if mean.weight}
        if PENALTY in values:
            parts = (head.loss_weight * values.get(head.label("loss"), 0.0) for head in self.heads)
            values["loss"] = values.pop(PENALTY) + sum(parts)
        values |= {name: float(metric.result()) for name, metric in running.items()} | dict(more or {})
        return {name: values[name] for name in self.in_order(list(values))}

    def names(self, step_log: StepLog) -> list[str]:
        """Return the names that `report` gives for a traced step."""
        return self.in_order(step_log.names())

    def in_order(self, names: list[str]) -> list[str]:
        """Return the loss, then the metrics as the config lists them, then the rest."""
        listed = ["loss", *(name for head in self.heads for name in head.metrics)]
        return [name for name in dict.fromkeys((*listed, *names)) if name in names]

    def keras_losses(self) -> dict[str, object]:
        """Return arguments for `compile`, so that the model's own code reaches the configured losses."""
        heads = [head for head in self.heads if head.loss]
        if not heads:
            return {}
        weights = None if heads[0].name == UNNAMED else {head.name: head.loss_weight for head in heads}
        return {"loss": unnamed({head.name: _HeadLoss(self, head) for head in heads}), "loss_weights": weights}

    def keras_metrics(self) -> dict[str, object]:
        """Return arguments for `compile`, so that the model's own step feeds the configured metrics."""
        adapters = {head.name: [_HeadMetrics(self, head)] for head in self.heads if head.metrics}
        return {"weighted_metrics": unnamed(adapters)} if adapters else {}

    def _total(self, formula: MeanMetric, scored: TargetBatch) -> WeightedSum:
        self.step_log.row_by_row &= formula.row_by_row
        return formula.total(scored, self.step_log.rows)

    def _score(self, head: Head, labels: Tensor, output: Tensor, weights: Tensor | None) -> TargetBatch:
        if labels is None:
            raise bad_setting(("training", "loss"), "a loss or a metric is set, but the data has no targets.")
        if head.target.task != "custom":
            output, *others = tf.nest.flatten(output)
            if others:
                raise bad_setting(("model",), "the model gives several outputs, but the data has one target.")
            _require_output_kind(head, output)
        scored = score(head.target, head.gives_logits, labels, output, weights)
        return scored.calibrated(head.calibration) if head.calibration else scored

    def _keep_predictions(self, name: str, metric: StatefulMetric, scored: TargetBatch) -> None:
        """Keep a batch's scores for an exact AUC. For one class these are logits, which never saturate."""
        labels, scores, weights = StatefulMetric(None, metric.label_format, not scored.target.is_multiclass).table(
            scored
        )
        weights = tf.ones_like(labels[:, 0]) if weights is None else weights
        self.step_log.exact.append(name)
        self.step_log.arrays |= {f"{name}/labels": labels, f"{name}/scores": scores, f"{name}/weights": weights}


def output_for(target: str, outputs: object, model: keras.Model) -> Tensor:
    """Return the model's output for a target."""
    if target == UNNAMED:
        first, *others = tf.nest.flatten(outputs)
        return outputs if others else first
    if isinstance(outputs, list | tuple):
        outputs = dict(zip(getattr(model, "output_names", None) or (), outputs, strict=False))
    found = for_target(outputs, target) if isinstance(outputs, Mapping) else None
    if found is None:
        raise bad_setting(("model",), f"the model has no output {target!r}. Return a dict with the targets' names.")
    return found


def _require_output_kind(head: Head, output: Tensor) -> None:
    """Refuse an output that contradicts `model.output`. A softmax taken for logits still trains, only worse."""
    wanted = head.target.activation
    if wanted is None:
        return
    found = final_operation(output)
    path = ("model", "output")
    if found in ("softmax", "sigmoid") and head.gives_logits:
        fix = f"Remove the {found}" + (", or set `output: probabilities`." if found == wanted else ".")
        raise bad_setting(path, f"the model ends in a {found}, but is taken to give logits. {fix}")
    if not head.gives_logits and found in ("softmax", "sigmoid", "biasadd", "matmul") and found != wanted:
        raise bad_setting(path, f"is probabilities, so for {head.target.describe()} the model must end in a {wanted}.")


def final_operation(output: tf.Tensor) -> str | None:
    """Return the kind of operation that made a model's output, such as "softmax", looking past mere reshaping."""
    if tf.executing_eagerly():
        return None  # the step is traced once in eager mode too
    operation = output.op
    while operation.type in ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape"):
        operation = operation.inputs[0].op
    return str(operation.type).lower()


class _HeadLoss(keras.losses.Loss):
    def __init__(self, objective: Objective, head: Head) -> None:
        super().__init__(name=head.label("loss"))
        self.objective, self.head = objective, head

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        return self.objective.head_loss(self.head, y_true, y_pred, sample_weight)


class _HeadMetrics(keras.metrics.Metric):
    """Passes what a model's own step feeds to its compiled metrics on to ours, which are read elsewhere."""

    def __init__(self, objective: Objective, head: Head) -> None:
        super().__init__(name=head.label("configured_metrics"))
        self.objective, self.head = objective, head

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        if self.objective.step_log.model_feeds_metrics:
            weights = self.objective.step_log.metric_weights.get(self.head.name, sample_weight)
            self.objective.measure(self.head, y_true, y_pred, weights)

    def result(self) -> dict[str, object]:
        return {}
