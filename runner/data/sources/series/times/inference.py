"""Finding the simplest calendar that explains nearly all of a file's times."""

from dataclasses import replace

import numpy as np

from runner.aliases import Array
from runner.data.sources.series.settings import Step
from runner.data.sources.series.times.calendars import HOUR, MINUTE, MONDAY, WEEK, Calendar
from runner.data.sources.series.times.months import find_days, months_and_share
from runner.tables.cells.dates import DAY

_WAVERING = 0.1  # of a step, by which a logger's clock may be off
_STEPS_OF_EVENTS = 14  # the fewest to sum irregular rows into
_MOST_STRAYS = 0.03  # of the times
_RARE = 0.25  # of how often the usual step has a row: a step with fewer may be one that doesn't exist
_FULL = 0.8


def infer_calendar(times: Array, same_series: Array, is_date: bool, asked: Step | None, combines: bool) -> Calendar:
    """Return the calendar of times that are sorted in each series, so far without its slots.

    Args:
        times: On the local clock.
        same_series: For each pair of neighbours, whether they are of one series.
        is_date: Whether the times are dates, and no plain numbers.
        asked: The setting `frequency`.
        combines: Whether rows within a step may be combined, so that they needn't be regular.
    """
    if asked:
        working_days = tuple(sorted((MONDAY + day) % 7 for day in range(5)))
        calendar = Calendar(asked.unit, asked.size, working_days if asked.on_working_days else ())
        is_monthly = asked.unit == "month" and _gaps(times, same_series).min(initial=np.inf) > 20 * DAY
        return _on_days(calendar, times, 1) if is_monthly else calendar
    gaps = _gaps(times, same_series, 6 if is_date else 9)
    if not is_date:
        return Calendar("number", _step(gaps))
    if monthly := _monthly(times, same_series, gaps):
        return monthly
    step = _step(gaps)
    if combines and not _is_regular(times, gaps, step):
        step = next((each for each in (DAY, HOUR, MINUTE) if np.ptp(times) >= _STEPS_OF_EVENTS * each), 1)
    return Calendar("second", step)


def evenness(times: Array, same_series: Array, step: float) -> int:
    """Return how many neighbours are a whole number of steps apart."""
    return int(_are_multiples(np.diff(times)[same_series], step, 1e-3).sum())


