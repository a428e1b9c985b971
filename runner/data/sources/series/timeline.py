"""Putting a table's rows in order: which series each belongs to, and at which of its steps it stands."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.sources.series.frequency import Frequency
from runner.data.sources.series.roles import Roles
from runner.data.sources.series.time_column import TimeColumn
from runner.errors import DataError
from runner.tables.cells.dates import DAY
from runner.tables.columns import Columns
from runner.tables.options import quote
from runner.tables.raw_table import RawTable, as_text, natural_order

_TOLERANCE = 0.25  # of a step: a row that is so near to one stands at it
_MOST_STEPS_PER_ROW = 20
# When clocks go back, in either hemisphere.
_MONTHS, _HOURS = (2, 3, 4, 9, 10, 11), (23, 0, 1, 2, 3)


@dataclass(frozen=True)
class Timeline:
    """A table's rows by series and then by time, with at most one at each step."""

    time: TimeColumn
    frequency: Frequency
    ids: pl.DataFrame  # a row for each series, of text; it has no columns if the table is one series
    offsets: Array  # [series]: how many ticks its steps lie after those that start at 0
    days: Array  # [series]: in monthly data, the seconds from the start of the month; day 31 stands for the last
    rows: Indices  # [rows]: in the table
    series: Indices  # [rows]
    positions: Indices  # [rows]: successive steps have successive numbers

    def __getitem__(self, chosen: Array) -> "Timeline":
        return replace(self, rows=self.rows[chosen], series=self.series[chosen], positions=self.positions[chosen])

    @property
    def times(self) -> Array:
        """The time of each row's step."""
        return self.times_at(self.series, self.positions)

    def times_at(self, series: Indices, positions: Indices) -> Array:
        """Return the times of any steps, whether or not they have a row."""
        ticks: Array = self.frequency.count(positions.astype(float)) * self.frequency.step + self.offsets[series]
        if self.frequency.unit != "month":
            return ticks
        start, end = (_month_starts(ticks + later) for later in (0, 1))
        return np.asarray(np.minimum(start + self.days[series], end - DAY + self.days[series] % DAY))

    def extents(self) -> tuple[Indices, Indices, Indices]:
        """Return the series that have rows, and the first and the last position of each."""
        series, starts, counts = np.unique(self.series, return_index=True, return_counts=True)
        return series, self.positions[starts], self.positions[starts + counts - 1]

    def with_targets(self, targets: pl.DataFrame, table: RawTable) -> "Timeline":
        """Return the rows that have a value in any of `targets`, which has a row for each of the table's."""
        observed = self[~np.isnan(targets.to_numpy()).all(axis=1)[self.rows]]
        if not len(observed.rows):
            raise DataError(f"{table.path} has no row with a value in {', '.join(map(quote, targets.columns))}.")
        return observed

    def name_of(self, series: int) -> str:
        """Return what a message calls a series, such as "store A", or nothing if there is only one."""
        return ", ".join(f"{each.name} {each[int(series)]}" for each in self.ids)


def read_timeline(columns: Columns, roles: Roles, frequency: Frequency | None) -> Timeline:
    """Sort a table's rows onto even steps, and refuse those that don't fit. `frequency` is that of a trained run."""
    table, time = columns.table, roles.time
    ids, series = _read_ids(columns, roles.ids)
    times = time.read(columns, series)
    rows = np.lexsort((times, series))
    rows = without_repeats(columns, roles, rows, (np.diff(series[rows]) == 0) & (np.diff(times[rows]) == 0), times)
    times, series = times[rows], series[rows]
    same_series = np.diff(series) == 0
    if not frequency and not same_series.any():
        raise DataError(f"{table.path} has no series with more than one time in {quote(time.name)}.")
    found = frequency or Frequency.infer(times, same_series, time.kind == "date")
    ticks = found.ticks(times)
    offsets = _commonest_by((ticks - np.floor(ticks / found.step + 1e-6) * found.step).round(9), series)
    exact = (ticks - offsets[series]) / found.step
    found = frequency or found.with_slots(exact.round())
    positions = found.position(exact.round()).astype(np.intp)
    days = _commonest_by(_seconds_into_month(times, ticks), series) if found.unit == "month" else offsets
    timeline = Timeline(time, found, ids, offsets, days, rows, series, positions)

    is_off = np.abs(exact - found.count(positions.astype(float))) > _TOLERANCE
    is_off[1:] |= same_series & (np.diff(positions) == 0)
    if is_off.any():
        row, whose = int(is_off.argmax()), "the run was trained on rows" if frequency else "most rows come"
        raise DataError(
            f"{table.place(int(rows[row]))}: {time.show(times[row])} is out of step: {whose} {found.describe()}. "
            "Correct the time, or sum or average the rows over even periods first."
        )
    if frequency and same_series.sum() > 2 and np.diff(positions)[same_series].min() > 1:
        theirs = Frequency.infer(times, same_series, time.kind == "date").describe()
        raise DataError(f"{table.path} has rows {theirs}, but the run was trained on rows {found.describe()}.")
    _require_few_gaps(timeline, table)
    return timeline


def describe_gaps(timeline: Timeline) -> str | None:
    """Return a note on the steps that have no row, if there are any."""
    lengths = _gap_lengths(timeline)
    if not lengths.any():
        return None
    return (
        f"Gaps: {lengths.sum():,} of {lengths.sum() + len(timeline.rows):,} steps have no value. The longest is "
        f"{_describe_gap(timeline, lengths)}. They count as unknown, not as 0."
    )


def _gap_lengths(timeline: Timeline) -> Indices:
    return np.where(np.diff(timeline.series) == 0, np.diff(timeline.positions) - 1, 0)


