"""Quantiles and intervals for a regression: those of held-out errors, each scaled by its expected size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from runner.aliases import Array
from runner.data.spec import Target
from runner.data.splits import sampled
from runner.postprocessing.error_scale import ErrorScale, ErrorTrees
from runner.postprocessing.forecast_intervals import ForecastErrors, fit_forecast_scale
from runner.postprocessing.held_out import HeldOut

_MOST_ERRORS = 20_000  # that are fitted to, or scaled at a time, where a target has many values in each row
_MOST_NUMBERS = 2**23  # in the features of those


class Bounds(NamedTuple):
    """The two ends of intervals, in the target's units."""

    lower: Array
    upper: Array


class Errors(Protocol):
    """The distribution of a model's errors, or of those of a mean of models."""

    def quantiles(
        self, levels: Sequence[float], predicted: Array, features: Sequence[Array], weights: Sequence[float] | None
    ) -> list[Array]:
        """Return the values below which these shares lie, given each model's [rows, features] and weight."""


def ends_of(coverage: float) -> tuple[float, float]:
    """Return the levels between which this share of the values lies."""
    return (1 - coverage) / 2, 1 - (1 - coverage) / 2


def around(predicted: Array, lower: Array, upper: Array) -> Bounds:
    """Return the interval between two quantiles, stretched to hold the prediction."""
    return Bounds(np.minimum(lower, predicted), np.maximum(upper, predicted))


@dataclass(frozen=True)
class _RowErrors:
    """Those of rows that stand alone. It works on what the model learns, such as logarithms."""

    target: Target
    units: Array  # the typical error of each of a row's values
    trees: Sequence[tuple[ErrorTrees, Target]]  # of each model, as folds differ in features and standardisation
    scores: Array  # the held-out errors, each divided by its unit and its scale

    def quantiles(
        self, levels: Sequence[float], predicted: Array, features: Sequence[Array], weights: Sequence[float] | None
    ) -> list[Array]:
        values = predicted.astype(float).reshape(-1, *self.units.shape)
        centres = _evened(self.target, values)
        # A target whose positions vary in number has a row for each of them.
        features = [np.repeat(each, len(centres) // len(each), axis=0) for each in features]
        models = zip(self.trees, features, strict=True)
        logs = [_log_sizes(trees, _evened(target, values), each) for (trees, target), each in models]
        widths = self.units * np.exp(np.average(logs, 0, weights))
        # These quantiles are the ones that a further error falls below with just the given probability.
        scores = np.quantile(self.scores, levels, method="weibull")
        return [_in_units(self.target, centres + each * widths).reshape(predicted.shape) for each in scores]


def fewest_rows(levels: Sequence[float]) -> int:
    """Return how many held-out rows it takes to have seen an error beyond each of these quantiles."""
    return math.ceil(round(1 / min(min(levels), 1 - max(levels)), 6)) - 1


def fit_errors(
    parts: Sequence[HeldOut], kept: Sequence[ErrorScale | None], targets: Sequence[Target], is_forecast: bool = False
) -> Errors:
    """Return the distribution of new errors.

    Args:
        parts: The held-out rows of each model in a mean.
        kept: The error scale of each. Where there is none, it is learned from the rows' features.
        targets: The target as each has learned it. The mean has the first one's.
        is_forecast: Whether the features are those of a series' windows.
    """
    if is_forecast:
        return _fit_forecast_errors(parts, kept, targets)
    target = targets[0]
    errors = [_errors(part, target) for part in parts]
    units = _units(np.concatenate(errors), np.concatenate([part.weights for part in parts]) > 0)
    scales = [scale or fit_error_scale(part, target, units) for part, scale in zip(parts, kept, strict=True)]
    pairs = zip(errors, scales, strict=True)
    scores = np.concatenate([(error / units).ravel()[scale.positions] / scale.expected for error, scale in pairs])
    trees = [(scale.trees, own if was else target) for scale, was, own in zip(scales, kept, targets, strict=True)]
    return _RowErrors(target, units, trees, scores)


def _fit_forecast_errors(
    parts: Sequence[HeldOut], kept: Sequence[ErrorScale | None], targets: Sequence[Target]
) -> ForecastErrors:
    trees, scores = [], []
    for part, scale, target in zip(parts, kept, targets, strict=True):
        scale = scale or fit_error_scale(part, target, is_forecast=True)
        trees.append((scale.trees, target))
        scores.append(_errors(part, target).ravel()[scale.positions] / scale.expected)
    return ForecastErrors(trees, np.concatenate(scores), sum(map(len, parts)))


def fit_error_scale(part: HeldOut, target: Target, units: Array | None = None, is_forecast: bool = False) -> ErrorScale:
    """Learn how the errors depend on the features. They are measured in `units`, by default their own mean size."""
    from runner.postprocessing.error_trees import fit_trees

    errors = _errors(part, target)
    if is_forecast:
        return fit_forecast_scale(errors, part.weights > 0, _evened(target, part.predicted), part.features, target)
    units = _units(errors, part.weights > 0) if units is None else units
    chosen = np.flatnonzero(part.weights > 0)
    chosen = chosen[sampled(len(chosen), _most_errors(part.features.shape[1]))]
    features = _described(chosen, _evened(target, part.predicted), part.features)
    relative = (errors / units).ravel()[chosen]
    trees, expected = fit_trees(features, relative, chosen // units.size, overlap=units.ndim > 1)
    return ErrorScale(chosen, expected, trees)


def _evened(target: Target, values: Array) -> Array:
    """Return values on the scale where errors are measured. A count of 0 has no logarithm, but it has a root."""
    return np.asarray(np.sqrt(np.maximum(values, 0)) if target.is_count else target.standardised(values))


def _in_units(target: Target, values: Array) -> Array:
    return np.asarray(np.square(np.maximum(values, 0)) if target.is_count else target.in_units(values))


def _errors(part: HeldOut, target: Target) -> Array:
    return np.asarray(_evened(target, part.actual) - _evened(target, part.predicted))


def _units(errors: Array, counts: Array) -> Array:
    """Return the mean size of the errors at each of a row's positions, or that of all where none is known."""
    sizes = np.where(counts, np.abs(errors), 0)
    means, overall = sizes.sum(axis=0) / np.maximum(counts.sum(axis=0), 1), sizes.sum() / max(counts.sum(), 1)
    return np.where(means > 0, means, overall or 1.0)


def _most_errors(width: int) -> int:
    return min(_MOST_ERRORS, _MOST_NUMBERS // (width + 1))


def _described(positions: Array, centres: Array, features: Array) -> Array:
    """Return for each of these flat positions its row's features, its prediction and its place in the row."""
    rows, *places = np.unravel_index(positions, centres.shape)
    return np.column_stack([features[rows], centres.ravel()[positions], *places]).astype(np.float32)


def _log_sizes(trees: ErrorTrees, centres: Array, features: Array) -> Array:
    parts = np.array_split(np.arange(centres.size), 1 + centres.size // _most_errors(features.shape[1]))
    return np.concatenate([trees.log_size(_described(at, centres, features)) for at in parts]).reshape(centres.shape)
