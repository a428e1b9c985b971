"""Telling whether a table is a time series."""

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.columns.encoding import Feature
from runner.tables.cells.dates import BIRTH_DATE

_LEAST_TIMES = 20
_MOST_ROWS = 200_000  # from the start of the file


def find_time_column(features: list[Feature], x: pl.DataFrame, y: Array, is_class: bool) -> str | None:
    """Return the date column along which the rows form a series, if there is one.

    Two of three signs must hold, since any table of events has a date: the file is in its order, the times are evenly
    spaced, and the target changes little from one time to the next.
    """
    target = y.reshape(len(y), -1)[:_MOST_ROWS, 0]
    for name in (each.column for each in features if each.kind == "date" and not BIRTH_DATE.search(each.column)):
        times = x[name].head(_MOST_ROWS).to_numpy()
        distinct = np.unique(times)
        if x[name].has_nulls() or len(distinct) < _LEAST_TIMES:
            continue
        if (
            _is_in_order(times)
            + _is_evenly_spaced(distinct)
            + _persists(target[times.argsort(kind="stable")], is_class)
            >= 2
        ):
            return name
    return None


def _is_in_order(times: Array) -> bool:
    """Whether the times rise or fall, but for a few steps back, as between one series and the next."""
    steps = np.diff(times)
    rising = (steps[steps != 0] > 0).mean()
    return bool(max(rising, 1 - rising) >= 0.9)


def _is_evenly_spaced(distinct: Array) -> bool:
    """Whether most steps are the usual one. Months differ by a tenth, and working days skip weekends."""
    steps = np.diff(distinct)
    return bool((np.abs(steps / np.median(steps) - 1) <= 0.11).mean() >= 0.75)


def _persists(y: Array, is_class: bool) -> bool:
    """Whether successive targets differ by less than half of what any two do."""
    if is_class:
        shares = np.unique(y, return_counts=True)[1] / len(y)
        return bool((y[1:] != y[:-1]).mean() < 0.5 * (1 - (shares**2).sum()))
    ranks = pl.Series(y).rank().to_numpy()
    return bool(np.mean(np.diff(ranks) ** 2) < ranks.var())
