"""Rows that come from Python: frames of pandas or Polars, lists of dicts and dicts of columns.

pandas is no dependency, and Polars's own converters need PyArrow for text, so columns go through NumPy or lists.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import polars as pl

from runner.errors import DataError, first_lines

if TYPE_CHECKING:
    import pandas as pd


def is_pandas(rows: object) -> TypeGuard[pd.DataFrame]:
    """Whether this is a pandas frame. One can exist only if the caller has imported pandas."""
    return "pandas" in sys.modules and isinstance(rows, sys.modules["pandas"].DataFrame)


def as_frame(rows: object, from_index: Collection[object] = ()) -> pl.DataFrame:
    """Return the rows as a Polars frame. The levels of a pandas index named in `from_index` become columns."""
    if isinstance(rows, pl.DataFrame | pl.LazyFrame):
        frame = rows.lazy().collect()
        return frame.with_columns(_column(each.name, each.to_list()) for each in frame if each.dtype == pl.Object)
    if is_pandas(rows):
        levels = [name for name in rows.index.names if name is not None and name in from_index and name not in rows]
        return _joined([_from_pandas(str(name), cells) for name, cells in rows.reset_index(levels).items()])
    if isinstance(rows, Mapping):
        is_one_row = not any(np.ndim(each) for each in rows.values())
        return _joined([_column(str(name), [each] if is_one_row else each) for name, each in rows.items()])
    if isinstance(rows, Sequence) and not isinstance(rows, str) and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return _joined([_column(str(name), [row.get(name) for row in rows]) for name in names])
    raise DataError(
        f"A table must be a pandas or Polars frame, or a list of dicts, and not this {type(rows).__name__}."
    )


def to_pandas(frame: pl.DataFrame, index: pd.Index | None) -> pd.DataFrame:
    """Return a Polars frame as one of pandas."""
    import pandas as pd

    def column(cells: pl.Series) -> object:
        values = cells.to_numpy()
        zone = getattr(cells.dtype, "time_zone", None)
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone).array if zone else values

    return pd.DataFrame({cells.name: column(cells) for cells in frame}, index=index)


def _from_pandas(name: str, cells: pd.Series) -> pl.Series:
    if zone := getattr(cells.dtype, "tz", None):
        return _with_zone(name, cells, str(zone))
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return pl.Series(name, cells.to_numpy(), nan_to_null=True)
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "mM":
        return pl.Series(name, cells.dt.as_unit("us").to_numpy())
    return _column(name, cells.astype(object).where(cells.notna(), None).tolist())


def _with_zone(name: str, cells: pd.Series, zone: str) -> pl.Series:
    try:
        return _from_pandas(name, cells.dt.tz_convert(None)).dt.convert_time_zone(zone)
    except pl.exceptions.ComputeError:  # a fixed offset, which Polars has no name for. Times count as written
        return _from_pandas(name, cells.dt.tz_localize(None))


def _column(name: str, values: Collection[object]) -> pl.Series:
    """Return Python's values as a column: of their type or, if they have several, as text."""
    plain = [each.item() if isinstance(each, np.generic) else each for each in values]
    plain = [None if isinstance(each, float) and each != each else each for each in plain]
    kinds = {type(each) for each in plain if each is not None}
    try:
        if len(kinds) <= 1 or kinds == {int, float}:
            column = pl.Series(name, plain, pl.Float64 if float in kinds else None)
            if column.dtype != pl.Object:
                return column
    except (OverflowError, TypeError, pl.exceptions.PolarsError):
        pass
    return pl.Series(name, [None if each is None else str(each) for each in plain], pl.String)


def _joined(columns: list[pl.Series]) -> pl.DataFrame:
    try:
        return pl.DataFrame(columns)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"The columns don't make a table: {first_lines(error)}.") from error
