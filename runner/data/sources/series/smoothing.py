"""Exponential smoothing of each window: the mean of a bank of smoothers, weighted by how well each has done in it.

The bank spans the forms of ETS: no season, one that adds and one that multiplies; no trend, a steady one and a damped
local one. Nothing is optimised, so this is plain arithmetic against `ops`: keras.ops in the model, and NumPy where it
sizes the intervals. Steps are the last axis, and every mean leaves the gaps out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from runner.aliases import Array
from runner.data.columns.base import Values

_ALPHAS = np.array([0.01, 0.08, 0.18, 0.32, 0.5, 0.72, 0.97])  # how far the level follows each value
_BETA, _DAMPING = 0.2, 0.9  # of the local trend
_CYCLE_DECAY = 0.8  # the weight of a season, relative to the one after it
_RECENT = 72  # the steps that level and trend are taken from
# The logarithms of the prior weights, which favour a plain mean, a random walk, and fewer parts.
_ALPHA_PRIOR, _TREND_PRIOR, _SEASON_PRIOR = np.array([1.2, 0, 0, 0, 0, 0, 0.5]), np.array([0, -1.3, -1.8]), -1.5
_TEMPER = 0.8  # of the likelihood, since no smoother is the truth
_FARTHEST_ZERO = 100  # deviations below the level; beyond that a season that multiplies just adds
_FIRST_DOUBT = 0.3  # of the level, where one value is all that is known
_TINY = 1e-12


@dataclass(frozen=True)
class Smoothed:
    """A forecast and the standard deviation of its error, each [rows, horizon]."""

    forecast: Values
    spread: Values


@dataclass(frozen=True)
class _Forms:
    """A window with its season taken out in several ways, and how to put it back. Each is [rows, forms, ...]."""

    adjusted: Values  # over the recent steps
    factors: Values  # over the horizon
    shifts: Values  # likewise
    priors: Values  # the logarithm of each form's weight before its errors count


def smooth(
    values: Values, observed: Values, zero: Values | None, seasons: Sequence[int], horizon: int, ops: ModuleType
) -> Smoothed:
    """Forecast windows of standardised values.

    Args:
        values: The windows.
        observed: 0 in their gaps, and 1 elsewhere.
        zero: What 0 is once standardised, [rows, 1], or None for logarithms.
        seasons: The numbers of steps after which the values may repeat.
        horizon: The steps to forecast.
        ops: NumPy or keras.ops.
    """
    padding = [(0, 0), (max(2 * max(seasons) - values.shape[-1], 0), 0)]
    values, observed = ops.pad(values, padding), ops.pad(observed, padding)
    level = mean(values, observed, ops)
    scale = ops.sqrt(mean(ops.square(values - level), observed, ops)) + 1e-18
    window, seen = ((values - level) / scale * observed)[:, None], observed[:, None]
    height = (ops.zeros_like(level) if zero is None else (level - zero) / scale)[:, None]
    none = ops.zeros_like(height) + _like(np.zeros(horizon), window)
    each = [_Forms(window[..., -_RECENT:], none + 1, none, none[..., :1])]
    each += [_seasonal(window, seen, height, season, horizon, ops) for season in seasons if season > 1]
    forms = _Forms(*(ops.concatenate([vars(one)[name] for one in each], axis=1) for name in vars(each[0])))
    forecast, variance = _mixture(forms, seen[..., -_RECENT:], ops)
    return Smoothed(forecast * scale + level, ops.sqrt(variance) * scale + least_spread(level, observed, zero, ops))


def least_spread(level: Values, observed: Values, zero: Values | None, ops: ModuleType) -> Values:
    """Return how far a series may stray, [rows, 1], even though its first few values happen to agree."""
    count = ops.maximum(ops.sum(observed, axis=-1, keepdims=True), 1.0)
    return (1.0 if zero is None else ops.abs(level - zero)) * _FIRST_DOUBT / ops.square(count)


def mean(values: Values, weights: Values, ops: ModuleType, axis: int | tuple[int, ...] = -1) -> Values:
    """Return the weighted mean along an axis, which stays. It is 0 where all weights are."""
    total = ops.sum(weights, axis=axis, keepdims=True)
    return ops.sum(values * weights, axis=axis, keepdims=True) / ops.maximum(total, _TINY)


def _seasonal(window: Values, seen: Values, height: Values, season: int, horizon: int, ops: ModuleType) -> _Forms:
    """Return the form whose season adds, and the one whose season multiplies, which needs values above 0.

    `window` and `seen` are [rows, 1, steps]. `height` is that of the window's mean above 0.
    """
    applies = ops.logical_and(ops.min(window, axis=-1, keepdims=True) + height * 0.999 > 0, height < _FARTHEST_ZERO)
    height = ops.where(applies, height, 1.0)
    both = ops.concatenate([window, ops.log(ops.where(applies, window / height + 1, 1.0))], axis=1)
    padding = [(0, 0), (0, 0), (-window.shape[-1] % season, 0)]
    past, future = _season(ops.pad(both, padding), ops.pad(seen, padding), season, horizon, ops)
    window, seen, past = (each[..., -min(_RECENT, window.shape[-1]) :] for each in (window, seen, past))
    adds, multiplies = (_like(each[:, None], window) for each in np.eye(2))
    factors = ops.exp(future * multiplies)
    jacobian = ops.sum(past * multiplies * seen, axis=-1, keepdims=True)
    return _Forms(
        adjusted=window + (window + height) * (ops.exp(past * -multiplies) - 1) - past * adds,
        factors=factors,
        shifts=future * adds + height * (factors - 1),
        priors=ops.where(applies, jacobian * -_TEMPER, multiplies * -1e4) + _SEASON_PRIOR,
    )


def _season(window: Values, seen: Values, season: int, horizon: int, ops: ModuleType) -> tuple[Values, Values]:
    """Return the season over the window and over the horizon, shrunk as far as it fails to repeat.

    Each step of the window gets it from the other seasons alone, so that its errors are those of a real forecast.
    """
    steps, shape = window.shape[-1], (-1, *window.shape[1:])

    def by_cycle(values: Values) -> Values:
        return ops.reshape(values, (-1, values.shape[1], steps // season, season))

    changes, pairs = window[..., season:] - window[..., :-season], seen[..., season:] * seen[..., :-season]
    flat = window + mean(changes, pairs, ops) * _like(np.arange(steps)[::-1] / season, window)
    flat, present = by_cycle(flat - mean(flat, seen, ops)), by_cycle(seen)
    rest = ops.reshape(flat - mean(flat, present, ops, axis=2), shape) * seen
    flat = flat - by_cycle(_moving_sum(rest, season, ops) / ops.maximum(_moving_sum(seen, season, ops), 1.0))

    weights = present * _like(np.maximum(_CYCLE_DECAY ** np.arange(steps // season)[::-1, None], 0.01), window)
    weighted = flat * weights
    weight, total = (ops.sum(each, axis=2, keepdims=True) for each in (weights, weighted))
    from_others = (total - weighted) / ops.maximum(weight - weights, 1e-3)
    agreement, size = (
        ops.sum(from_others * present * each, axis=(2, 3), keepdims=True) for each in (flat, from_others)
    )
    strength = ops.clip(agreement / (size + 1e-6), 0.0, 1.0)
    profile, ahead = (total / ops.maximum(weight, 1e-3) * strength)[:, :, 0], np.arange(horizon, dtype="int32") % season
    return ops.reshape(from_others * strength, shape), ops.take(profile, ahead, axis=-1)


def _moving_sum(values: Values, width: int, ops: ModuleType) -> Values:
    sums = ops.cumsum(ops.pad(values, [(0, 0), (0, 0), (width // 2 + 1, (width - 1) // 2)]), axis=-1)
    return sums[..., width:] - sums[..., :-width]


def _mixture(forms: _Forms, seen: Values, ops: ModuleType) -> tuple[Values, Values]:
    """Run a smoother for each form, trend and alpha, and return the mean and the variance of their mixture."""
    window, steps = forms.adjusted * seen, seen.shape[-1]
    times, memory = _like(np.arange(1 - steps, 1), seen), _like(np.hstack([_memory(steps, a) for a in _ALPHAS]), seen)
    weight, total, when = (
        ops.reshape(ops.matmul(ops.reshape(each, (-1, steps)), memory), (-1, each.shape[1], 1, len(_ALPHAS), steps))
        for each in (seen, window, seen * times)
    )
    weight = weight + 1e-20
    level, age = total / weight, -when / weight + times  # [rows, forms, 1, alphas, steps]: of `age` steps ago
    slopes = _slopes(window, seen, times, ops)[:, :, :, None]  # [rows, forms, trends, 1, steps]

    counts = (seen[..., 1:] * ops.minimum(ops.cumsum(seen, axis=-1)[..., :-1], 1.0))[:, :, None, None]
    errors = level[..., :-1] - window[:, :, None, None, 1:] + slopes[..., :-1] * (age[..., :-1] + 1)
    variance = mean(ops.square(errors), counts, ops)  # [rows, forms, trends, alphas, 1]
    scores = ops.log(variance + 1e-10) * (ops.sum(counts, axis=-1, keepdims=True) * (-0.5 * _TEMPER))
    scores = scores + forms.priors[:, :, None, None] + _like((_TREND_PRIOR[:, None] + _ALPHA_PRIOR)[..., None], seen)
    weights = ops.exp(scores - ops.max(scores, axis=(1, 2, 3), keepdims=True))

    ahead = np.arange(1, forms.factors.shape[-1] + 1)
    reach = np.stack([0 * ahead, ahead, np.cumsum(_DAMPING**ahead)])[:, None]  # [trends, 1, horizon]
    # What is left of an error after each step. An error in the slope grows with the reach.
    echoes = (_ALPHAS[:, None] + np.array([0, 1 / _RECENT, 2 * _BETA**2])[:, None, None] * reach) ** 2
    factors, shifts = forms.factors[:, :, None, None], forms.shifts[:, :, None, None]
    forecasts = (level[..., -1:] + slopes[..., -1:] * (age[..., -1:] + _like(reach, seen))) * factors + shifts
    variances = variance * _like(1 + np.cumsum(echoes, axis=-1) - echoes, seen) * ops.square(factors)
    forecast = mean(forecasts, weights, ops, axis=(1, 2, 3))
    variance = mean(variances + ops.square(forecasts - forecast), weights, ops, axis=(1, 2, 3))
    return ops.reshape(forecast, (-1, len(ahead))), ops.reshape(variance, (-1, len(ahead)))


def _slopes(window: Values, seen: Values, times: Array, ops: ModuleType) -> Values:
    """Return no slope, that of the whole window, and at each step that of those before: [rows, forms, 3, steps]."""
    centred = -mean(seen * times, seen, ops) + times
    steady = mean(window * centred, seen, ops) / (mean(centred * centred, seen, ops) + 1)
    memory = _like(_memory(len(times), _BETA), window)
    weight = ops.matmul(seen, memory) + 1e-20
    t, y, tt, ty = (
        ops.matmul(each, memory) / weight for each in (seen * times, window, seen * times**2, window * times)
    )
    none = ops.zeros_like(window)
    return ops.stack([none, none + steady, (ty - t * y) / (tt - t * t + 2)], axis=2)


def _memory(steps: int, alpha: float) -> Array:
    """Return the weight of each step, down, in the level at each step, across. None is 0, so a level outlasts a gap."""
    lags = np.arange(steps) - np.arange(steps)[:, None]
    return np.where(lags >= 0, np.maximum((1 - alpha) ** abs(lags), 1e-9 * 0.9 ** abs(lags)), 0)


def _like(constant: Array, values: Values) -> Array:
    return constant.astype(values.dtype)
