"""A table with a date in each column's name, and a series in each row."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from runner.data.sources.series.times.spellings import as_a_column, first_days
from runner.errors import DataError
from runner.tables.cells.dates import read_dates
from runner.tables.columns import Columns
from runner.tables.options import quote
from runner.tables.raw_table import RawTable, as_text, concat_cells
from runner.tables.settings import Dialect, Rules

TIME, ROW = "date", "row"  # columns of the long table; the second stands in where there is no ID
FEWEST_DATES = 3


def with_header(dialect: Dialect) -> Dialect:
    """Return the dialect of such a table, whose header of years would otherwise pass for a row of numbers."""
    return dialect if dialect.header is False else replace(dialect, header=True)


def date_columns(table: RawTable) -> list[str]:
    """Return the columns whose name is a date, a period or a number."""
    names = pl.Series(table.cells.columns)
    names = names.filter(names.str.contains(r"\d") & ~names.is_in(table.unnamed))
    days = first_days(as_a_column(names, may_be_months=False, are_weeks=False))
    is_date = names.cast(pl.Float64, strict=False).is_not_null()
    for day_first in (True, False):
        is_date |= read_dates(days, day_first, 1950, Rules()).is_not_null()
    return names.filter(is_date).to_list()


def default_ids(columns: Columns) -> list[str]:
    """Return as few of the other columns as tell the rows apart, from the left. With none, the rows' numbers do."""
    table, dates = columns.table, set(date_columns(columns.table))
    names = [name for name in table.cells.columns if name not in dates]
    cells = pl.DataFrame([as_text(table.cells[name]) for name in names])
    for chosen in (names[:count] for count in range(1, len(names) + 1)):
        if cells.select(chosen).is_unique().all():
            return chosen
    return names or [ROW]


def as_long(columns: Columns, ids: Sequence[str], target: str) -> Columns:
    """Return the table with a row for each cell under a date. Columns other than the `ids` are left out."""
    table, dates = columns.table, date_columns(columns.table)
    if ROW in ids and not table.find(ROW):
        table = replace(table, cells=table.cells.with_row_index(ROW, 1))
    names = list(filter(None, map(table.find, ids)))
    if taken := next((name for name in names if name in (table.find(TIME), table.find(target))), None):
        raise DataError(f"{table.path}: the dates are across the header, so no ID can be called {quote(taken)}.")
    if others := [name for name in table.cells.columns if name not in {*dates, *names}]:
        columns.options.report.note(f"Left out, as neither a date nor an ID: {', '.join(others)}")
    # Of several, one may be empty, as a province is beside its country.
    own = [as_text(table.cells[name]) for name in names]
    own = [each.fill_null("").replace("", "(none)") for each in own] if len(own) > 1 else own
    values = concat_cells([table.cells[name].alias(target).to_frame() for name in dates])
    order = pl.int_range(values.height, eager=True)
    rows, times = order % len(table), pl.Series(TIME, dates).gather(order // len(table))
    cells = pl.DataFrame([*(each.gather(rows) for each in own), times, values.to_series()])
    return columns.on(replace(table, cells=cells, lines=table.lines.gather(rows), unnamed=frozenset()))
