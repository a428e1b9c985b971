"""Reporting on a model that its author has compiled, whose loss and metrics are not the config's."""

from collections.abc import Mapping
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.config.schema import Config, Mode
from runner.data.spec import DataSpec, Target
from runner.engine.objective.heads import Head
from runner.engine.objective.objective import StepLog
from runner.engine.steps.compiled import as_compiled_for
from runner.inference.evaluate.outcomes import Outcome
from runner.inference.evaluate.scorer import Scorer, Tensors
from runner.internals.metrics import direction_of, has_from_logits
from runner.internals.models import compiled_loss, compiled_metrics
from runner.plugins.names import name_key
from runner.postprocessing.threshold import Threshold, shift_to

_VALUE_LOSSES = ("meansquared", "meanabsolute", "huber", "logcosh")


class CompiledScorer(Scorer):
    """Scores the predictions for a single target by the loss and the metrics that were given to `compile`.

    Those know no threshold, so they get outputs that have it in them, like the ones that the model itself scores.
    """

    def __init__(self, config: Config, spec: DataSpec, model: keras.Model, thresholds: Mapping[str, Threshold]) -> None:
        is_scored = len(spec.targets) == 1 and model.compiled and model.loss is not None
        heads = [Head(name, target, spec.gives_logits) for name, target in spec.targets.items() if is_scored]
        super().__init__(config, heads)
        self._spec, self._model, self._thresholds = spec, model, thresholds

    @property
    def modes(self) -> dict[str, Mode]:
        known = {name: mode for name, metric in self._stateful.items() if (mode := direction_of(metric))}
        return {"loss": "min", **known}

    def _measure(self, inputs: Tensors, exact: bool) -> StepLog:
        (head,), (batch,) = self._heads, inputs.values()
        output, threshold = batch["output"], self._thresholds.get(head.name)
        output = shift_to(threshold).of_output(output, head.target, head.gives_logits) if threshold else output
        labels = as_compiled_for(self._model, self._spec, batch["labels"])
        scored = labels, output, batch.get("weights")
        log = StepLog(tf.cast(tf.shape(labels)[0], self._floats), training=False)
        log.add_mean("loss", compiled_loss(self._model, *scored))
        if metrics := compiled_metrics(self._model):
            if not metrics.built:
                metrics.build(*scored[:2])
            if not self._stateful:
                metrics.reset_state()  # they hold the scores of the model's own step
            metrics.update_state(*scored)
            self._stateful = log.stateful = {each.name: each for each in metrics.metrics if _is_number(each)}
        return log


def _is_number(metric: keras.Metric) -> bool:
    result = metric.result()
    return not isinstance(result, dict) and result.shape.rank == 0


def implied_task(model: keras.Model, outcome: Outcome) -> tuple[Target, Outcome] | None:
    """Return what a script's model predicts, going by its loss, and its raw outputs as predictions of that kind."""
    loss = keras.losses.get(model.loss) if isinstance(model.loss, str) else model.loss
    name, output = name_key(getattr(loss, "__name__", type(loss).__name__)), outcome.predicted
    output = output.reshape(len(output), -1) if output.ndim == 1 else output
    actual, width = outcome.actual, output.shape[-1]
    if output.ndim != 2 or actual.size not in (len(output), output.size):
        return None
    if "categorical" in name and "crossentropy" in name and width > 1:
        shares = np.asarray(keras.ops.softmax(output)) if has_from_logits(loss) else output
        actual = actual.argmax(1) if actual.size == output.size else actual.reshape(-1).astype(int)
        if width > 2:
            target = Target("classification", (), width, tuple(range(width)))
            return target, Outcome(actual, shares.argmax(1), shares, outcome.weights)
        return _binary(actual, shares[:, 1], outcome)
    if actual.size != output.size:
        return None
    if "binary" in name and "crossentropy" in name:
        shares = np.asarray(keras.ops.sigmoid(output)) if has_from_logits(loss) else output
        if width == 1:
            return _binary((actual.reshape(-1) > 0.5).astype(int), shares[:, 0], outcome)
        decided = replace(outcome, predicted=(shares > 0.5) * 1, probabilities=shares)
        return Target("multilabel", (width,), width), decided
    return (Target("regression", (width,), width), outcome) if name.startswith(_VALUE_LOSSES) else None


def _binary(actual: Array, positive: Array, outcome: Outcome) -> tuple[Target, Outcome]:
    shares = np.stack([1 - positive, positive], axis=1)
    return Target("classification", (), 1, (0, 1)), Outcome(actual, shares.argmax(1), shares, outcome.weights)
