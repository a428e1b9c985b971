"""Running a model over a split, outside the training and scoring steps: to predict, and for held-out predictions."""

from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Tensor
from runner.blending.walk import trees_in
from runner.data.spec import DataSpec, Target, unnamed
from runner.data.splits import PROBE_SEED, ArraySplit, Batch, StreamSplit, map_batch
from runner.engine.execution import devices
from runner.engine.objective.label_formats import LabelFormat, TargetBatch, score, spread
from runner.engine.objective.objective import output_for
from runner.models.building import has_fixed_batch
from runner.models.front import BATCH_ROWS, front_of
from runner.postprocessing.calibration import as_logits
from runner.postprocessing.held_out import HeldOut, features_of, kept_rows, most_rows

_BATCH_FACTOR = 8  # without a backward pass, more rows fit
_VECTOR_ROWS = 8192  # a vector is so quick to compute that the calls would otherwise take most of the time
_VECTOR_VALUES = 2**21  # in a batch's inputs and outputs
_WALKS = 2**20  # rows times trees

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ForwardPass:
    """Cuts splits into the batches in which a model predicts best."""

    def __init__(self, model: keras.Model, spec: DataSpec, batch_size: int, is_eager: bool) -> None:
        self._model, self._spec, self._batch_size = model, spec, batch_size
        self._is_eager = is_eager or not model.built

    def traced(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """Return a function that calls the model as a graph, unless the run is eager."""
        placed = devices.placing_operations()(function)
        return function if self._is_eager else tf.function(placed, autograph=False, reduce_retracing=True)

    def batches(self, split: ArraySplit | StreamSplit) -> Iterator[tuple[Batch, int | None]]:
        """Yield each batch, and how many of its rows are real: a fixed batch size has the last one filled up."""
        if isinstance(split, StreamSplit):
            yield from ((batch, None) for batch in split.batches(PROBE_SEED))
            split.raise_failure()
            return
        is_fixed = has_fixed_batch(self._model)
        size = self._batch_size if is_fixed else self._batch_rows()
        # For a single image, oneDNN falls back to a convolution that is hundreds of times slower.
        least = 2 if any(len(each.shape) == 3 for each in self._spec.inputs.values()) else 1
        for start in range(0, len(split), size):
            batch, rows = split.take(slice(start, start + size)), min(size, len(split) - start)
            full = size if is_fixed else max(rows, least)
            inputs = {name: np.resize(x, (full, *x.shape[1:])) if full > rows else x for name, x in batch["x"].items()}
            yield batch | {"x": {name: tf.constant(x) for name, x in inputs.items()}}, rows

    def held_out(self, split: ArraySplit | StreamSplit) -> dict[str, HeldOut]:
        """Return the predictions for a split, or for a sample of a large one, by target."""
        targets = {name: target for name, target in self._spec.targets.items() if target.task != "custom"}
        most = min(map(most_rows, targets.values()))
        split = kept_rows(split, most) if isinstance(split, ArraySplit) else split
        step, seen = self.traced(self._lined_up), 0
        parts: dict[str, list[HeldOut]] = {name: [] for name in targets}
        for batch, rows in self.batches(split):
            size = next(iter(batch["x"].values())).shape[0]
            results = step(map_batch(lambda leaf: _filled(leaf, size), batch))  # noqa: B023
            for name, target in targets.items():
                predicted, actual, weights = map(np.asarray, results[name])
                features = features_of(batch["x"] if target.task == "regression" else {}, self._spec, len(predicted))
                parts[name].append(_in_rows(target, HeldOut(predicted, actual, weights, features).take(slice(rows))))
            if (seen := seen + size) >= most:
                break
        return {name: _usable(HeldOut.pooled(each)) for name, each in parts.items()}

    def _lined_up(self, batch: Batch) -> dict[str, tuple[Tensor, Tensor, Tensor]]:
        """Return each target's outputs, labels and weights in one shape, just as the loss lines them up."""
        spec, results = self._spec, {}
        outputs = self._model(unnamed(spec.scale_inputs(batch["x"])), training=False)
        for name, target in spec.targets.items():
            if target.task != "custom":
                output = tf.nest.flatten(output_for(name, outputs, self._model))[0]
                results[name] = _in_one_shape(
                    score(target, spec.gives_logits, batch["y"][name], output, batch["w"].get(name))
                )
        return results

    def _batch_rows(self) -> int:
        """Return the rows of a batch. Only for vectors of floats does their size tell what a row costs."""
        if front_of(self._model):
            return BATCH_ROWS
        if trees := trees_in(self._model):
            return max(1, min(_VECTOR_ROWS, _WALKS // trees))
        rows, inputs, targets = self._batch_size * _BATCH_FACTOR, self._spec.inputs.values(), self._spec.targets
        if not all(len(each.shape) == 1 and each.dtype.startswith("float") for each in inputs):
            return rows
        width = sum(each.sample_shape[0] for each in inputs) + sum(each.outputs for each in targets.values())
        return max(rows, min(_VECTOR_ROWS, _VECTOR_VALUES // width))


def _filled(leaf: Tensor, rows: int) -> Tensor:
    """Return an array as a tensor, with as many rows as the inputs have."""
    return tf.constant(np.resize(leaf, (rows, *leaf.shape[1:]))) if isinstance(leaf, np.ndarray) else leaf


def _in_one_shape(scored: TargetBatch) -> tuple[Tensor, Tensor, Tensor]:
    in_format = scored.in_format if scored.soft_labels is None else scored.soft_in_format
    labels, output = in_format(LabelFormat.ELEMENTWISE, True)
    weights = tf.ones_like(output) if scored.weights is None else spread(scored.weights, output)
    is_probability = scored.target.activation and not scored.gives_logits
    return as_logits(output, scored.target) if is_probability else output, labels, weights


def _in_rows(target: Target, batch: HeldOut) -> HeldOut:
    """Give values their units. A classifier's positions become rows, and so do those that vary in number."""
    positions = target.shape[:-1] if target.task == "regression" and None not in target.shape else ()
    shape = (-1, *filter(None, positions), target.outputs)
    predicted, actual, weights = (each.reshape(shape) for each in (batch.predicted, batch.actual, batch.weights))
    features = np.repeat(batch.features, len(predicted) // len(batch), axis=0)
    return HeldOut(target.in_units(predicted), target.in_units(actual), weights, features)


def _usable(held_out: HeldOut) -> HeldOut:
    """Return the rows that count and whose predictions are finite."""
    within = tuple(range(1, held_out.predicted.ndim))
    counts, is_finite = (held_out.weights > 0).any(within), np.isfinite(held_out.predicted).all(within)
    return held_out.take(np.flatnonzero(counts & is_finite))
