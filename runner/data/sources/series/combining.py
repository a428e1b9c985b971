"""Rows that share a step: combining them under `data.aggregate`, or else dropping copies and refusing the rest."""

from dataclasses import replace

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.sources.series.roles import Aggregate, Roles
from runner.data.sources.series.timeline import Timeline
from runner.errors import DataError
from runner.tables.cells.dates import DAY
from runner.tables.columns import Columns
from runner.tables.options import Report
from runner.tables.raw_table import as_text

HOW_TO_COMBINE = "say how the rows of one step combine, as with data.aggregate=sum"
# When clocks go back, in either hemisphere.
_MONTHS, _HOURS = (2, 3, 4, 9, 10, 11), (23, 0, 1, 2, 3)


def step_numbers(timeline: Timeline) -> Indices:
    """Return a number for each row, from 0, which the rows of one step share."""
    return np.cumsum(np.r_[False, (np.diff(timeline.series) != 0) | (np.diff(timeline.positions) != 0)])


def combined(timeline: Timeline, how: Aggregate) -> Timeline:
    """Return the timeline with one row for each step, which is the last."""
    steps, values = step_numbers(timeline), pl.exclude("step")
    frame = pl.DataFrame(timeline.targets, orient="row").fill_nan(None).with_columns(step=steps)
    results = {"sum": values.sum(), "mean": values.mean(), "last": values.drop_nulls().last(), "count": values.count()}
    targets = frame.group_by("step", maintain_order=True).agg(
        pl.when(values.count() > 0).then(results[how]).name.keep()
    )
    last = timeline[np.diff(steps, append=len(steps)) != 0]
    return replace(last, targets=targets.drop("step").cast(pl.Float64).to_numpy())


def means_by_step(timeline: Timeline, inputs: pl.DataFrame) -> pl.DataFrame:
    """Return a table's columns with each number replaced by the mean of its step's rows."""
    steps = np.full(inputs.height, -1)
    steps[timeline.rows] = step_numbers(timeline)
    return inputs.with_columns(pl.col(pl.Float64).mean().over(pl.lit(pl.Series(steps))))


def without_partial_ends(timeline: Timeline, times: Array, report: Report) -> Timeline:
    """Leave out a first or last step that the file covers only in part, since its sum would be too low.

    `times` are the rows' own. Such a step's rows begin later, or end earlier, than those of the other steps do.
    """
    has_value = ~np.isnan(timeline.targets).all(axis=1)
    distinct, where = np.unique(timeline.positions[has_value], return_inverse=True)
    if len(distinct) < 4:
        return timeline
    starts, ends = (timeline.times_at(timeline.series[:1], distinct + later) for later in (0, 1))
    is_kept = np.ones(len(times), bool)
    for at, distances in ((0, times[has_value] - starts[where]), (-1, ends[where] - times[has_value])):
        empty = np.full(len(distinct), np.inf)
        np.minimum.at(empty, where, distances)
        usual, most = np.quantile(empty[1:-1], [0.5, 0.99], method="higher")
        if empty[at] > max(most, usual + 0.1 * (ends - starts)[at]):
            report.note(f"Left out the step of {timeline.show(starts[at])}, of which the file covers only a part.")
            is_kept &= timeline.positions != distinct[at]
    return timeline[is_kept]


def without_repeats(timeline: Timeline, times: Array, columns: Columns, roles: Roles) -> Timeline:
    """Drop the copies of a row, and the second pass of an hour in which the clocks went back. Refuse other repeats.

    `times` are those of the table's rows. A copy has the same time, targets and known columns.
    """
    is_repeat = np.diff(step_numbers(timeline)) == 0
    if not is_repeat.any():
        return timeline
    table, report, show = columns.table, columns.options.report, timeline.show
    earlier, later = timeline.rows[:-1][is_repeat], timeline.rows[1:][is_repeat]
    cells = (as_text(table.cells[table.find(name) or name]) for name in (*roles.targets, *roles.known))
    is_copy = np.all([each.gather(earlier).eq_missing(each.gather(later)).to_numpy() for each in cells], axis=0)
    is_clock = ~is_copy & _is_clock_change(times[later], timeline) & ~np.isin(earlier, later[~is_copy])
    if (is_wrong := (~is_copy & ~is_clock) | (times[earlier] != times[later])).any():
        first, second = int(earlier[is_wrong][0]), int(later[is_wrong][0])
        other = f"is also on {table.unit} {table.lines[first]}, with other values"
        if times[first] != times[second]:
            other = f"is in one step with that on {table.unit} {table.lines[first]}, {timeline.calendar.describe()}"
        advice = _advice(columns, roles, times, is_repeat.mean())
        raise DataError(f"{table.place(second)}: the time {show(times[second])} {other}. {advice}")
    if is_copy.any():
        place, fix = table.place(int(later[is_copy][0])), f"If each counts, {HOW_TO_COMBINE}"
        report.note(f"{place}: dropped a row that repeats another ({is_copy.sum():,} in all). {fix}.")
    if is_clock.any():
        row = int(later[is_clock][0])
        report.note(
            f"{table.place(row)}: {show(times[row])} comes twice, as when the clocks go back. Only the first row of "
            f"such a time is used ({is_clock.sum():,} dropped). With data.timezone, both are."
        )
    return timeline[np.r_[True, ~is_repeat]]


def _is_clock_change(repeated: Array, timeline: Timeline) -> Array:
    calendar = timeline.calendar
    if calendar.unit != "second" or calendar.step >= DAY or calendar.zone:
        return np.zeros(len(repeated), bool)
    moments = pl.from_epoch(pl.Series(repeated.astype(np.int64)), "s").dt
    is_weekend = moments.weekday() >= 4  # from Thursday night, for countries that rest on Friday
    return (moments.month().is_in(_MONTHS) & moments.hour().is_in(_HOURS) & is_weekend).to_numpy()


def _advice(columns: Columns, roles: Roles, times: Array, share: float) -> str:
    """Say what to do about repeated times. Where they are common, name a column that tells the rows apart."""
    if share < 0.1:
        return f"Keep one of the rows, or {HOW_TO_COMBINE}."
    distinct = {each.name: as_text(each) for each in columns.table.cells if each.name not in roles.targets}
    telling = (name for name, each in distinct.items() if pl.DataFrame({"a": times, "b": each}).is_unique().all())
    name = min(telling, key=lambda name: distinct[name].n_unique(), default=None)
    if name in roles.ids:
        return f"If letter case tells series apart, set data.case_sensitive={name}. Otherwise {HOW_TO_COMBINE}."
    is_likely = name is not None and distinct[name].n_unique() <= len(times) / 2
    example = f"data.id={name}" if is_likely else "data.id=COLUMN, or a list of columns"
    return (
        f"If the file holds several series, name what tells them apart: {example}. If the time is spread over "
        f"columns, name each of them as data.time, or with --time. Otherwise {HOW_TO_COMBINE}."
    )
