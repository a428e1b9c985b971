"""The user's own marks of a missing cell, from `data.missing`."""

from collections.abc import Collection
from contextlib import suppress

import polars as pl

from runner.data.sources.table.cells.text import by_distinct, tidy
from runner.data.sources.table.files.raw_table import as_text, is_compound


def without_marks(cells: pl.Series, marks: Collection[str]) -> pl.Series:
    """Return the cells with null in place of the marks."""
    if not marks or is_compound(cells):
        return cells
    numbers, words = numeric_marks(marks), [mark.strip().lower() for mark in marks]

    def is_mark(text: pl.Series) -> pl.Series:
        text = tidy(text).str.to_lowercase()
        day = text.str.replace(r"[t ]00:00(:00(\.0+)?)?$", "")
        return text.is_in(words) | day.is_in(words) | text.cast(pl.Float64, strict=False).is_in(numbers)

    if cells.dtype.is_numeric():
        is_marked = cells.cast(pl.Float64).is_in(numbers)
    else:
        is_marked = by_distinct(as_text(cells), is_mark)
    return pl.select(pl.when(~is_marked.fill_null(False)).then(cells)).to_series().alias(cells.name)


def numeric_marks(marks: Collection[str]) -> list[float]:
    """Return those marks of a missing cell that are numbers, such as -999."""
    numbers = []
    for mark in marks:
        with suppress(ValueError):
            numbers.append(float(mark))
    return numbers
