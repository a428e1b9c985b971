"""Splitting by time, at the config's dates or by its fractions."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from runner.data.sources.series.roles import SeriesRequest
from runner.data.sources.series.timeline import Timeline
from runner.data.sources.series.times.zones import instants_of
from runner.data.splits import SPLIT_NAMES
from runner.data.splits.splitter import DEFAULT_FRACTION, Splitter
from runner.errors import bad_setting
from runner.tables.cells.dates import DAY
from runner.tables.options import Report

Span = tuple[float, float]  # the first and the last time

_LARGEST_DEFAULT = 0.25


def cut_periods(observed: Timeline, request: SeriesRequest, splitter: Splitter, fits_horizon: bool) -> dict[str, Span]:
    """Return each split's period, which is the same for all series.

    The splitter cuts those that no bound gives, and the folds. With `fits_horizon`, its default fractions grow a
    little if a period then holds a whole horizon.
    """
    times, limits = observed.times, _read_bounds(observed, request.bounds)
    if fits_horizon and not limits and not splitter.fold:
        share = np.mean(observed.positions > observed.positions.max() - request.horizon)
        fraction = float(np.clip(math.floor(share * 1e4) / 1e4, DEFAULT_FRACTION, _LARGEST_DEFAULT))
        validation, test = splitter.settings.validation_fraction, splitter.settings.test_fraction
        splitter.settings = replace(
            splitter.settings,
            validation_fraction=fraction if validation is None else validation,
            test_fraction=fraction if test is None else test,
        )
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


def describe_span(span: Span, timeline: Timeline) -> str:
    """Return a period's first and last time."""
    return " to ".join(timeline.written(np.array(span)))


def note_short_periods(periods: dict[str, Span], observed: Timeline, horizon: int, report: Report) -> None:
    """Say which periods can't hold a whole horizon."""
    times = observed.times
    for name, (start, end) in periods.items():
        _, first, last = observed[(times >= start) & (times <= end)].extents()
        if (steps := (last - first + 1).max()) < horizon and name != "train":
            report.note(
                f"The {name} period has {steps:,} steps, so it says nothing of the rest of a horizon of {horizon:,}. "
                f"Lengthen it with data.{name}_fraction."
            )


def _read_bounds(observed: Timeline, bounds: Mapping[str, str]) -> dict[str, float]:
    limits, time, times, zone = {}, observed.time, observed.times, observed.calendar.zone
    for key, text in bounds.items():
        if (limit := time.parse(text)) is None:
            raise bad_setting(("data", key), f"write the time like this one: {observed.show(times[0])}.")
        is_whole_day = key == "test_until" and time.kind == "date" and ":" not in text and not time.form
        clock = np.array(limit + (DAY - 1e-3) * is_whole_day)
        limit = float(instants_of(clock, zone)[0] if zone else clock)
        if limit <= times.min() or (limit > times.max() and key != "test_until"):
            span = f"{observed.show(times.min())} to {observed.show(times.max())}"
            raise bad_setting(("data", key), f"{text} leaves a split empty, since the rows go from {span}.")
        limits[key] = limit
    for earlier, later in itertools.pairwise(limits):
        if limits[later] <= limits[earlier]:
            raise bad_setting(("data", later), f"it must come after {earlier}, which is {bounds[earlier]}.")
    return limits
