"""Thresholds, which say what class is chosen for given probabilities."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from runner.aliases import Array, Tensor
from runner.config.schema import ThresholdMetric
from runner.data.spec import constant_like
from runner.postprocessing.calibration import Calibration
from runner.postprocessing.held_out import HeldOut

# Of two classes, the probability above which the positive one is chosen. Of more, a number for each: the class whose
# probability is the largest multiple of its number is chosen.
Threshold: TypeAlias = float | tuple[float, ...]

_MOST_LOGIT = 30.0  # beyond it, a probability in double precision no longer tells one cut from another
_LEAST_WEIGHT = 1e-9  # of the largest; it keeps the thresholds between 0 and 1


class Confusion(NamedTuple):
    """The weight of the true and false positives and negatives, at each threshold."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array


def _ratio(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(whole > 0, whole, 1))


def _f_score(beta: float) -> Callable[[Confusion], Array]:
    return lambda c: _ratio((1 + beta**2) * c.tp, (1 + beta**2) * c.tp + beta**2 * c.fn + c.fp)


def _matthews(c: Confusion) -> Array:
    return _ratio(c.tp * c.tn - c.fp * c.fn, np.sqrt((c.tp + c.fp) * (c.tp + c.fn) * (c.tn + c.fp) * (c.tn + c.fn)))


_METRICS: Mapping[ThresholdMetric, Callable[[Confusion], Array]] = {
    "f1": _f_score(1),
    "f2": _f_score(2),
    "f0.5": _f_score(0.5),
    "accuracy": lambda c: _ratio(c.tp + c.tn, c.tp + c.fp + c.fn + c.tn),
    "balanced_accuracy": lambda c: (_ratio(c.tp, c.tp + c.fn) + _ratio(c.tn, c.tn + c.fp)) / 2,
    "mcc": _matthews,
}


def fit_threshold(held_out: HeldOut, metric: ThresholdMetric) -> float:
    """Return the threshold with the best score on the rows: midway between two of them, and if in doubt nearest 0.5."""
    logits, groups = np.unique(np.clip(held_out.predicted[:, 0], -_MOST_LOGIT, _MOST_LOGIT), return_inverse=True)
    logits, actual, weights = logits.astype(float), held_out.actual[:, 0] > 0.5, held_out.weights[:, 0]
    cuts = np.r_[0.0, logits[:1] - 1, (logits[1:] + logits[:-1]) / 2, logits[-1:] + 1]
    below = np.searchsorted(logits, cuts, side="right")  # how many of the logits each cut takes for negative
    positives, negatives = (np.r_[0, np.bincount(groups, weights * side).cumsum()] for side in (actual, ~actual))
    fn, tn = positives[below], negatives[below]
    scores = _METRICS[metric](Confusion(positives[-1] - fn, negatives[-1] - tn, fn, tn))
    best = cuts[np.isclose(scores, scores.max(), rtol=0, atol=1e-12)]
    return 1 / (1 + math.exp(-min(best, key=abs)))


def weighted_threshold(class_weights: Sequence[float]) -> Threshold:
    """Return the threshold that chooses the class with the largest product of probability and weight."""
    inverse = 1 / np.maximum(class_weights, _LEAST_WEIGHT * (max(class_weights) or 1))
    return as_threshold(inverse / inverse.sum() if len(inverse) > 2 else inverse[1] / inverse.sum())


def as_threshold(values: Array) -> Threshold:
    """Return a NumPy number or vector as plain data."""
    return tuple(values.tolist()) if values.ndim else float(values)


def shift_to(threshold: Threshold) -> Calibration:
    """Return the change of the outputs after which the likeliest class is the one that the threshold chooses."""
    odds = threshold if isinstance(threshold, tuple) else [threshold / (1 - threshold)]
    return Calibration(1.0, tuple(-math.log(each) for each in odds))


def is_above(output: Tensor, threshold: float, gives_logits: bool) -> Tensor:
    """Return where a model's output stands for a probability above the threshold. It may be symbolic."""
    import keras

    cut = math.log(threshold / (1 - threshold)) if gives_logits else threshold
    return keras.ops.greater(output, constant_like(output, [cut]))
