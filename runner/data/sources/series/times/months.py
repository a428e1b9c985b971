"""Months, and the rules by which a row falls on one of a month's days, such as its last working day."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from runner.aliases import Array
from runner.data.columns.base import Values
from runner.tables.cells.dates import DAY

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_ANY_DAY, _WORKING_DAY = " ".join(WEEKDAYS), " ".join(WEEKDAYS[:5])
_LAST = 31
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_COMPARED = 360
_LEAST_EXPLAINED = 0.75  # of the dates; holidays move the others


@dataclass(frozen=True)
class MonthDay:
    """A day of the month, moved to the nearest of some weekdays in one direction, and then on by some more of them."""

    day: int  # 31 is the last
    weekdays: str = _ANY_DAY
    direction: int = 1
    further: int = 0

    def times(self, months: Array) -> Array:
        """Return its midnight in each of these months since 1970."""
        start, end = month_starts(months), month_starts(months + 1)
        days = (np.minimum(start + (self.day - 1) * DAY, end - DAY) // DAY).astype(np.int64).astype("datetime64[D]")
        moved = np.busday_offset(
            days, self.further * self.direction, "forward" if self.direction > 0 else "backward", self.weekdays
        )
        return np.asarray(moved.astype(float) * DAY)

    def describe(self) -> str:
        """Return it in words, such as "the last working day"."""
        noun = {_ANY_DAY: "day", _WORKING_DAY: "working day"}.get(self.weekdays, self.weekdays)
        if (self.day, self.direction) == (_LAST, -1) or (self.day, noun) == (_LAST, "day"):
            return f"the {_ORDINALS[self.further] + ' ' if self.further else ''}last {noun}"
        if self.weekdays in WEEKDAYS or (self.day, self.direction, noun) == (1, 1, "working day"):
            return f"the {_ORDINALS[self.day // 7 + self.further]} {noun}"
        moved = "" if noun == "day" else f" or the working day {'after' if self.direction > 0 else 'before'}"
        return f"day {self.day}{moved}"


def find_days(times: Array, per_month: int) -> tuple[tuple[MonthDay, ...], float] | None:
    """Return the simplest days of the month that explain nearly all times, and where in a month the first of them is.

    One fixed day needs no rule, and gives None too.
    """
    dates = np.unique(times // DAY)[-_COMPARED:] * DAY
    places = months_and_share(dates, np)
    phase = float(np.angle(np.exp(2j * np.pi * per_month * places).mean()) / (2 * np.pi) % 1 / per_month)
    best, found = _LEAST_EXPLAINED * len(dates), None
    for first in (phase, phase - 1 / per_month):  # a day near the turn of the month may be either month's
        months, turns = np.divmod(np.round((places - first) * per_month), per_month)
        fits = [_best_day(dates[turns == turn], months[turns == turn]) for turn in range(per_month)]
        if (explained := sum(count for _, count in fits)) > best and all(count > 1 for _, count in fits):
            best, found = explained, (tuple(day for day, _ in fits), first)
    return None if found and per_month == 1 and found[0][0].weekdays == _ANY_DAY else found


def _best_day(dates: Array, months: Array) -> tuple[MonthDay, int]:
    return max(((day, int((day.times(months) == dates).sum())) for day in _days()), key=lambda each: each[1])


def _days() -> Iterator[MonthDay]:
    """Yield the rules, the simplest first."""
    days = (_LAST, *range(1, _LAST))
    yield from map(MonthDay, days)
    ends = ((_LAST, -1), (1, 1))
    yield from (MonthDay(day, _WORKING_DAY, way, further) for further in range(5) for day, way in ends)
    yield from (MonthDay(day, _WORKING_DAY, way) for day in days for way in (-1, 1))
    yield from (MonthDay(day, name, way) for day, way in (*ends, (8, 1), (15, 1), (22, 1)) for name in WEEKDAYS)


def month_starts(months: Array) -> Array:
    """Return the first midnight of these months since 1970."""
    return months.astype(np.int64).astype("datetime64[M]").astype("datetime64[s]").astype(float)


def months_and_share(seconds: Values, ops: ModuleType) -> Values:
    """Return the months since 1970, with about the share of the present one that has passed.

    This is Hinnant's `civil_from_days`, which counts from a 1 March every 400 years, and which an export can hold.
    """
    days = ops.floor(seconds / DAY) + 719_468
    day = ops.mod(days, 146_097)
    year = ops.floor((day - ops.floor(day / 1460) + ops.floor(day / 36_524) - ops.floor(day / 146_096)) / 365)
    day_of_year = day - year * 365 - ops.floor(year / 4) + ops.floor(year / 100)
    month = ops.floor((day_of_year * 5 + 2) / 153)
    share = (day_of_year - ops.floor((month * 153 + 2) / 5)) / 31
    return (ops.floor(days / 146_097) * 400 + year - 1970) * 12 + month + 2 + share
