"""Splitting by time, at the config's dates or by its fractions."""

import itertools
from collections.abc import Mapping

import numpy as np

from runner.aliases import Array
from runner.data.sources.series.time_column import TimeColumn
from runner.data.splits import SPLIT_NAMES
from runner.data.splits.splitter import Splitter
from runner.errors import bad_setting
from runner.tables.cells.dates import DAY

Period = tuple[float, float]  # the first and the last time


def cut_periods(times: Array, time: TimeColumn, bounds: Mapping[str, str], splitter: Splitter) -> dict[str, Period]:
    """Return each split's period, which is the same for all series.

    Args:
        times: Those of the rows that have a target.
        time: The time column.
        bounds: Those of `validation_from`, `test_from` and `test_until` that are set, in this order.
        splitter: Cuts the splits that no bound gives, and the folds.
    """
    limits = _read_bounds(times, time, bounds)
    if splitter.fold and "validation_from" in limits:
        cause = "with cross_validation, each fold is the validation period in turn"
        raise bad_setting(("data", "validation_from"), f"{cause}. Remove it, or set cross_validation=false.")
    rest, parts = times[times <= limits.get("test_until", np.inf)], {}
    if "validation_from" in limits and "test_from" not in limits and splitter.settings.test_fraction:
        raise bad_setting(("data", "test_fraction"), "beside validation_from, give the test period by test_from.")
    for name in ("test", "validation"):
        if (start := limits.get(f"{name}_from")) is not None:
            parts[name], rest = rest[rest >= start], rest[rest < start]
            if not len(parts[name]):
                raise bad_setting(("data", f"{name}_from"), f"the {name} period has no rows.")
    parts |= {name: rest[rows] for name, rows in splitter.divide(len(rest), list(parts), order=rest).items()}
    return {name: (parts[name].min(), parts[name].max()) for name in SPLIT_NAMES if name in parts}


def _read_bounds(times: Array, time: TimeColumn, bounds: Mapping[str, str]) -> dict[str, float]:
    limits = {}
    for key, text in bounds.items():
        if (limit := time.parse(text)) is None:
            raise bad_setting(("data", key), f"write the time like this one: {time.show(times[0])}.")
        if limit <= times.min() or (limit > times.max() and key != "test_until"):
            span = f"{time.show(times.min())} to {time.show(times.max())}"
            raise bad_setting(("data", key), f"{text} leaves a split empty, since the rows go from {span}.")
        is_whole_day = key == "test_until" and time.kind == "date" and ":" not in text
        limits[key] = limit + (DAY - 1) * is_whole_day
    for earlier, later in itertools.pairwise(limits):
        if limits[later] <= limits[earlier]:
            raise bad_setting(("data", later), f"it must come after {earlier}, which is {bounds[earlier]}.")
    return limits
