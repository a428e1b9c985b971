"""Cells that have a type of their own, which never pass through text."""

import polars as pl

from runner.data.sources.table.cells.dates import dates_from_numbers, typed_seconds
from runner.data.sources.table.cells.notation import Parsed


def typed_floats(cells: pl.Series, kind: Parsed) -> pl.Series:
    """Return typed cells as floats, and times and durations as seconds: NaN if missing, null if of another kind."""
    values = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    if cells.dtype.is_numeric() or (cells.dtype == pl.Boolean and kind == "number"):
        values = cells.cast(pl.Float64) if kind == "number" else dates_from_numbers(cells.cast(pl.Float64))
    elif cells.dtype in (pl.Date, pl.Datetime) and kind == "date":
        values = typed_seconds(cells)
    elif cells.dtype in (pl.Time, pl.Duration) and kind == "number":
        values = (cells.cast(pl.Duration("ns")) if cells.dtype == pl.Time else cells).dt.total_seconds(fractional=True)
    return values.set(cells.is_null(), float("nan")) if cells.has_nulls() else values
