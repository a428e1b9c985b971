"""Rows that have the same time as another one of their series."""

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.sources.series.roles import Roles
from runner.data.sources.series.times.column import TimeColumn
from runner.data.sources.table.cells.columns import Columns
from runner.data.sources.table.cells.dates import DAY
from runner.data.sources.table.files.raw_table import as_text
from runner.data.sources.table.options import quote
from runner.data.splits import Indices
from runner.errors import DataError

# When clocks go back, in either hemisphere.
_MONTHS, _HOURS = (2, 3, 4, 9, 10, 11), (23, 0, 1, 2, 3)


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
