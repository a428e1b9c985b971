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


@dataclass(frozen=True)
class Decomposition:
    """A classical forecast, and the parts from which a better one can be mixed."""

    forecast: Tensor  # [batch, targets, horizon]
    terms: Tensor  # [batch, targets, horizon, terms]
    filled: Tensor  # [batch, targets, lookback]: the window, with its season in the gaps


def masked_mean(values: Tensor, weights: Tensor, axis: int = -1) -> Tensor:
    """Return the weighted mean along an axis, which stays. It is 0 where all weights are."""
    total = ops.sum(weights, axis, keepdims=True)
    return ops.sum(values * weights, axis, keepdims=True) / ops.maximum(total, _TINY**2)


def decompose(window: Tensor, observed: Tensor, season: int, horizon: int) -> Decomposition:
    """Forecast from a normalised window. `observed` is 0 in its gaps, and 1 elsewhere."""
    lookback = window.shape[-1]
    padding = [(0, 0), (0, 0), (max(-lookback % season, 2 * season - lookback, 3 - lookback), 0)]
    window, observed = ops.pad(window, padding), ops.pad(observed, padding)
    age, ahead = _constant(np.arange(window.shape[-1])[::-1], window), _constant(np.arange(1, horizon + 1), window)

    changes, pairs = _changes(window, observed, season)
    change = masked_mean(changes, pairs)
    steadiness = ops.stop_gradient(ops.abs(change) / ops.sqrt(masked_mean(changes * changes, pairs) + _TINY))
    slope = change / season * steadiness
    mean = masked_mean(window + slope * age, observed)
    flat = (window + slope * age - mean) * observed

    # Each is [batch, targets, season]: of the last season alone, mostly of the last few, and of all.
    last, recent, overall = (_profile(flat, observed, season, decay) for decay in (0.01, _CYCLE_DECAY, 1.0))
    profile = recent * _seasonal_strength(flat, observed, season)
    past_profile = ops.tile(profile, [1, 1, window.shape[-1] // season])
    rest = (flat - past_profile) * observed
    last, recent, overall, profile = (
        ops.take(each, np.arange(horizon, dtype="int32") % season, axis=-1) for each in (last, recent, overall, profile)
    )

    now, lately, usually = (
        masked_mean(rest, observed * (0.5 ** (age / half_life) + _TINY)) for half_life in (0.2, 2, max(season, 6))
    )
    lagged = masked_mean(rest[..., 1:] * rest[..., :-1], _changes(rest, observed, 1)[1])
    persistence = ops.stop_gradient(ops.clip(lagged / (masked_mean(rest * rest, observed) + _TINY), 0, 1))
    level = usually + (lately - usually) * ops.sqrt(persistence) + (now - lately) * persistence

    forecast = profile + level + slope * (_TREND_SHARE * ahead)
    naive = last + slope * ahead - forecast
    ones, soon, halfway = ops.ones_like(forecast), 0.5 ** ((ahead - 1) / 2), 0.5 ** ((ahead - 1) / max(horizon / 2, 1))
    terms = [
        *(last - forecast, profile, recent - profile, overall - recent),
        *(change / season * ahead, slope * ahead, ones),
        *(usually * ones, (lately - usually) * ones, (lately - usually) * halfway),
        *((now - lately) * ones, (now - lately) * soon),
    ]
    forecast = mean + (forecast + naive * _LAST_SEASON_SHARE if season > 1 else forecast)
    filled = window * observed + (past_profile + mean - slope * age) * (1 - observed)
    return Decomposition(forecast, ops.stack(terms, axis=-1), filled[..., -lookback:])


def _changes(values: Tensor, observed: Tensor, lag: int) -> tuple[Tensor, Tensor]:
    """Return how the values differ from those `lag` steps before, and where both are there."""
    return values[..., lag:] - values[..., :-lag], observed[..., lag:] * observed[..., :-lag]


def _profile(values: Tensor, observed: Tensor, season: int, decay: float) -> Tensor:
    """Return the mean at each point of the season. Each earlier season weighs `decay` times the next."""
    cycles = values.shape[-1] // season
    shape = (-1, values.shape[1], cycles, season)
    weights = _constant(decay ** np.arange(cycles)[::-1, None] + _TINY, values)
    return ops.squeeze(masked_mean(ops.reshape(values, shape), ops.reshape(observed, shape) * weights, axis=2), 2)


def _seasonal_strength(values: Tensor, observed: Tensor, season: int) -> Tensor | float:
    """Return the share of the profile that is no noise, from how well the values or their changes repeat."""
    if season == 1:
        return 0.0
    values = ops.stop_gradient(values)

    def correlation(series: Tensor, present: Tensor) -> Tensor:
        changes, pairs = _changes(series, present, season)
        return 1 - masked_mean(changes * changes, pairs) / (masked_mean(series * series, present) * 2 + _TINY)

    repeats = ops.clip(ops.maximum(correlation(values, observed), correlation(*_changes(values, observed, 1))), 0, 1)
    cycles = ops.maximum(ops.sum(observed, -1, keepdims=True) / season, 1.0)
    return cycles * repeats / ((cycles - 1) * repeats + 1)  # the reliability of a mean, by Spearman and Brown


def _constant(values: Array, like: Tensor) -> Array:
    return values.astype(like.dtype)
