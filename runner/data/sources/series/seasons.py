"""Choosing the season and the lookback."""

import math

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.sources.series.examples import Grid
from runner.data.sources.series.layout import Window
from runner.data.sources.series.roles import SeriesRequest
from runner.data.sources.series.timeline import Timeline
from runner.data.sources.series.times.calendars import YEAR, Calendar
from runner.errors import bad_setting

_LONGEST_SEASON = 1500  # a day of minutes; a longer cycle is left to the calendar's inputs
_LONGEST_IN_A_YEAR = 53
_LONGEST_SEARCHED, _CYCLES_TO_SEE = 400, 4
_COMPARED_VALUES = 200_000
_LONG_LOOKBACK = 1000


def choose_window(timeline: Timeline, whole: Timeline | None, request: SeriesRequest) -> Window:
    """Return the window for the timeline's values, and for series as long as they are in the `whole` file."""
    horizon, lookback, season = request.horizon, request.lookback, request.season
    if lookback and season and season > lookback:
        raise bad_setting(("data", "lookback"), f"it must cover the season, which has {season} steps.")
    own, lengths = (last - first + 1 for _, first, last in (timeline.extents(), (whole or timeline).extents()))
    if horizon >= lengths.max():
        cause = f"the longest series has only {lengths.max():,} steps, too few to learn to look {horizon:,} ahead"
        raise bad_setting(("data", "horizon"), f"{cause}. Choose a shorter horizon.")
    # Many new series beside the long ones mustn't take those their season.
    length = int(np.quantile(lengths, 0.9 if whole else 0.5))
    # The history goes on after these rows, so a season that they nearly cover is of use.
    usual = _usual_seasons(timeline.calendar, min(lookback or _LONGEST_SEASON, int(1.25 * length)))
    season = season or _choose_season(timeline, usual, min(lookback or length, length // _CYCLES_TO_SEE))
    if not lookback:
        wanted = min(max(6 * season, 4 * horizon, 2 * max(usual, default=0), 64 if whole else 32), _LONG_LOOKBACK)
        longest = length if whole else 1.5 * length
        lookback = season * max(2, math.ceil(min(max(wanted, horizon), longest) / season))
    is_free = whole and not request.season  # a season that the config names is the only one
    others = tuple(each for each in usual if each != season and 2 * each <= lookback) if is_free else ()
    least_history = max(1, min(max(2, min([season, *others])), int(np.median(own)) // 2, lookback))
    return Window(lookback, horizon, season, least_history, others)


def _usual_seasons(calendar: Calendar, longest: int) -> list[int]:
    """Return the steps in a day, a week and a year, where they are few enough and the steps fit into it evenly."""
    seasons = {period: calendar.steps_in(period) for period in calendar.cycles()}
    fitting = (
        steps
        for period, steps in seasons.items()
        if (steps <= _LONGEST_IN_A_YEAR if period == YEAR else calendar.repeats_after(period))
    )
    return [steps for steps in fitting if steps <= longest]


def _choose_season(timeline: Timeline, usual: list[int], longest: int) -> int:
    """Return the usual season after which the values repeat best, unless they repeat much better after another."""
    searched = range(1, min(longest, _LONGEST_SEARCHED) + 1)
    values = _comparable(timeline, max([len(searched), *usual]))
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


def _comparable(timeline: Timeline, apart: int) -> Array:
    """Return the latest steps as [steps, targets], each series divided by its deviation and so far `apart`."""
    most = _COMPARED_VALUES // len(timeline.names) + _LONGEST_SEASON
    grid = Grid.of(timeline[timeline.series >= timeline.series[-most:][0]], pl.DataFrame(), apart, 0)
    values = pl.DataFrame(grid.targets, orient="row").fill_nan(None)
    scaled = values.select(pl.all() / pl.all().std().over(pl.lit(pl.Series(grid.series)))).to_numpy()[-most:]
    return np.where(np.isfinite(scaled), scaled, np.nan)


def _error_at(values: Array, lag: int) -> float:
    """Return how much the values differ from those `lag` steps before, apart from a trend."""
    changes = values[lag:] - values[:-lag]
    changes = changes[~np.isnan(changes)]
    return float(changes.std()) if len(changes) > 2 else math.inf
