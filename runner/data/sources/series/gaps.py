"""Steps without a row: what they mean, and how they are told to the user."""

from dataclasses import replace

import numpy as np

from runner.aliases import Array, Indices
from runner.data.sources.series.timeline import Timeline
from runner.errors import DataError, bad_setting
from runner.tables.raw_table import RawTable

_MOST_STEPS_PER_ROW = 20
_MANY_GAPS, _MOSTLY_GAPS = 0.05, 0.55  # the share of a series' rows that a gap follows
_NEAR_ZERO = 0.3  # of a series' mean


def with_zeros(timeline: Timeline) -> Timeline:
    """Return the timeline with a 0 at each step without a row, up to the last of all series.

    A series begins with the first of all too, unless its first row comes far later than its gaps explain, as that of a
    new product does. The other columns keep the values of the row before, so that they don't give the zeros away.
    """
    present, first, last = timeline.extents()
    _, begun, ended = timeline.observed.extents()
    longest = np.maximum.reduceat(np.append(timeline.gap_lengths(), 0), np.searchsorted(timeline.series, present))
    first = np.where(first - begun.min() <= 2 * longest + 1, np.minimum(first, begun.min()), first)
    lengths = np.maximum(last, ended.max()) - first + 1
    shifts = np.cumsum(lengths) - lengths - first  # from a series' positions to the new steps
    series, steps = np.repeat(present, lengths), np.arange(lengths.sum())
    positions, own = (
        steps - np.repeat(shifts, lengths),
        timeline.positions + shifts[np.searchsorted(present, timeline.series)],
    )
    targets = np.where(positions <= ended.max(), 0.0, np.nan)[:, None].repeat(timeline.targets.shape[1], axis=1)
    targets[own] = timeline.targets
    nearest = np.maximum(np.searchsorted(own, steps, side="right") - 1, np.searchsorted(timeline.series, series))
    filled = replace(timeline, rows=timeline.rows[nearest], series=series, positions=positions, targets=targets)
    return filled[np.isin(steps, own, kind="table") | (positions <= ended.max())]


def refuse_hidden_zeros(timeline: Timeline) -> None:
    """Refuse to guess, where no target is 0 and the steps without a row look like those that would be."""
    if (timeline.targets == 0).any() or (timeline.targets < 0).mean() > 0.1:
        return
    # Each gap counts once, since a long one is an outage.
    is_gap, values = np.append(timeline.gap_lengths() > 0, False), np.nan_to_num(timeline.targets[:, 0], nan=np.inf)
    starts = np.flatnonzero(np.diff(timeline.series, prepend=-1))
    rows, gaps = np.diff(starts, append=len(values)), np.add.reduceat(is_gap.astype(int), starts)
    means = np.add.reduceat(np.where(np.isfinite(values), values, 0), starts) / rows
    lowest = np.minimum.reduceat(values, starts)
    reaches_zero = (lowest <= _NEAR_ZERO * means) | (lowest == 1)
    is_doubtful = (gaps >= 3) & (gaps > rows * np.where(reaches_zero, _MANY_GAPS, _MOSTLY_GAPS))
    if is_doubtful.mean() >= 0.1:
        lengths = timeline.gap_lengths()
        raise bad_setting(
            ("data", "gaps"),
            f"{lengths.sum():,} of {lengths.sum() + len(values):,} steps have no row, and no row has a 0. "
            "If such a step means 0, as a day without sales does, set data.gaps=zero. "
            "If its value is unknown, set data.gaps=missing.",
        )


def describe_gaps(timeline: Timeline) -> str | None:
    """Return a note on the steps that have no value, if there are any."""
    lengths = timeline.gap_lengths()
    if not lengths.any():
        return None
    return (
        f"Gaps: {lengths.sum():,} of {lengths.sum() + len(timeline.rows):,} steps have no value. The longest is "
        f"{_describe_gap(timeline, lengths)}. They count as unknown, not as 0."
    )


def require_few_gaps(timeline: Timeline, table: RawTable, are_zeros: bool) -> None:
    """Refuse rows that are so far apart that a time is probably mistyped, before the gaps fill the memory."""
    if are_zeros:  # a series may then be nearly empty, but not all of them at once
        firsts: Array = np.unique(timeline.positions, return_index=True)[1]
        timeline = replace(timeline[firsts], series=0 * firsts, ids=timeline.ids.select())
    lengths = timeline.gap_lengths()
    if lengths.sum() > max(10_000, _MOST_STEPS_PER_ROW * len(timeline.rows)):
        place = table.place(int(timeline.rows[lengths.argmax() + 1]))
        raise DataError(
            f"{place}: the rows come {timeline.calendar.describe()}, but nearly all steps have none. The longest gap "
            f"ends here: {_describe_gap(timeline, lengths)}. Correct the time, or combine the rows over longer steps, "
            "as with data.frequency=day data.aggregate=sum."
        )


def _describe_gap(timeline: Timeline, lengths: Indices) -> str:
    row = int(lengths.argmax())
    name = timeline.name_of(timeline.series[row])
    return f"{lengths[row]:,} after {timeline.show(timeline.times[row])}" + (f" in {name}" if name else "")
