"""Times that a file gives as numbers, such as 202451, 2001.042 or milliseconds since 1970. Forecasts do too."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.sources.series.settings import Step
from runner.data.sources.series.times.calendars import WEEK
from runner.data.sources.series.times.months import month_starts, months_and_share
from runner.tables.cells.dates import DAY

ISO_WEEK = "%G%V"
_YEARS = (1600, 2200)
# With its digits after the year. The first that reads the most cells counts.
_PATTERNS = {
    "%Y%q": 1,
    "%Y%m": 2,
    ISO_WEEK: 2,
    "%Y%j": 3,
    "%Y%m%d": 4,
    "%Y%m%d%H": 6,
    "%Y%m%d%H%M": 8,
    "%Y%m%d%H%M%S": 10,
}
_WITH_POINT = {"%Y.%q": 1, "%Y.%m": 2, "%G.%V": 2}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SHEET_DAYS, _SHEET_1970, _SHEET_2050 = "days of a spreadsheet", 25_569, 54_789
_DECIMAL_MONTHS, _DECIMAL_DAYS = "decimal months", "decimal days"
_MOSTLY = 0.9


@dataclass(frozen=True)
class NumberForm:
    """How a number stands for a time."""

    pattern: str  # as for strftime, or a count since some day, or a year with decimals
    decimals: int = 0
    phase: float = 0.0  # of a year with decimals: the share of its month or day that has passed at each time

    @classmethod
    def infer(cls, numbers: Array, name: str, asked: Step | None, is_date: bool) -> "NumberForm | None":
        """Return the form of these numbers, or None if they just count. `is_date` says that they don't."""
        numbers = np.unique(numbers)
        is_whole, are_years = not (numbers % 1).any(), _are_within(numbers, *_YEARS)
        if are_years and is_whole:
            return cls("%Y") if is_date else None
        patterns = list(_WITH_POINT if are_years else _PATTERNS)
        if asked and asked[:2] == ("second", WEEK):
            patterns = [each for each in patterns if "%m" not in each or "%d" in each]
        shares = {each: float(np.isfinite(cls(each).read(numbers)).mean()) for each in patterns}
        best = max(shares, key=shares.__getitem__)
        if shares[best] >= (1 if are_years else _MOSTLY):
            return cls(best)
        if are_years:
            return _decimal_years(numbers, is_date)
        if _are_within(numbers, *((3000, 200_000) if is_date else (_SHEET_1970, _SHEET_2050))):
            return cls(_SHEET_DAYS) if is_date or not is_whole or re.search(r"(?i)dat[eu]", name) else None
        # Larger numbers that are one apart count something else.
        units = (unit for unit, size in _PER_SECOND.items() if _are_within(numbers / size, 1e8, 1e10))
        return next(
            (cls(unit) for unit in units if np.median(np.diff(numbers, prepend=0)) >= _PER_SECOND[unit] / 1e4), None
        )

    @property
    def is_instant(self) -> bool:
        """Whether it counts from a moment in UTC, whatever the local clock shows."""
        return self.pattern in _PER_SECOND

    def read(self, numbers: Array) -> Array:
        """Return seconds since 1970, or NaN for a number that is no such time."""
        if self.is_instant:
            return np.asarray((numbers / _PER_SECOND[self.pattern]).round(6))
        if self.pattern == _SHEET_DAYS:
            return np.asarray(((numbers - _SHEET_1970) * DAY).round())
        if self.pattern == _DECIMAL_MONTHS:
            return month_starts(((numbers - 1970) * 12 - self.phase).round())
        if self.pattern == _DECIMAL_DAYS:
            return np.asarray((_days_since_1970(numbers) - self.phase).round() * DAY)
        pattern, digits = self.pattern.replace(".", ""), (_PATTERNS | _WITH_POINT).get(self.pattern, 0)
        scaled = numbers * 10**digits if "." in self.pattern else numbers
        fits = (
            (np.abs(scaled - scaled.round()) < 1e-6)
            & (scaled >= _YEARS[0] * 10**digits)
            & (scaled < _YEARS[1] * 10**digits)
        )
        whole = np.where(fits, scaled, 0).round().astype(np.int64)
        if pattern == "%Y%q":
            whole, pattern = (
                np.where(np.isin(whole % 10, (1, 2, 3, 4)), whole // 10 * 100 + whole % 10 * 3 - 2, 0),
                "%Y%m",
            )
        rest = {"%Y": ("%m%d", "0101"), "%Y%m": ("%d", "01"), ISO_WEEK: ("%u", "1"), "%Y%m%d%H": ("%M", "00")}
        more, text = rest.get(pattern, ("", ""))
        moments = (pl.Series(whole).cast(pl.String) + text).str.to_datetime(pattern + more, strict=False)
        return moments.dt.epoch("s").cast(pl.Float64).to_numpy()

    def written(self, times: Array) -> pl.Series:
        """Undo `read`."""
        if self.is_instant:
            ticks = (times * 1e6).round().astype(np.int64) * 1000
            size = 10**9 // _PER_SECOND[self.pattern]
            return pl.Series(ticks // size + ticks % size / size if (ticks % size).any() else ticks // size).cast(
                pl.String
            )
        if self.pattern == _SHEET_DAYS:
            return pl.Series((times / DAY + _SHEET_1970).round(8)).cast(pl.String).str.strip_suffix(".0")
        if self.pattern in (_DECIMAL_MONTHS, _DECIMAL_DAYS):
            return pl.Series([f"{each:.{self.decimals}f}" for each in self._years(times)], dtype=pl.String)
        return pl.from_epoch(pl.Series(times.round().astype(np.int64)), "s").dt.to_string(self.pattern)

    def _years(self, times: Array) -> Array:
        months = np.floor(months_and_share(times, np))
        if self.pattern == _DECIMAL_MONTHS:
            return np.asarray(1970 + (months + self.phase) / 12)
        start, end = (month_starts(months // 12 * 12 + later) for later in (0, 12))
        return np.asarray(1970 + months // 12 + (times + self.phase * DAY - start) / (end - start))


def _decimal_years(numbers: Array, is_date: bool) -> NumberForm | None:
    """Return the form of years with decimals that are whole months or whole days apart."""
    decimals = next((each for each in range(1, 6) if np.allclose(numbers, numbers.round(each), 0, 1e-9)), 6)
    for pattern, steps in ((_DECIMAL_MONTHS, numbers * 12), (_DECIMAL_DAYS, _days_since_1970(numbers))):
        centre = np.exp(2j * np.pi * steps).mean()
        if abs(centre) > 0.9 and np.diff(steps).min(initial=1) > 0.7:
            phase = round(float(np.angle(centre) / (2 * np.pi) + 0.1) % 1 - 0.1, 1)
            return NumberForm(pattern, decimals, phase)
    return NumberForm(_DECIMAL_DAYS, decimals) if is_date else None


def _days_since_1970(years: Array) -> Array:
    start, end = (month_starts((np.floor(years) - 1970 + later) * 12) for later in (0, 1))
    return np.asarray((start + years % 1 * (end - start)) / DAY)


def _are_within(numbers: Array, low: float, high: float) -> bool:
    return bool(((numbers >= low) & (numbers < high)).all())