def with_slots(calendar: Calendar, counts: Array) -> Calendar:
    """Return the calendar without the months, weekdays or times of day that hardly occur in these steps since 1970."""
    steps = np.unique(counts).astype(np.int64)
    if calendar.unit == "month" and calendar.step == 1 and len(calendar.days) < 2:
        rows = np.bincount(steps % 12, minlength=12)
        is_open = _in_use(rows, _chances(steps[0], steps[-1], 12), 3)
    elif calendar.unit == "second" and calendar.step >= 1 and not DAY % calendar.step:
        rows, is_open = _weekly_slots(steps, int(DAY // calendar.step))
    else:
        return calendar
    if is_open.all() or rows[~is_open].sum() > max(1, _MOST_STRAYS * len(steps)):
        return calendar
    return replace(calendar, slots=tuple(np.flatnonzero(is_open).tolist()))


def _weekly_slots(steps: Array, per_day: int) -> tuple[Array, Array]:
    """Return the rows at each step of the week, and whether it is in use: each [weekdays, times of day]."""
    dates = np.unique(steps // per_day)
    weekdays = _in_use(np.bincount(dates % 7, minlength=7), _chances(dates[0], dates[-1], 7), 2)
    rows = np.bincount(steps % (7 * per_day), minlength=7 * per_day).reshape(7, per_day)
    # Only a day with any row counts, so that a holiday says nothing of the hours.
    chances = np.bincount(dates % 7, minlength=7)[:, None].repeat(per_day, 1)
    chances[dates[0] % 7, : steps[0] % per_day] -= 1
    chances[dates[-1] % 7, steps[-1] % per_day + 1 :] -= 1
    is_open = weekdays[:, None] & _in_use(rows[weekdays].sum(axis=0), chances[weekdays].sum(axis=0), 3)
    if np.median(rows[is_open] / np.maximum(chances[is_open], 1)) >= _FULL:
        is_open[is_open] = _in_use(rows[is_open], chances[is_open], 2)
    return rows, is_open


def _chances(first: int, last: int, period: int) -> Array:
    """Return how often each remainder occurs from one number to another."""
    remainders = np.arange(period)
    return np.asarray((last - remainders) // period - (first - 1 - remainders) // period)


def _in_use(rows: Array, chances: Array, fewest_chances: int) -> Array:
    """Return which steps have too many rows to be strays, or too few chances to tell."""
    from scipy.special import bdtr

    shares = rows / np.maximum(chances, 1)
    usual = float(np.quantile(shares[rows > 0], 0.75, method="higher"))
    is_telling = bdtr(np.minimum(rows, chances), chances, min(usual, 0.95)) < 1e-4
    is_telling |= (usual == 1) & (chances >= fewest_chances)
    return np.asarray(~(is_telling & (shares <= _RARE * usual)))


def _monthly(times: Array, same_series: Array, gaps: Array) -> Calendar | None:
    """Return a calendar of months, or of two or three days in each, if the times aren't even in days."""
    commonest, typical = _commonest(gaps), np.median(gaps) / DAY
    if commonest >= 27 * DAY and ((gaps % commonest).any() or commonest % WEEK) and np.quantile(gaps, 0.1) > 20 * DAY:
        places = months_and_share(times, np)
        is_even = not (gaps % commonest).any() and np.ptp(places % 1) > 1e-3
        months = _gaps(places, same_series).round()
        return None if is_even or not months.any() else _on_days(Calendar("month", _step(months[months > 0])), times, 1)
    if 8 < typical < 20 and (gaps % commonest).any():
        calendar = _on_days(Calendar("month", 1), times, round(30.4 / typical))
        return calendar if len(calendar.days) > 1 else None
    return None


def _on_days(calendar: Calendar, times: Array, per_month: int) -> Calendar:
    found = find_days(times, per_month)
    return replace(calendar, days=found[0], first_day=found[1]) if found else calendar


def _step(gaps: Array) -> float:
    """Return the commonest gap, or a smaller one of which nearly all are multiples, as where most rows are absent."""
    commonest = _commonest(gaps)
    if _are_multiples(gaps, commonest, 1e-6).mean() > 0.9:
        return commonest
    usual = float(np.median(gaps))
    near = gaps[np.abs(gaps - usual) < usual / 4]
    is_scattered = len(near) < len(gaps) / 2
    for unit in (DAY, HOUR):  # as for Monday, Wednesday and Friday
        if not (gaps % unit).any() and (is_scattered or usual < 6 * unit):
            return float(np.gcd.reduce((gaps // unit).astype(np.int64)) * unit)
    if is_scattered:
        return float(gaps.min()) if _are_multiples(gaps, gaps.min(), 1e-6).all() else commonest
    mean = float(near.mean())  # a logger's clock wavers, or the step has more digits than the file
    rounded = [*(round(mean / unit) * unit for unit in (DAY, HOUR, MINUTE, 1)), 1 / max(round(1 / mean), 1)]
    return next((each for each in rounded if abs(each - mean) <= 3 * near.std() / len(near) ** 0.5 + 1e-9), mean)


def _is_regular(times: Array, gaps: Array, step: float) -> bool:
    """Whether the rows come step by step, and not whenever something happens."""
    is_filled = step >= DAY or np.median(np.diff(np.unique(times))) <= 1.25 * step
    return bool(
        is_filled
        and _are_multiples(gaps, step, _WAVERING).mean() > 0.9
        and (step >= HOUR or np.median(gaps) <= 1.25 * step)
    )


def _are_multiples(gaps: Array, step: float, tolerance: float) -> Array:
    return np.asarray(np.abs(gaps / step - np.maximum((gaps / step).round(), 1)) <= tolerance)


def _gaps(ticks: Array, same_series: Array, decimals: int = 6) -> Array:
    gaps = np.diff(ticks)[same_series].round(decimals)
    return np.asarray(gaps[gaps > 0])


def _commonest(values: Array) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])
