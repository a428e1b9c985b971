"""A table's rows that are copies of each other, whatever their columns that are no inputs say."""

from collections.abc import Sequence

import polars as pl

from runner.aliases import Array, Indices
from runner.data.columns.encoding import Feature
from runner.data.splits.copies import find_copies
from runner.tables.cells.spelling import Spelling
from runner.tables.cells.text import by_distinct


def copies_in(tables: Sequence[pl.DataFrame], features: Sequence[Feature], y: Array) -> Indices | None:
    """Apply `find_copies` to the input columns of several files, one after the other."""
    spellings = {each.column: Spelling(each.folds_case) for each in features}
    rows = pl.concat([pl.DataFrame([_as_numbers(x[name], spellings) for name in tables[0].columns]) for x in tables])
    return find_copies(rows.hash_rows().to_numpy(), lambda chosen: (each.gather(chosen).to_numpy() for each in rows), y)


def _as_numbers(column: pl.Series, spellings: dict[str, Spelling]) -> pl.Series:
    """Return a code for each category, which is the same in every file, and a fraction for each text."""
    if column.dtype == pl.Enum:
        return by_distinct(column, lambda each: spellings[column.name].fold_all(each).hash() // 2**11).fill_null(0)
    return column.str.to_lowercase().hash() / 2.0**64 if column.dtype == pl.String else column
