"""A table's rows and columns as the report of `evaluate` needs them."""

import polars as pl

from runner.aliases import Indices
from runner.data.raw import Cells, Column, ColumnKind, Origin
from runner.tables.columns import Columns
from runner.tables.raw_table import as_text


def origin_of(columns: Columns, group_by: str | None) -> Origin:
    """Return each row's line, its cells as they stand in the file, and its group if the file has that column."""
    table = columns.table

    def cells(rows: Indices) -> Cells:
        return {each.name: as_text(each).to_list() for each in table.cells[rows]}

    name = group_by and table.find(group_by)
    groups = columns.read(name, "category", columns.signs(name)).to_physical().to_numpy() if name else None
    return Origin(f"{table.unit} of {table.path.name}", table.lines.to_numpy(), cells, groups)


def as_column(values: pl.Series, kind: ColumnKind) -> Column:
    """Return a typed column as an array. A missing category is one of its own."""
    return Column(kind, (values if values.dtype.is_numeric() else values.cast(pl.String).fill_null("")).to_numpy())