def _describe_gap(timeline: Timeline, lengths: Indices) -> str:
    row = int(lengths.argmax())
    name = timeline.name_of(timeline.series[row])
    return f"{lengths[row]:,} after {timeline.time.show(timeline.times[row])}" + (f" in {name}" if name else "")


def _require_few_gaps(timeline: Timeline, table: RawTable) -> None:
    """Refuse rows that are so far apart that a time is probably mistyped, before the gaps fill the memory."""
    lengths = _gap_lengths(timeline)
    if lengths.sum() > max(10_000, _MOST_STEPS_PER_ROW * len(timeline.rows)):
        place = table.place(int(timeline.rows[lengths.argmax() + 1]))
        raise DataError(
            f"{place}: the rows come {timeline.frequency.describe()}, but nearly all steps have none. The longest gap "
            f"ends here: {_describe_gap(timeline, lengths)}. Correct the time, or sum the rows over longer periods."
        )


def _read_ids(columns: Columns, names: list[str]) -> tuple[pl.DataFrame, Indices]:
    """Return each series' ID, in an order that the file's doesn't change, and each row's series."""
    table = columns.table
    if not names:
        return pl.DataFrame(), np.zeros(len(table), np.intp)
    cells = pl.DataFrame({name: columns.read(table.find(name) or name, "category") for name in names}).cast(pl.String)
    for column in cells:
        if column.has_nulls():
            place = table.place(column.is_null().arg_true()[0])
            raise DataError(f"{place}: the column {quote(column.name)} is empty, but every row needs its series.")
    distinct = sorted(cells.unique().rows(), key=lambda row: list(map(natural_order, row)))
    ids, number = pl.DataFrame(distinct, cells.schema, orient="row"), "_".join(["number", *names])
    numbered = cells.join(ids.with_row_index(number), names, how="left", maintain_order="left")
    return ids, numbered[number].to_numpy().astype(np.intp)


def _commonest_by(values: Array, series: Indices) -> Array:
    frame = pl.DataFrame({"series": series, "value": values})
    return frame.group_by("series").agg(pl.col("value").mode().min()).sort("series")["value"].to_numpy()


def _month_starts(months: Array) -> Array:
    return months.astype(np.int64).astype("datetime64[M]").astype("datetime64[s]").astype(float)


def _seconds_into_month(times: Array, months: Array) -> Array:
    is_last_day = times + DAY >= _month_starts(months + 1)
    return np.where(is_last_day, 30 * DAY + times % DAY, times - _month_starts(months))


def without_repeats(columns: Columns, roles: Roles, rows: Indices, is_repeat: Array, times: Array) -> Indices:
    """Drop the copies of a row, and the second pass of an hour in which the clocks went back. Refuse other repeats.

    Args:
        columns: The table.
        roles: What its columns are for. A copy has the same targets and known columns.
        rows: The table's rows, by series and then by time.
        is_repeat: For each of `rows` but the first, whether it has the series and the time of the one before.
        times: Those of the table's rows.
    """
    if not is_repeat.any():
        return rows
    table, report, time = columns.table, columns.options.report, roles.time
    earlier, later = rows[:-1][is_repeat], rows[1:][is_repeat]
    cells = (as_text(table.cells[table.find(name) or name]) for name in (*roles.targets, *roles.known))
    is_copy = np.all([each.gather(earlier).eq_missing(each.gather(later)).to_numpy() for each in cells], axis=0)
    is_clock = ~is_copy & _is_clock_change(times[later], time, times) & ~np.isin(earlier, later[~is_copy])
    if (is_wrong := ~is_copy & ~is_clock).any():
        first, second = int(earlier[is_wrong][0]), int(later[is_wrong][0])
        raise DataError(
            f"{table.place(second)}: the time {time.show(times[second])} is also on {table.unit} "
            f"{table.lines[first]}, with other values. {_advice(columns, roles, times, is_repeat.mean())}"
        )
    if is_copy.any():
        place = table.place(int(later[is_copy][0]))
        report.note(f"{place}: dropped a row that repeats another ({is_copy.sum():,} in all).")
    if is_clock.any():
        row = int(later[is_clock][0])
        report.note(
            f"{table.place(row)}: {time.show(times[row])} comes twice, as when the clocks go back. "
            f"Only the first row of such a time is used ({is_clock.sum():,} dropped)."
        )
    return rows[np.r_[True, ~is_repeat]]


def _is_clock_change(repeated: Array, time: TimeColumn, times: Array) -> Array:
    if time.kind != "date" or not np.ptp(times % DAY):
        return np.zeros(len(repeated), bool)
    moments = pl.from_epoch(pl.Series(repeated.astype(np.int64)), "s").dt
    is_weekend = moments.weekday() >= 4  # from Thursday night, for countries that rest on Friday
    return (moments.month().is_in(_MONTHS) & moments.hour().is_in(_HOURS) & is_weekend).to_numpy()


def _advice(columns: Columns, roles: Roles, times: Array, share: float) -> str:
    """Say what to do about repeated times. Where they are common, name a column that tells the rows apart."""
    if share < 0.1:
        return "Keep one of the rows, or add them up."
    time = roles.time
    distinct = {each.name: as_text(each) for each in columns.table.cells if each.name not in roles.targets}
    telling = (name for name, each in distinct.items() if pl.DataFrame({"a": times, "b": each}).is_unique().all())
    name = min(telling, key=lambda name: distinct[name].n_unique(), default=None)
    is_likely = name is not None and distinct[name].n_unique() <= len(times) / 2
    example = f"data.id={name}" if is_likely else "data.id=COLUMN, or a list of columns"
    return (
        f"If the file holds several series, name what tells them apart: {example}. If the time of day has a column of "
        f"its own, join it with {quote(time.name)}. Otherwise add up the rows of each time."
    )
