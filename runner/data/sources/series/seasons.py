"""Choosing the season and the lookback."""

import math

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.sources.series.examples import Grid
from runner.data.sources.series.frequency import YEAR, Frequency
from runner.data.sources.series.layout import Window
from runner.data.sources.series.timeline import Timeline
from runner.errors import bad_setting

_LONGEST_SEASON = 1500  # a day of minutes; a longer cycle is left to the calendar's inputs
_LONGEST_IN_A_YEAR = 53
_LONGEST_SEARCHED, _CYCLES_TO_SEE = 400, 4
_COMPARED_VALUES = 200_000
_SHORT_LOOKBACK, _LONG_LOOKBACK = 32, 1000


def choose_window(
    timeline: Timeline, targets: pl.DataFrame, horizon: int, lookback: int | None, season: int | None
) -> Window:
    """Return the window for the timeline's rows. `lookback` and `season` are None where they are to be chosen."""
    if lookback and season and season > lookback:
        raise bad_setting(("data", "lookback"), f"it must cover the season, which has {season} steps.")
    _, first, last = timeline.extents()
    length, longest = int(np.median(last - first + 1)), int((last - first + 1).max())
    if horizon >= longest:
        cause = f"the training period has only {longest:,} steps, too few to learn to look {horizon:,} ahead"
        raise bad_setting(("data", "horizon"), f"{cause}. Choose a shorter horizon, or hold fewer rows out.")
    # The history goes on after these rows, so a season that they nearly cover is of use.
    usual = _usual_seasons(timeline.frequency, min(lookback or _LONGEST_SEASON, int(1.25 * length)))
    season = season or _choose_season(timeline, targets, usual, min(lookback or length, length // _CYCLES_TO_SEE))
    if not lookback:
        wanted = min(max(6 * season, 4 * horizon, 2 * max(usual, default=0), _SHORT_LOOKBACK), _LONG_LOOKBACK)
        lookback = season * max(2, math.ceil(min(max(wanted, horizon), 1.5 * length) / season))
    return Window(lookback, horizon, season, max(1, min(max(2, season), length // 2, lookback)))


def _usual_seasons(frequency: Frequency, longest: int) -> list[int]:
    """Return the steps in a day, a week and a year, where they are few enough and the steps fit into it evenly."""
    seasons = {period: frequency.steps_in(period) for period in frequency.cycles()}
    fitting = (
        steps
        for period, steps in seasons.items()
        if (steps <= _LONGEST_IN_A_YEAR if period == YEAR else period % frequency.step == 0)
    )
    return [steps for steps in fitting if steps <= longest]


def _choose_season(timeline: Timeline, targets: pl.DataFrame, usual: list[int], longest: int) -> int:
    """Return the usual season after which the values repeat best, unless they repeat much better after another."""
    searched = range(1, min(longest, _LONGEST_SEARCHED) + 1)
    values = _comparable(Grid.of(timeline, targets, max([len(searched), *usual]), 0), targets.columns)
    errors = {lag: _error_at(values, lag) for lag in {*searched, *usual}}
    best = usual[0] if usual else 1
    for longer in usual[1:]:
        best = longer if errors[longer] < 0.97 * errors[best] else best
    # A season shows as a dip: the error falls again after it has risen.
    curve = np.array([errors[lag] for lag in searched])
    highest = np.maximum.accumulate(np.where(np.isfinite(curve), curve, 0))
    dips = np.where(curve < 0.7 * highest, curve, np.inf)
    if not np.isfinite(dips).any() or (usual and dips.min() >= 0.8 * errors[best] - 1e-6):
        return best
    is_bottom = dips <= np.r_[dips[1:], np.inf]
    return int((is_bottom & (dips <= 1.2 * dips.min() + 1e-6)).argmax()) + 1  # its multiples are as good


def _comparable(grid: Grid, names: list[str]) -> Array:
    """Return the latest steps as [steps, targets], with each series divided by its standard deviation."""
    scaled = grid.values.select(pl.all() / pl.all().std().over(pl.lit(pl.Series(grid.series))))
    values = scaled.select(names).to_numpy()[-(_COMPARED_VALUES // len(names) + _LONGEST_SEASON) :]
    return np.where(np.isfinite(values), values, np.nan)


def _error_at(values: Array, lag: int) -> float:
    """Return how much the values differ from those `lag` steps before, apart from a trend."""
    changes = values[lag:] - values[:-lag]
    changes = changes[~np.isnan(changes)]
    return float(changes.std()) if len(changes) > 2 else math.inf
