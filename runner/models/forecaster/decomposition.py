"""A forecast without weights: each window's trend, season and level, each trusted as far as the window bears it out.

Tensors are [batch, targets, steps]. Every mean leaves the gaps out.
"""

from dataclasses import dataclass

import numpy as np
from keras import ops

from runner.aliases import Array, Tensor

_TINY = 1e-6
_TREND_SHARE = 0.9
_CYCLE_DECAY = 0.6  # the weight of a season, relative to the one after it
_LAST_SEASON_SHARE = 0.25
_ROBUST_DECAY, _SMALL_ERROR = 0.8, 0.05  # values within a small error of the profile weigh about the same
_SWING_DAMPING = 0.5  # so that steps at which the season is low say little about its height


@dataclass(frozen=True)
class Decomposition:
    """A classical forecast, and the parts from which a better one can be mixed."""

    forecast: Tensor  # [batch, targets, horizon]
    terms: Tensor  # [batch, targets, horizon, terms]
    filled: Tensor  # [batch, targets, lookback]: the window, with its season in the gaps


@dataclass(frozen=True)
class _Component:
    """One part's share of the classical forecast, and the terms by which training may correct it."""

    forecast: Tensor | float
    terms: list[Tensor]  # each [batch, targets, horizon]


def masked_mean(values: Tensor, weights: Tensor, axis: int = -1) -> Tensor:
    """Return the weighted mean along an axis, which stays. It is 0 where all weights are."""
    total = ops.sum(weights, axis, keepdims=True)
    return ops.sum(values * weights, axis, keepdims=True) / ops.maximum(total, _TINY**2)


def decompose(window: Tensor, observed: Tensor, season: int, horizon: int) -> Decomposition:
    """Forecast from a normalised window. `observed` is 0 in its gaps, and 1 elsewhere."""
    lookback = window.shape[-1]
    padding = [(0, 0), (0, 0), (max(-lookback % season, 2 * season - lookback, 3 - lookback), 0)]
    window, observed = ops.pad(window, padding), ops.pad(observed, padding)
    age, ahead = _age(window), _constant(np.arange(1, horizon + 1), window)

    change, slope = _trend(window, observed, season)
    mean = masked_mean(window + slope * age, observed)
    flat = (window + slope * age - mean) * observed
    repeating, past_season = _season(flat, observed, season, horizon)
    level = _level((flat - past_season) * observed, observed, season, horizon)

    forecast = repeating.forecast + level.forecast + slope * (_TREND_SHARE * ahead)
    terms = [*repeating.terms, *level.terms, change * ahead, slope * ahead, ops.ones_like(forecast)]
    if season > 1:
        last = _ahead(_profile(flat, observed, season, 0.01), horizon)
        terms.append(last - forecast)
        forecast = forecast + (last + slope * ahead - forecast) * _LAST_SEASON_SHARE
    filled = window * observed + (past_season + mean - slope * age) * (1 - observed)
    return Decomposition(mean + forecast, ops.stack(terms, axis=-1), filled[..., -lookback:])


def _trend(window: Tensor, observed: Tensor, season: int) -> tuple[Tensor, Tensor]:
    """Return the mean change in a step, and the same shrunk by how unsteady it is."""
    changes, pairs = _changes(window, observed, season)
    change = masked_mean(changes, pairs)
    steadiness = ops.stop_gradient(ops.abs(change) / ops.sqrt(masked_mean(changes * changes, pairs) + _TINY))
    return change / season, change / season * steadiness


def _season(flat: Tensor, observed: Tensor, season: int, horizon: int) -> tuple[_Component, Tensor | float]:
    """Return what repeats in a window without a trend: over the horizon, and over the window."""
    if season == 1:
        return _Component(0.0, []), 0.0
    recent, overall = (_profile(flat, observed, season, decay) for decay in (_CYCLE_DECAY, 1.0))
    profile = recent * _seasonal_strength(flat, observed, season)
    past, lowest = _tiled(profile, flat), ops.min(profile, -1, keepdims=True)
    others = (recent - profile, overall - recent, _robust_profile(flat, observed, overall) - overall)

    # Rain halves the rush hour and leaves the night alone, so the season's height has a level of its own.
    forecast, age = _ahead(profile, horizon), _age(flat)
    quick, slow = (
        _swing(flat - past, past - lowest, observed * 0.5 ** (age / half_life)) * (forecast - lowest)
        for half_life in (3, max(season / 4, 12))
    )
    terms = [forecast, *(_ahead(each, horizon) for each in others), quick * _fading(2, horizon, flat), quick, slow]
    return _Component(forecast, terms), past


