"""A model's results by class, label or value, beside those of a constant guess."""

from collections.abc import Mapping, Sequence

import numpy as np

from runner.aliases import Array
from runner.data.spec import Target
from runner.data.targets.encoding import with_statistics
from runner.inference.evaluate.outcomes import Entries
from runner.inference.predictor import titled
from runner.results.evaluation import Breakdown

_PERCENTILES = (50, 90, 99, 100)


def break_down(name: str, target: Target, batches: Sequence[Entries]) -> Breakdown:
    """Return a target's breakdown. Each entry counts by its weight, but in the percentiles and the counts."""
    actual = np.concatenate([each.actual for each in batches])
    predicted = np.concatenate([each.predicted for each in batches])
    weights = np.concatenate([each.weights for each in batches])
    guess = np.array((target if target.baseline else with_statistics(target, actual, False)).baseline)
    if target.task == "regression":
        return by_value(name, target, np.where(weights > 0, actual, np.nan), predicted, guess, weights)
    weights = weights.reshape(len(weights), -1).max(axis=1)
    rows = weights > 0
    return by_class(name, target, actual[rows].astype(int), predicted[rows], guess, weights[rows])


def by_value(name: str, target: Target, actual: Array, predicted: Array, guess: Array, weights: Array) -> Breakdown:
    """Return a regression's errors, with the scores of always giving `guess`. NaN in `actual` doesn't count."""

    def mean(values: Array, axis: int | None = 0) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(values * weights, axis) / weights.sum(axis, float))

    squares, variances = mean((actual - guess) ** 2), mean((actual - mean(actual)) ** 2)
    baseline = {
        "mae": float(mean(np.abs(actual - guess), None)),
        "rmse": float(np.sqrt(squares.mean())),
        "r2": float(np.mean(1 - squares / np.where(variances, variances, np.nan))),
    }
    errors = np.nanpercentile(np.abs(predicted - actual), _PERCENTILES, axis=0).T
    columns = ["median error", "90% within", "99% within", "largest", "mean bias"]
    table = np.c_[errors, mean(predicted - actual)].tolist()
    rows = dict(zip(target.names if target.outputs > 1 else [name or "target"], table, strict=True))
    return Breakdown(name, "the mean", {titled(name, key): value for key, value in baseline.items()}, columns, rows)


def by_class(name: str, target: Target, actual: Array, predicted: Array, guess: Array, weights: Array) -> Breakdown:
    """Return precision and recall by class or label, with the accuracy of always giving `guess`."""
    from sklearn import metrics

    names = target.names
    *scores, _ = metrics.precision_recall_fscore_support(
        actual, predicted, labels=range(len(names)), sample_weight=weights, zero_division=np.nan
    )
    counts = actual.sum(axis=0) if actual.ndim > 1 else np.bincount(actual, minlength=len(names))
    rows = {label: [*map(float, each), int(count)] for label, *each, count in zip(names, *scores, counts, strict=True)}
    columns = ["precision", "recall", "f1", "examples"]
    if target.task == "multilabel":
        accuracy = {titled(name, "accuracy"): float(np.average(actual == (guess > 0.5), 0, weights).mean())}
        return Breakdown(name, "each label's commoner value", accuracy, columns, rows)
    accuracy = {titled(name, "accuracy"): float(np.average(actual == guess[0], weights=weights))}
    confusion = _confusion(actual, predicted, len(names))
    return Breakdown(name, f"the commonest class, {names[guess[0]]}", accuracy, columns, rows, confusion)


def _confusion(actual: Array, predicted: Array, classes: int) -> Mapping[tuple[int, int], int]:
    """Count the pairs of an actual and a predicted class that occur. A full table would grow with classes squared."""
    pairs, counts = np.unique(actual.astype(np.int64) * classes + predicted, return_counts=True)
    return {divmod(pair, classes): count for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True)}
