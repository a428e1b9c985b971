"""Intervals for forecasts. Exponential smoothing says how a window's errors grow, and held-out errors correct that.

So each series' interval follows its own level and noise, and widens with the horizon, even with few held-out rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from runner.aliases import Array
from runner.data.sources.series.layout import Layout
from runner.data.sources.series.smoothing import mean, smooth
from runner.data.spec import DataSpec, Target
from runner.data.splits import sampled
from runner.postprocessing.error_scale import ErrorScale, ErrorTrees

_MOST_ERRORS = 20_000
_BLOCK_ROWS = 512
_RECENT = 8  # steps
# Before any error is seen: their mean size in spreads, and a distribution with somewhat heavy tails.
_USUAL_SIZE, _DEGREES_OF_FREEDOM, _MEAN_SIZE_OF_T = 0.85, 5, 0.949
_FOR_THE_SIZE, _FOR_THE_SHAPE = 4, 20  # the independent errors with which those that were seen count half


class ErrorSizes(NamedTuple):
    """What sizes a forecast's errors, each [rows, horizon or 1, targets] and standardised."""

    spread: Array
    level: Array
    scale: Array  # the window's deviation
    zero: Array  # the lowest that a value can be, or far below the level
    unrest: Array  # how much the last steps have moved, against all

    @classmethod
    def unpack(cls, features: Array, target: Target) -> "ErrorSizes":
        """Undo `forecast_features`."""
        values = features.astype(float).reshape(len(features), -1, target.outputs)
        return cls(*np.split(values, [-4, -3, -2, -1], axis=1))

    def described(self, centres: Array) -> Array:
        """Return [rows × horizon × targets, features], of which none depends on a series' size."""
        _, ahead, target = np.indices(centres.shape)
        first, scale = self.spread[:, :1] + 1e-30, self.scale + 1e-30
        height = (centres - self.zero) / (self.level - self.zero + 1e-30)
        columns: list[ArrayLike] = [
            ahead,
            target,
            np.log1p(self.spread / first),
            np.log1p(first / scale),
            self.unrest,
            height,
        ]
        columns += [(centres - self.level) / scale, np.log1p(np.abs(self.level - self.zero) / scale)]
        return np.column_stack([np.broadcast_to(each, centres.shape).ravel() for each in columns]).clip(-99, 1e4)


def is_forecast(spec: DataSpec) -> bool:
    """Whether a run's intervals are of this kind."""
    return spec.preprocessor == "series" and bool(spec.info.get("by_level"))


def forecast_features(inputs: Array, spec: DataSpec) -> Array:
    """Return the `Windows` of a batch of the model's inputs, as [rows, features]."""
    layout = Layout(**spec.info)
    blocks = (inputs[start : start + _BLOCK_ROWS, : layout.lookback] for start in range(0, len(inputs), _BLOCK_ROWS))
    return np.concatenate([_features(block, layout) for block in blocks])


def _features(inputs: Array, layout: Layout) -> Array:
    columns = []
    for at, floor in enumerate(layout.floors):
        values, observed = inputs[..., at], inputs[..., layout.targets + at]
        level = mean(values, observed, np)
        scale = np.sqrt(mean(np.square(values - level), observed, np))
        zero = level * 0 + layout.zeros[at] if layout.zeros else None
        spread = smooth(values, observed, zero, layout.seasons, layout.horizon, np).spread
        changes, pairs = np.abs(np.diff(values)), observed[:, 1:] * observed[:, :-1]
        unrest = mean(changes[:, -_RECENT:], pairs[:, -_RECENT:], np) / (mean(changes, pairs, np) + 1e-30)
        lowest = level - 1e3 * (scale + spread.max(axis=1, keepdims=True))
        if floor is not None:
            lowest = np.where(values.min(axis=1, keepdims=True) >= floor - 1e-6 * abs(floor), floor, lowest)
        columns.append(np.hstack([spread, level, scale, lowest, unrest]))
    return np.stack(columns, axis=-1).reshape(len(inputs), -1).astype(np.float32)


def fit_forecast_scale(errors: Array, counts: Array, centres: Array, features: Array, target: Target) -> ErrorScale:
    """Learn by how much the spread is off, from standardised errors and predictions, [rows, horizon, targets]."""
    from runner.postprocessing.error_trees import fit_trees

    windows = ErrorSizes.unpack(features, target)
    chosen = np.flatnonzero(counts & (windows.spread > 1e-12))
    chosen = chosen[sampled(len(chosen), _MOST_ERRORS)]
    spread = windows.spread.ravel()[chosen]
    sizes = np.abs(errors.ravel()[chosen]) / spread
    sizes = np.minimum(sizes, np.quantile(sizes, 0.99)) if len(sizes) else sizes  # one break mustn't steer the trees
    trees, expected = fit_trees(windows.described(centres)[chosen], sizes, chosen // errors[0].size, overlap=True)
    return ErrorScale(chosen, expected * spread, trees)


@dataclass(frozen=True)
class ForecastErrors:
    """The distribution of a forecast's errors."""

    trees: Sequence[tuple[ErrorTrees, Target]]  # of each model, since folds differ in their standardisation
    scores: Array  # the held-out errors, each divided by its expected size
    windows: int  # that they come from

    def quantiles(
        self, levels: Sequence[float], predicted: Array, features: Sequence[Array], weights: Sequence[float] | None
    ) -> list[Array]:
        """Return the values below which these shares lie, given each model's [rows, features] and weight."""
        each = []
        for (trees, target), own in zip(self.trees, features, strict=True):
            windows = ErrorSizes.unpack(own, target)
            centres = target.standardised(predicted.astype(float).reshape(windows.spread.shape))
            widths = windows.spread * np.exp(trees.log_size(windows.described(centres))).reshape(centres.shape)
            has_floor = np.abs(target.in_units(windows.zero)) <= 1e-6 * np.abs(target.in_units(0 * windows.zero))
            ends = (target.in_units(centres + score * widths) for score in self._scores(levels, centres.shape[1]))
            each.append([np.where(has_floor, np.maximum(end, 0), end) for end in ends])
        return list(np.average(each, 0, weights).reshape(len(levels), *predicted.shape))

    def _scores(self, levels: Sequence[float], horizon: int) -> Array:
        """Return the scores' quantiles, drawn toward the usual ones as far as there are few."""
        from scipy.special import stdtrit

        usual = stdtrit(_DEGREES_OF_FREEDOM, levels) / _MEAN_SIZE_OF_T
        if not self.scores.any():
            return np.asarray(usual * _USUAL_SIZE * (not len(self.scores)))
        count = self.windows / math.sqrt(horizon)  # neighbours share most of their errors
        sizes = np.abs(self.scores)
        size = float(np.minimum(sizes, np.quantile(sizes, 0.99) or np.inf).mean())
        doubt = _FOR_THE_SIZE / (count + 1 + _FOR_THE_SIZE) * math.log(_USUAL_SIZE / size)
        most = 1 / math.sqrt(count + 1)  # a model that is far better than smoothing shows that at once
        seen, trust = np.quantile(self.scores, levels, method="weibull"), count / (count + _FOR_THE_SHAPE)
        return np.asarray((trust * seen + (1 - trust) * usual * size) * math.exp(np.clip(doubt, -most, most)))