def _level(rest: Tensor, observed: Tensor, season: int, horizon: int) -> _Component:
    """Return where the rest stands: nearer to its last value the more each value is like the one before."""
    now, lately, usually = (
        masked_mean(rest, observed * (0.5 ** (_age(rest) / half_life) + _TINY))
        for half_life in (0.2, 2, max(season, 6))
    )
    lagged = masked_mean(rest[..., 1:] * rest[..., :-1], observed[..., 1:] * observed[..., :-1])
    persistence = ops.stop_gradient(ops.clip(lagged / (masked_mean(rest * rest, observed) + _TINY), 0, 1))
    drift, jump = lately - usually, now - lately
    always, halfway, soon = (_fading(half_life, horizon, rest) for half_life in (np.inf, max(horizon / 2, 1), 2))
    terms = [usually * always, drift * always, drift * halfway, jump * always, jump * soon]
    return _Component(usually + drift * ops.sqrt(persistence) + jump * persistence, terms)


def _changes(values: Tensor, observed: Tensor, lag: int) -> tuple[Tensor, Tensor]:
    """Return how the values differ from those `lag` steps before, and where both are there."""
    return values[..., lag:] - values[..., :-lag], observed[..., lag:] * observed[..., :-lag]


def _profile(values: Tensor, observed: Tensor, season: int, decay: float) -> Tensor:
    """Return the mean at each point of the season. Each earlier season weighs `decay` times the next."""
    cycles = values.shape[-1] // season
    shape = (-1, values.shape[1], cycles, season)
    weights = _constant(decay ** np.arange(cycles)[::-1, None] + _TINY, values)
    return ops.squeeze(masked_mean(ops.reshape(values, shape), ops.reshape(observed, shape) * weights, axis=2), 2)


def _robust_profile(values: Tensor, observed: Tensor, profile: Tensor) -> Tensor:
    """Return a profile that is near the median, so that a holiday or a storm doesn't come back a season later."""
    for _ in range(2):
        distance = ops.stop_gradient(ops.abs(values - _tiled(profile, values)))
        profile = _profile(values, observed / (distance + _SMALL_ERROR), profile.shape[-1], _ROBUST_DECAY)
    return profile


def _swing(rest: Tensor, height: Tensor, weights: Tensor) -> Tensor:
    """Return by what share the season has lately been larger than usual. `height` is above its lowest point."""
    return masked_mean(rest * height, weights) / (masked_mean(height * height, weights) + _SWING_DAMPING)


def _seasonal_strength(values: Tensor, observed: Tensor, season: int) -> Tensor:
    """Return the share of the profile that is no noise, from how well the values or their changes repeat."""
    values = ops.stop_gradient(values)

    def correlation(series: Tensor, present: Tensor) -> Tensor:
        changes, pairs = _changes(series, present, season)
        return 1 - masked_mean(changes * changes, pairs) / (masked_mean(series * series, present) * 2 + _TINY)

    repeats = ops.clip(ops.maximum(correlation(values, observed), correlation(*_changes(values, observed, 1))), 0, 1)
    cycles = ops.maximum(ops.sum(observed, -1, keepdims=True) / season, 1.0)
    return cycles * repeats / ((cycles - 1) * repeats + 1)  # the reliability of a mean, by Spearman and Brown


def _tiled(profile: Tensor, window: Tensor) -> Tensor:
    return ops.tile(profile, [1, 1, window.shape[-1] // profile.shape[-1]])


def _ahead(profile: Tensor, horizon: int) -> Tensor:
    return ops.take(profile, np.arange(horizon, dtype="int32") % profile.shape[-1], axis=-1)


def _age(window: Tensor) -> Array:
    return _constant(np.arange(window.shape[-1])[::-1], window)


def _fading(half_life: float, horizon: int, like: Tensor) -> Array:
    return _constant(0.5 ** (np.arange(horizon) / half_life), like)


def _constant(values: Array, like: Tensor) -> Array:
    return values.astype(like.dtype)
