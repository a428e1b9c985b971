"""A model's results by class, label or value, beside those of a constant guess."""

from collections.abc import Mapping

import numpy as np

from runner.aliases import Array
from runner.data.spec import Target
from runner.data.splits import ArraySplit, StreamSplit
from runner.data.targets.encoding import with_statistics
from runner.data.targets.soft_labels import hard_labels
from runner.display.terminal.evaluation import Breakdown
from runner.inference.trained import Trained, class_names, titled

_PERCENTILES = (50, 90, 99, 100)


def break_down(trained: Trained, split: ArraySplit | StreamSplit) -> list[Breakdown]:
    """Return a breakdown for each target. Every labelled example counts once, but for those with a weight of 0."""
    targets = {name: target for name, target in trained.spec.targets.items() if target.task != "custom"}
    pairs: dict[str, list[tuple[Array, Array]]] = {name: [] for name in targets}
    for batch, predictions in trained.predict(split) if targets else ():
        for name, target in targets.items():
            actual = hard_labels(target, np.asarray(batch["y"][name]))
            pairs[name].append(_counted(target, actual, predictions[name].value, batch["w"].get(name)))
    breakdowns = []
    for name, target in targets.items():
        actual, predicted = (np.concatenate(side) for side in zip(*pairs[name], strict=True))
        guess = np.array((target if target.baseline else with_statistics(target, actual, False)).baseline)
        describe = by_value if target.task == "regression" else by_class
        breakdowns.append(describe(name, target, actual, predicted, guess))
    return breakdowns


def _counted(target: Target, actual: Array, predicted: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return the targets and the predictions that count, with each position as a row."""
    width = () if target.task == "classification" else (target.outputs,)
    actual, predicted = actual.reshape(-1, *width), predicted.reshape(-1, *width)
    counts = np.ones(len(actual), bool) if width else actual >= 0
    if weights is not None and np.size(weights) <= len(actual):
        counts &= np.repeat(np.ravel(weights) > 0, len(actual) // np.size(weights))
    return (target.in_units(actual.astype(float)) if width else actual.astype(int))[counts], predicted[counts]


def by_value(name: str, target: Target, actual: Array, predicted: Array, mean: Array) -> Breakdown:
    """Return a regression's errors in the target's units, with the scores of always guessing `mean`."""
    from sklearn import metrics

    guess = np.broadcast_to(mean, actual.shape)
    baseline = {
        "mae": metrics.mean_absolute_error(actual, guess),
        "rmse": metrics.mean_squared_error(actual, guess) ** 0.5,
        "r2": metrics.r2_score(actual, guess) if len(actual) > 1 else float("nan"),
    }
    errors = np.percentile(np.abs(predicted - actual), _PERCENTILES, axis=0).T
    columns = ["median error", "90% within", "99% within", "largest", "mean bias"]
    table = np.c_[errors, (predicted - actual).mean(axis=0)].tolist()
    rows = dict(zip(class_names(target) if target.outputs > 1 else [name or "target"], table, strict=True))
    return Breakdown(name, "the mean", {titled(name, key): value for key, value in baseline.items()}, columns, rows)


def by_class(name: str, target: Target, actual: Array, predicted: Array, guess: Array) -> Breakdown:
    """Return precision and recall by class or label, with the accuracy of always giving `guess`."""
    from sklearn import metrics

    names = class_names(target)
    scores = metrics.precision_recall_fscore_support(actual, predicted, labels=range(len(names)), zero_division=np.nan)
    rows = {label: [*map(float, each), int(count)] for label, *each, count in zip(names, *scores, strict=True)}
    columns = ["precision", "recall", "f1", "examples"]
    if target.task == "multilabel":
        accuracy = {titled(name, "accuracy"): float((actual == (guess > 0.5)).mean())}
        return Breakdown(name, "each label's commoner value", accuracy, columns, rows)
    accuracy = {titled(name, "accuracy"): float((actual == guess[0]).mean())}
    confusion = _confusion(actual, predicted, len(names))
    return Breakdown(name, f"the commonest class, {names[guess[0]]}", accuracy, columns, rows, confusion)


def _confusion(actual: Array, predicted: Array, classes: int) -> Mapping[tuple[int, int], int]:
    """Count the pairs of an actual and a predicted class that occur. A full table would grow with classes squared."""
    pairs, counts = np.unique(actual.astype(np.int64) * classes + predicted, return_counts=True)
    return {divmod(pair, classes): count for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True)}
