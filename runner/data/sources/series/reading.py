"""From a table's rows to a timeline: their series, their calendar, and the step at which each stands."""

from dataclasses import replace

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.sources.series import combining, gaps
from runner.data.sources.series.roles import Roles
from runner.data.sources.series.settings import parse_frequency
from runner.data.sources.series.timeline import Timeline
from runner.data.sources.series.times.calendars import HOUR, Calendar
from runner.data.sources.series.times.column import Times
from runner.data.sources.series.times.inference import evenness, infer_calendar, with_slots
from runner.data.sources.series.times.months import month_starts
from runner.data.targets.logarithm import require_positive
from runner.errors import DataError
from runner.tables.cells.categories import other_cases, renamed
from runner.tables.cells.dates import DAY
from runner.tables.columns import Columns
from runner.tables.options import quote
from runner.tables.raw_table import natural_order

_TOLERANCE = 0.25  # of a step: a row that is so near to one stands at it
_MOST_STRAYS = 0.1  # of the rows


class Reader:
    """Reads one table. `trained` is the calendar of a run that exists."""

    def __init__(self, columns: Columns, roles: Roles, trained: Calendar | None) -> None:
        self.columns, self.roles, self._trained = columns, roles, trained
        self._table, self._report = columns.table, columns.options.report
        ids, series = _read_ids(columns, roles)
        given = roles.time.read(columns, series)
        calendar = self._calendar(given, series)
        self._times = given.clock if given.instants is None or not calendar.zone else given.instants
        if np.isnan(self._times).any():
            row = int(np.isnan(self._times).argmax())
            cause = (
                f"{roles.time.written(given.clock[[row]])[0]} never came in {calendar.zone}, as the clocks went forward"
            )
            raise DataError(f"{self._table.place(row)}: {cause}. Remove the row, or correct data.timezone.")
        rows, none = np.lexsort((self._times, series)), np.zeros(0)
        targets = roles.read_targets(columns)[rows]
        if np.isnan(targets).all():
            raise DataError(f"{self._table.path} has no row with a value in {', '.join(map(quote, roles.targets))}.")
        self._all = self._on_steps(
            Timeline(
                roles.time,
                calendar,
                ids,
                roles.targets,
                none,
                none,
                rows,
                series[rows],
                rows,
                targets,
                given.has_offsets,
            )
        )

    def timeline(self) -> Timeline:
        """Return the timeline, with at most one row at each step."""
        roles, timeline = self.roles, self._all
        if roles.aggregate:
            if roles.aggregate in ("sum", "count"):
                timeline = combining.without_partial_ends(timeline, self._times[timeline.rows], self._report)
            timeline = combining.combined(timeline, roles.aggregate)
        else:
            timeline = combining.without_repeats(timeline, self._times, self.columns, roles)
        gaps.require_few_gaps(timeline, self._table, roles.gaps_are_zeros)
        if roles.gaps_are_zeros:
            steps = len(timeline.ids) * int(np.ptp(timeline.positions) + 1)
            self.columns.options.require_within("cells", 10 * steps, f"With its zeros, {self._table.path} is too large")
            return gaps.with_zeros(timeline)
        if not (roles.gaps or roles.aggregate or self._trained):
            gaps.refuse_hidden_zeros(timeline)
        return timeline

    def by_step(self, inputs: pl.DataFrame) -> pl.DataFrame:
        """Return the table's other columns. Where rows are combined, each number is the mean of its step."""
        return combining.means_by_step(self._all, inputs) if self.roles.aggregate and inputs.width else inputs

    def require_positive(self, timeline: Timeline) -> None:
        """Refuse a target that has no logarithm."""
        for name, values in zip(self.roles.targets, timeline.targets.T, strict=True):
            if (values <= 0).any():
                place = self._table.place(int(timeline.rows[(values <= 0).argmax()]))
                require_positive(values[~np.isnan(values)], f"{place}: the target {quote(name)}")

    def _calendar(self, times: Times, series: Indices) -> Calendar:
        """Return the calendar, with the zone if its steps go on evenly through a change of the clocks."""
        roles, calendar = self.roles, self._trained
        if calendar and (calendar.zone or not times.zone or roles.time.zone):
            return calendar
        rows = np.lexsort((times.clock, series))
        clock, same_series = times.clock[rows], np.diff(series[rows]) == 0
        if not calendar:
            if not np.diff(clock)[same_series].any():
                raise DataError(
                    f"{self._table.path} has no series with more than one time in {quote(roles.time.name)}."
                )
            step = parse_frequency(roles.frequency) if roles.frequency else None
            calendar = infer_calendar(clock, same_series, roles.time.kind == "date", step, bool(roles.aggregate))
            if not (step and step.size == DAY):  # `day` is every day, since there is `business_day` too
                calendar = with_slots(calendar, self._steps(calendar, clock, series[rows])[2].round())
        if times.instants is None or calendar.unit != "second" or calendar.slots:
            return calendar
        on_instants, on_clock = (evenness(each, same_series, calendar.step) for each in (times.instants[rows], clock))
        return replace(calendar, zone=times.zone) if calendar.step <= HOUR or on_instants > on_clock else calendar

    def _steps(self, calendar: Calendar, times: Array, series: Indices) -> tuple[Array, Array, Array]:
        """Return the times that the rows count at, each series' offset, and each row's steps since 1970, unrounded."""
        offsets, steps = _offsets_and_steps(calendar, times, series)
        shares_a_step = (np.diff(series) == 0) & (np.diff(steps.round()) == 0) & (np.diff(times) != 0)
        is_uneven = shares_a_step.any() or np.abs(steps - steps.round()).max() > (
            0.01 if self.roles.aggregate else _TOLERANCE
        )
        if is_uneven and (self.roles.aggregate or self.roles.frequency):
            times = calendar.starts(times)
            offsets, steps = _offsets_and_steps(calendar, times, series)
        return times, offsets, steps

    def _on_steps(self, timeline: Timeline) -> Timeline:
        """Give each row its position, and leave out the few at times that the calendar lacks."""
        calendar, series = timeline.calendar, timeline.series
        times, offsets, steps = self._steps(calendar, self._times[timeline.rows], series)
        positions = calendar.position(steps.round())
        days = _commonest_by(_seconds_into_month(times, calendar), series) if calendar.unit == "month" else offsets
        is_stray = calendar.count(positions) != steps.round()
        timeline = replace(timeline, offsets=offsets, days=days, positions=positions.astype(np.intp) - is_stray)
        is_off = np.abs(steps - steps.round()) > _TOLERANCE
        drops = is_stray.any() and not self.roles.aggregate  # otherwise they count with the step before
        if is_off.any() or (drops and is_stray.sum() > max(2, _MOST_STRAYS * len(steps))):
            raise self._out_of_step(timeline, int(timeline.rows[(is_off if is_off.any() else is_stray).argmax()]))
        if drops:
            row, timeline = int(timeline.rows[is_stray.argmax()]), timeline[~is_stray]
            self._report.note(
                f"{self._table.place(row)}: left out {timeline.show(self._times[row])} ({is_stray.sum():,} in all), "
                f"since the other rows come {calendar.describe()}."
            )
        self._require_frequency(timeline)
        return timeline

    def _out_of_step(self, timeline: Timeline, row: int) -> DataError:
        whose = (
            "the run was trained on rows"
            if self._trained
            else "the steps are"
            if self.roles.frequency
            else "most rows come"
        )
        fix = "" if self._trained else f", or {combining.HOW_TO_COMBINE}; data.frequency sets the step"
        cause = f"{timeline.show(self._times[row])} is out of step: {whose} {timeline.calendar.describe()}"
        return DataError(f"{self._table.place(row)}: {cause}. Correct the time{fix}.")

    def _require_frequency(self, timeline: Timeline) -> None:
        """Refuse rows that are all further apart than the run's, or the setting's, steps."""
        same_series, roles = np.diff(timeline.series) == 0, self.roles
        steps = timeline.positions if self._trained else timeline.calendar.count(timeline.positions)
        distances = np.diff(steps)[same_series]
        if (
            not (self._trained or roles.frequency)
            or len(distances := distances[distances > 0]) < 3
            or distances.min() == 1
        ):
            return
        if roles.gaps_are_zeros and (self._trained or np.ptp(distances) > 0.15 * distances.min()):
            return
        theirs = infer_calendar(self._times[timeline.rows], same_series, roles.time.kind == "date", None, False)
        whose = "the run was trained on rows" if self._trained else "data.frequency asks for rows"
        raise DataError(f"{self._table.path} has rows {theirs.describe()}, but {whose} {timeline.calendar.describe()}.")


