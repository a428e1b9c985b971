"""Examples in the user's own terms: raw inputs, their columns, and where each row comes from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from runner.aliases import Array
from runner.data.splits import Indices
from runner.tables.settings import CellType

Cells = Mapping[str, Sequence[str | None]]  # some rows as text, by column


@dataclass(frozen=True)
class Column:
    """One of the user's own inputs, before it is encoded.

    Numbers are [rows, ...], with NaN where one is missing. Dates are [rows] of seconds since 1970, likewise.
    Categories and text are [rows] of strings.
    """

    kind: CellType
    values: Array

    @classmethod
    def of(cls, values: Array) -> Column:
        """Return an array as a column of text or of numbers."""
        return cls("number" if values.dtype.kind in "biuf" else "text", values)


@dataclass(frozen=True)
class RowOrigin:
    """Where the rows of a split come from, for the report of `evaluate`."""

    unit: str  # what a place is, such as "line of sales.csv"
    places: Array  # [rows]
    cells: Callable[[Indices], Cells] | None = None  # gives the rows at some positions as the user wrote them
    groups: Array | None = None  # [rows]; the rows of a group aren't independent, so a bootstrap draws them together

    @classmethod
    def by_position(cls, rows: int) -> RowOrigin:
        """Return the origin of rows of which only the order is known."""
        return cls("row, from 0", np.arange(rows))

    def subset(self, rows: Indices) -> RowOrigin:
        """Return the origin of the rows at these positions."""
        cells, groups = self.cells, None if self.groups is None else self.groups[rows]
        return RowOrigin(self.unit, self.places[rows], cells and (lambda positions: cells(rows[positions])), groups)


def take_rows(part: object, rows: Indices) -> object:
    """Return some rows of a list, an array, a data frame, or a dict of these."""
    if part is None:
        return None
    if isinstance(part, Mapping):
        return {name: take_rows(each, rows) for name, each in part.items()}
    if isinstance(part, list | tuple):
        return [part[row] for row in rows]
    return getattr(part, "iloc", part)[rows]  # type: ignore[index]
