"""The spacing of a series' rows, and the calendar.

A time is seconds since 1970, or a plain number. A tick is a time in the unit that the steps are even in, which for
monthly data is months. Arithmetic that an export needs is written against `ops`: NumPy, or keras.ops.
"""

import math
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Literal

import numpy as np

from runner.aliases import Array
from runner.data.columns.base import Values
from runner.tables.cells.dates import DAY

MINUTE, HOUR, WEEK, YEAR = 60, 3600, 7 * DAY, round(365.2425 * DAY)

_UNITS = {
    "second": {WEEK: "week", DAY: "day", HOUR: "hour", MINUTE: "minute", 1: "second"},
    "month": {12: "year", 3: "quarter", 1: "month"},
}
_WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")  # 1970 began on a Thursday
_WEEKS_FOR_SLOTS = 5  # with rows; in fewer, a weekday may be absent by chance
_HARMONICS = 3  # enough to tell all seven weekdays apart


@dataclass(frozen=True)
class Frequency:
    """How far apart the steps of a series are."""

    unit: Literal["second", "month", "number"]
    step: float
    slots: tuple[int, ...] = ()  # the steps of a week that exist, if not all do, as with business days

    @classmethod
    def infer(cls, times: Array, same_series: Array, is_date: bool) -> "Frequency":
        """Return the frequency of sorted times. `same_series` says for each pair of neighbours whether they are one."""
        gaps = _gaps(times, same_series)
        step = _commonest(gaps)
        if not is_date:
            return cls("number", step)
        if step >= 27 * DAY and (gaps % step).any() and len(months := _gaps(_months(times, np), same_series)):
            return cls("month", _commonest(months))
        if (gaps == step).mean() < 0.5:  # a logger's clock wavers
            rounded = (round(step / unit) * unit for unit in (DAY, HOUR, MINUTE))
            step = next((each for each in rounded if abs(each - step) <= 0.05 * step), step)
        return cls("second", step)

    def with_slots(self, counts: Array) -> "Frequency":
        """Return the frequency without the weekdays and times of day that never occur in these steps since 1970."""
        if self.unit != "second" or DAY % self.step or len(np.unique(counts * self.step // WEEK)) < _WEEKS_FOR_SLOTS:
            return self
        per_day = int(DAY // self.step)
        slots = np.unique(counts // per_day % 7)[:, None] * per_day + np.unique(counts % per_day)
        return self if slots.size == 7 * per_day else replace(self, slots=tuple(slots.ravel().astype(int).tolist()))

    def ticks(self, times: Values, ops: ModuleType = np) -> Values:
        """Return times in the frequency's unit."""
        return _months(times, ops) if self.unit == "month" else times

    def position(self, counts: Values, ops: ModuleType = np) -> Values:
        """Renumber steps since 1970 so that those which exist are successive."""
        if not self.slots:
            return counts
        per_week = WEEK / self.step
        ranks = np.searchsorted(self.slots, np.arange(per_week)).astype(float)
        return ops.floor(counts / per_week) * len(self.slots) + _look_up(ranks, ops.mod(counts, per_week), ops)

    def count(self, positions: Values, ops: ModuleType = np) -> Values:
        """Undo `position`."""
        if not self.slots:
            return positions
        within = _look_up(np.array(self.slots, float), ops.mod(positions, len(self.slots)), ops)
        return ops.floor(positions / len(self.slots)) * (WEEK / self.step) + within

    def cycles(self) -> list[int]:
        """Return those of the day, the week and the year that have several steps, in ticks."""
        periods = {"second": (DAY, WEEK, YEAR), "month": (12,), "number": ()}[self.unit]
        return [period for period in periods if self.steps_in(period) >= 2]

    def steps_in(self, period: int) -> int:
        """Return how many steps a period has."""
        if self.slots and period == DAY:
            return len({slot % (DAY // self.step) for slot in self.slots})
        return round(period / WEEK * len(self.slots) if self.slots else period / self.step)

    def calendar(self, ticks: Values, cycles: tuple[int, ...], ops: ModuleType = np) -> list[Values]:
        """Return sines and cosines that say where in each cycle the ticks are."""
        waves = []
        for period in cycles:
            angle = ops.mod(ticks, period) * (2 * math.pi / period)
            for harmonic in range(1, min(_HARMONICS, int(period / self.step / 2)) + 1):
                waves += [ops.sin(angle * harmonic), ops.cos(angle * harmonic)]
        return waves

    def describe(self) -> str:
        """Return the frequency in words, such as "every 15 minutes"."""
        if self.unit == "number":
            return f"in steps of {self.step:g}"
        size, name = next(each for each in _UNITS[self.unit].items() if self.step % each[0] == 0)
        text = f"every {name}" if self.step == size else f"every {self.step / size:g} {name}s"
        if not self.slots:
            return text
        days = {int(slot * self.step // DAY) for slot in self.slots}
        names = [_WEEKDAYS[day % 7] for day in range(4, 11) if day % 7 in days]
        if (daily := self.steps_in(DAY)) < DAY // self.step:
            text += f", {daily} times a day"
        return text if len(days) == 7 else f"{text}, on {', '.join(names)}"


def _gaps(ticks: Array, same_series: Array) -> Array:
    gaps = np.diff(ticks)[same_series].round(9)
    return np.asarray(gaps[gaps > 0])


def _commonest(values: Array) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _look_up(table: Array, positions: Values, ops: ModuleType) -> Values:
    return ops.take(table, positions.astype(int) if ops is np else ops.cast(positions, "int32"))


def _months(seconds: Values, ops: ModuleType) -> Values:
    """Return the months since 1970, by Hinnant's `civil_from_days`, which counts from a 1 March every 400 years."""
    days = ops.floor(seconds / DAY) + 719_468
    day = ops.mod(days, 146_097)
    year = ops.floor((day - ops.floor(day / 1460) + ops.floor(day / 36_524) - ops.floor(day / 146_096)) / 365)
    day_of_year = day - year * 365 - ops.floor(year / 4) + ops.floor(year / 100)
    return (ops.floor(days / 146_097) * 400 + year - 1970) * 12 + ops.floor((day_of_year * 5 + 2) / 153) + 2
