"""The calendar: the set of times that can occur. It gives the past's gaps, the future's times and the model's inputs.

A time is seconds since 1970, or a plain number. A tick is a time in the unit that the steps are even in, which for
monthly data is months. Arithmetic that an export needs is written against `ops`: NumPy, or keras.ops.
"""

import itertools
import math
from dataclasses import dataclass
from datetime import date
from types import ModuleType
from typing import Literal

import numpy as np

from runner.aliases import Array
from runner.data.columns.base import Values
from runner.data.sources.series.times.months import WEEKDAYS, MonthDay, month_starts, months_and_share
from runner.data.sources.series.times.zones import offsets_at
from runner.tables.cells.dates import DAY

MINUTE, HOUR, WEEK, YEAR = 60, 3600, 7 * DAY, round(365.2425 * DAY)
MONDAY = 4  # the first since 1970, which began on a Thursday

_UNITS: dict[str, dict[float, str]] = {
    "second": {WEEK: "week", DAY: "day", HOUR: "hour", MINUTE: "minute", 1: "second", 1e-3: "millisecond"},
    "month": {12: "year", 3: "quarter", 1: "month"},
}
_HARMONICS = 3  # enough to tell all seven weekdays apart


@dataclass(frozen=True)
class Calendar:
    """When a series has its steps."""

    unit: Literal["second", "month", "number"]
    step: float
    slots: tuple[int, ...] = ()  # the steps of a week, or months of a year, that exist, if not all do
    zone: str | None = None  # if the steps go on evenly when its clock changes; times are then instants
    days: tuple[MonthDay, ...] = ()  # of each month, unless it is one fixed day. With several, each is a tick
    first_day: float = 0.0  # the share of the month that has about passed on the first of them

    def clock(self, times: Values, ops: ModuleType = np) -> Values:
        """Return times as the local clock shows them."""
        return times + offsets_at(times, self.zone, ops) if self.zone else times

    def ticks(self, times: Values, ops: ModuleType = np) -> Values:
        """Return times in the calendar's unit."""
        if self.unit != "month":
            return times
        months = months_and_share(times, ops)
        return ops.floor((months - self.first_day) * len(self.days) + 0.5) if self.days else ops.floor(months)

    def dates(self, ticks: Array) -> Array:
        """Return the midnights of months' ticks: on the calendar's days, or else on the first."""
        if not self.days:
            return month_starts(ticks)
        months, turns = np.divmod(ticks, len(self.days))
        return np.choose(turns.astype(int), [day.times(months) for day in self.days])

    def starts(self, times: Array) -> Array:
        """Return the start of the step that each time falls in. A week starts on Monday."""
        if self.unit == "month":
            return self.dates(self.ticks(times) // self.step * self.step)
        origin = MONDAY * DAY * (self.unit == "second" and self.step % WEEK == 0)
        steps = (self.clock(times) - origin) / self.step
        return np.asarray((times - (steps - np.floor(steps + 1e-5)) * self.step).round(6))

    def position(self, counts: Values, ops: ModuleType = np) -> Values:
        """Renumber steps since 1970 so that those which exist are successive. Any other gets the next one's number."""
        if not self.slots:
            return counts
        per_cycle = self._slot_cycle / self.step
        ranks = np.searchsorted(self.slots, np.arange(per_cycle)).astype(float)
        return ops.floor(counts / per_cycle) * len(self.slots) + _look_up(ranks, ops.mod(counts, per_cycle), ops)

    def count(self, positions: Values, ops: ModuleType = np) -> Values:
        """Undo `position`."""
        if not self.slots:
            return positions
        within = _look_up(np.array(self.slots, float), ops.mod(positions, len(self.slots)), ops)
        return ops.floor(positions / len(self.slots)) * (self._slot_cycle / self.step) + within

    def cycles(self) -> list[int]:
        """Return those of the day, the week and the year that have several steps, in ticks."""
        periods = {"second": (DAY, WEEK, YEAR), "month": (12 * max(len(self.days), 1),), "number": ()}[self.unit]
        return [period for period in periods if self.steps_in(period) >= 2]

    def steps_in(self, period: int) -> int:
        """Return how many steps a period has, or for a day the most that one has."""
        if self.slots and period == DAY:
            return max(map(len, self._hours().values()))
        return round(period / self._slot_cycle * len(self.slots) if self.slots else period / self.step)

    def repeats_after(self, period: int) -> bool:
        """Whether each such period has the same steps, as days don't where Saturday's hours are shorter."""
        is_uneven = period == DAY and len({len(each) for each in self._hours().values()}) > 1
        return not is_uneven and abs(period / self.step - round(period / self.step)) < 1e-6

    def waves(self, ticks: Values, cycles: tuple[int, ...], ops: ModuleType = np) -> list[Values]:
        """Return sines and cosines that say where in each cycle these ticks of the local clock are."""
        waves = []
        for period in cycles:
            angle = ops.mod(ticks, period) * (2 * math.pi / period)
            for harmonic in range(1, min(_HARMONICS, int(period / self.step / 2)) + 1):
                waves += [ops.sin(angle * harmonic), ops.cos(angle * harmonic)]
        return waves

    def describe(self, offset: float = 0.0) -> str:
        """Return it in words, such as "every 15 minutes". The steps lie `offset` seconds after the even ones."""
        if self.unit == "number":
            return f"in steps of {self.step:g}"
        units = _UNITS[self.unit]
        size = next((each for each in units if self.step >= each and round(self.step / each, 6) % 1 == 0), min(units))
        text = f"every {units[size]}" if self.step == size else f"every {self.step / size:g} {units[size]}s"
        if self.unit == "month":
            text += f", on {' and '.join(day.describe() for day in self.days)}" if self.days else ""
            return text + (
                f", in {', '.join(f'{date(1970, at + 1, 1):%b}' for at in self.slots)}" if self.slots else ""
            )
        hours = self._hours()
        if hours and self.step == DAY:
            return "every working day" if tuple(hours) == WEEKDAYS[:5] else f"{text}, on {', '.join(hours)}"
        alike = [(list(names), own) for own, names in itertools.groupby(hours, hours.__getitem__)]
        return ", ".join([text, *(self._describe_hours(names, own, offset) for names, own in alike)])

    @property
    def _slot_cycle(self) -> int:
        return 12 if self.unit == "month" else WEEK

    def _hours(self) -> dict[str, list[int]]:
        """Return the steps of the day that exist, for each weekday that has any."""
        per_day = max(1, int(DAY // self.step))
        days = {name: (index + MONDAY) % 7 for index, name in enumerate(WEEKDAYS)}
        hours = {name: [at % per_day for at in self.slots if at // per_day == day] for name, day in days.items()}
        return {name: each for name, each in hours.items() if each}

    def _describe_hours(self, days: list[str], steps: list[int], offset: float) -> str:
        """Return a text such as "Mon to Fri from 09:00 to 17:00"."""
        is_span = len(days) > 2 and " ".join(days) in " ".join(WEEKDAYS)
        text = f"{days[0]} to {days[-1]}" if is_span else " and ".join(days)
        ends = (at * self.step + offset for at in (steps[0], steps[-1]))
        first, last = (f"{each // HOUR:02.0f}:{each % HOUR // MINUTE:02.0f}" for each in ends)
        breaks = " with a break" if len(steps) <= steps[-1] - steps[0] else ""
        return text if len(steps) == DAY // self.step else f"{text} from {first} to {last}{breaks}"


def _look_up(table: Array, positions: Values, ops: ModuleType) -> Values:
    return ops.take(table, positions.astype(int) if ops is np else ops.cast(positions, "int32"))
