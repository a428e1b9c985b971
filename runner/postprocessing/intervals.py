"""Prediction intervals for a regression: conformal quantiles of held-out errors, scaled by their expected size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from runner.aliases import Array
from runner.data.spec import Target
from runner.postprocessing.error_scale import ErrorScale, ErrorTrees
from runner.postprocessing.held_out import HeldOut

_MOST_ERRORS = 20_000  # that are fitted to, or scaled at a time, where a target has many values in each row
_MOST_NUMBERS = 2**23  # in the features of those


class Bounds(NamedTuple):
    """The two ends of intervals, in the target's units."""

    lower: Array
    upper: Array


@dataclass(frozen=True)
class Intervals:
    """Puts an interval around each predicted value. It works on what the model learns, such as logarithms."""

    target: Target
    units: Array  # the typical error of each of a row's values
    trees: Sequence[
        tuple[ErrorTrees, Target]
    ]  # of each model, since folds differ in their features and standardisation
    quantiles: tuple[float, float]  # of the errors, each divided by its unit and its scale

    def around(self, predicted: Array, features: Sequence[Array], weights: Sequence[float] | None = None) -> Bounds:
        """Return the bounds for [rows, ...] predictions, given each model's [rows, features] and weight."""
        values = predicted.astype(float).reshape(-1, *self.units.shape)
        centres = self.target.standardised(values)
        # A target whose positions vary in number has a row for each of them.
        features = [np.repeat(each, len(centres) // len(each), axis=0) for each in features]
        models = zip(self.trees, features, strict=True)
        logs = [_log_sizes(trees, target.standardised(values), each) for (trees, target), each in models]
        widths = self.units * np.exp(np.average(logs, 0, weights))
        ends = (self.target.in_units(centres + each * widths).reshape(predicted.shape) for each in self.quantiles)
        lower, upper = (each.astype(predicted.dtype) for each in ends)
        return Bounds(np.minimum(lower, predicted), np.maximum(upper, predicted))


def fewest_rows(coverage: float) -> int:
    """Return how many held-out rows it takes to have seen an error beyond each end of the interval."""
    return math.ceil(round(2 / (1 - coverage), 6)) - 1


def fit_intervals(
    parts: Sequence[HeldOut], kept: Sequence[ErrorScale | None], targets: Sequence[Target], coverage: float
) -> Intervals:
    """Return intervals that hold this share of new values.

    Args:
        parts: The held-out rows of each model in a mean.
        kept: The error scale of each. Where there is none, it is learned from the rows' features.
        targets: The target as each has learned it. The mean has the first one's.
        coverage: The share.
    """
    target = targets[0]
    errors = [_errors(part, target) for part in parts]
    units = _units(np.concatenate(errors), np.concatenate([part.weights for part in parts]) > 0)
    scales = [scale or fit_error_scale(part, target, units) for part, scale in zip(parts, kept, strict=True)]
    pairs = zip(errors, scales, strict=True)
    scores = np.concatenate([(error / units).ravel()[scale.positions] / scale.expected for error, scale in pairs])
    tail = (1 - coverage) / 2
    # These quantiles are the ones that a further error falls below with just the given probability.
    lower, upper = np.quantile(scores, [tail, 1 - tail], method="weibull").tolist()
    trees = [(scale.trees, own if was else target) for scale, was, own in zip(scales, kept, targets, strict=True)]
    return Intervals(target, units, trees, (lower, upper))


def fit_error_scale(part: HeldOut, target: Target, units: Array | None = None) -> ErrorScale:
    """Learn how the errors depend on the features. They are measured in `units`, by default their own mean size."""
    from runner.postprocessing.error_trees import fit_trees

    errors = _errors(part, target)
    units = _units(errors, part.weights > 0) if units is None else units
    chosen = _sample(np.flatnonzero(part.weights > 0), part.features.shape[1])
    features = _described(chosen, target.standardised(part.predicted), part.features)
    relative = (errors / units).ravel()[chosen]
    trees, expected = fit_trees(features, relative, chosen // units.size, overlap=units.ndim > 1)
    return ErrorScale(chosen, expected, trees)


def _errors(part: HeldOut, target: Target) -> Array:
    return np.asarray(target.standardised(part.actual) - target.standardised(part.predicted))


def _units(errors: Array, counts: Array) -> Array:
    """Return the mean size of the errors at each of a row's positions, or that of all where none is known."""
    sizes = np.where(counts, np.abs(errors), 0)
    means, overall = sizes.sum(axis=0) / np.maximum(counts.sum(axis=0), 1), sizes.sum() / max(counts.sum(), 1)
    return np.where(means > 0, means, overall or 1.0)


def _most_errors(width: int) -> int:
    return min(_MOST_ERRORS, _MOST_NUMBERS // (width + 1))


def _sample(positions: Array, width: int) -> Array:
    most = _most_errors(width)
    return positions if len(positions) <= most else np.sort(np.random.default_rng(0).choice(positions, most, False))


def _described(positions: Array, centres: Array, features: Array) -> Array:
    """Return for each of these flat positions its row's features, its prediction and its place in the row."""
    rows, *places = np.unravel_index(positions, centres.shape)
    return np.column_stack([features[rows], centres.ravel()[positions], *places]).astype(np.float32)


def _log_sizes(trees: ErrorTrees, centres: Array, features: Array) -> Array:
    parts = _in_parts(centres.size, _most_errors(features.shape[1]))
    return np.concatenate([trees.log_size(_described(at, centres, features)) for at in parts]).reshape(centres.shape)


def _in_parts(count: int, size: int) -> Iterator[Array]:
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))
