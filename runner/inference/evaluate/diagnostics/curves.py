"""ROC, precision-recall and calibration curves, and residuals."""

import numpy as np
from sklearn import metrics

from runner.aliases import Array
from runner.data.spec import Target
from runner.data.splits import sampled
from runner.inference.evaluate.outcomes import Entries
from runner.results.evaluation import ClassCurves, Curve, Residuals

_MOST_CURVES = 6
_MOST_POOLED = 2_000_000  # probabilities
_MOST_POINTS = 300  # of a curve
_MOST_BINS, _ROWS_PER_BIN = 10, 25
_MOST_VALUES, _MOST_DOTS = 4, 3000
_Z = 1.96


def class_curves(target: Target, entries: Entries) -> ClassCurves:
    """Return the curves of a classifier, each class or label against the rest."""
    assert entries.probabilities is not None
    names, shares = target.names, entries.probabilities
    is_label = target.task == "multilabel"

    def against_rest(rows: Array | slice, columns: Array) -> tuple[Array, Array, Array]:
        truth = entries.actual[rows][:, columns] > 0 if is_label else entries.actual[rows, None] == columns
        weights = entries.weights[rows][:, columns] if is_label else entries.weights[rows, None]
        return truth.ravel(), shares[rows][:, columns].ravel(), np.broadcast_to(weights, truth.shape).ravel()

    shown, noun = _shown_classes(target, entries), "labels" if is_label else "classes"
    rankings = {names[index]: against_rest(slice(None), np.array([index])) for index in shown}
    pooled = against_rest(sampled(len(shares), max(1, _MOST_POOLED // len(names))), np.arange(len(names)))
    selection = ""
    if len(names) > _MOST_CURVES:
        rankings = {f"all {noun} pooled": pooled} | rankings
        selection = f"Of {len(names):,} {noun}, those that are missed most often are shown, each against the rest."
    rankings = {name: each for name, each in rankings.items() if len(np.unique(each[0][each[2] > 0])) == 2}
    if target.is_binary:
        event, stated = names[1], against_rest(slice(None), np.array([1]))
    elif is_label:
        event, stated = "a label", pooled
    else:
        event, stated = "the likeliest class", (shares.argmax(1) == entries.actual, shares.max(1), entries.weights)
    return ClassCurves(
        [_roc(name, *each) for name, each in rankings.items()],
        [_precision_recall(name, *each) for name, each in rankings.items()],
        selection,
        *_calibration(*stated),
        event,
        _decision(entries) if target.is_binary and rankings else None,
    )


def residuals(name: str, target: Target, entries: Entries) -> list[Residuals]:
    """Return the targets and predictions of the first few values, thinned out but with the largest errors kept."""
    found = []
    for index, title in enumerate(target.names[:_MOST_VALUES]):
        counts = entries.weights[:, index] > 0
        actual, predicted = entries.actual[counts, index], entries.predicted[counts, index]
        rows = np.union1d(sampled(len(actual), _MOST_DOTS), np.argsort(np.abs(predicted - actual))[-10:])
        if len(rows):
            found.append(Residuals(title if target.outputs > 1 else name, actual[rows], predicted[rows], len(actual)))
    return found


def _shown_classes(target: Target, entries: Entries) -> list[int]:
    if target.is_binary:
        return [1]
    if target.outputs <= _MOST_CURVES:
        return list(range(target.outputs))
    wrong = (entries.actual != entries.predicted) * entries.weights
    misses = wrong.sum(axis=0) if wrong.ndim == 2 else np.bincount(entries.actual, wrong, target.outputs)
    return [int(index) for index in np.argsort(-misses, kind="stable")[: _MOST_CURVES - 1] if misses[index]]


def _roc(label: str, truth: Array, scores: Array, weights: Array) -> Curve:
    x, y, _ = metrics.roc_curve(truth, scores, sample_weight=weights)
    return _thinned(label, x, y, metrics.auc(x, y))


def _precision_recall(label: str, truth: Array, scores: Array, weights: Array) -> Curve:
    precision, recall, _ = metrics.precision_recall_curve(truth, scores, sample_weight=weights)
    average_precision = -np.sum(np.diff(recall) * precision[:-1])
    return _thinned(label, recall, precision, average_precision)


def _thinned(label: str, x: Array, y: Array, area: float) -> Curve:
    """Keep points at even distances along the line."""
    length = np.r_[0, np.cumsum(np.hypot(np.diff(x), np.diff(y)))]
    kept = np.unique(length.searchsorted(np.linspace(0, length[-1], _MOST_POINTS)))
    return Curve(label, x[kept], y[kept], float(area))


def _calibration(truth: Array, stated: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return, for each tenth of the scale that has rows, the mean probability, the share of truths and its range."""
    truth, stated, weights = (each[weights > 0] for each in (truth, stated, weights))
    count = int(np.clip(len(truth) // _ROWS_PER_BIN, 3, _MOST_BINS))
    bins = np.unique(np.minimum(stated * count, count - 1).astype(int), return_inverse=True)[1]
    total, squares = np.bincount(bins, weights), np.bincount(bins, weights**2)
    share, rows = np.bincount(bins, truth * weights) / total, total**2 / squares
    # Wilson's interval, which holds also for a share of 0 or 1.
    centre, spread = share + _Z**2 / (2 * rows), _Z * np.sqrt(share * (1 - share) / rows + _Z**2 / (4 * rows**2))
    return (
        np.bincount(bins, stated * weights) / total,
        share,
        np.stack([centre - spread, centre + spread]) / (1 + _Z**2 / rows),
    )


def _decision(entries: Entries) -> tuple[float, float, float]:
    counts = metrics.confusion_matrix(entries.actual, entries.predicted, sample_weight=entries.weights)
    (rejected, false), (missed, found) = counts.tolist()
    return false / (false + rejected), found / (found + missed), found / (found + false) if found else 0.0