def _offsets_and_steps(calendar: Calendar, times: Array, series: Indices) -> tuple[Array, Array]:
    ticks, decimals = calendar.ticks(times), 9 if calendar.unit == "number" else 6
    offsets = _commonest_by((ticks - np.floor(ticks / calendar.step + 1e-6) * calendar.step).round(decimals), series)
    return offsets, (ticks - offsets[series]) / calendar.step


def _read_ids(columns: Columns, roles: Roles) -> tuple[pl.DataFrame, Indices]:
    """Return each series' ID, in an order that the file's doesn't change, and each row's series."""
    table, names = columns.table, roles.ids
    if not names:
        return pl.DataFrame(), np.zeros(len(table), np.intp)
    cells = pl.DataFrame({name: _read_id(columns, name, name not in roles.case_sensitive) for name in names})
    distinct = sorted(cells.unique().rows(), key=lambda row: list(map(natural_order, row)))
    ids, number = pl.DataFrame(distinct, cells.schema, orient="row"), "_".join(["number", *names])
    numbered = cells.join(ids.with_row_index(number), names, how="left", maintain_order="left")
    return ids, numbered[number].to_numpy().astype(np.intp)


def _read_id(columns: Columns, name: str, folds_case: bool) -> pl.Series:
    values = columns.read(columns.table.find(name) or name, "category")
    if values.has_nulls():
        place = columns.table.place(values.is_null().arg_true()[0])
        raise DataError(f"{place}: the column {quote(name)} is empty, but every row needs its series.")
    if others := folds_case and columns.options.rules.folds_case and other_cases(values):
        pair = " and ".join(map(quote, next(iter(others.items()))))
        columns.options.report.note(f"{pair} count as one series. If they aren't, set data.case_sensitive={name}.")
        values = renamed(values, others)
    return values.cast(pl.String)


def _commonest_by(values: Array, series: Indices) -> Array:
    frame = pl.DataFrame({"series": series, "value": values})
    return frame.group_by("series").agg(pl.col("value").mode().min()).sort("series")["value"].to_numpy()


def _seconds_into_month(times: Array, calendar: Calendar) -> Array:
    if calendar.days:
        return times % DAY
    months = calendar.ticks(times)
    is_last_day = times + DAY >= month_starts(months + 1)
    return np.where(is_last_day, 30 * DAY + times % DAY, times - month_starts(months))
