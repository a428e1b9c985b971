"""What all cells of text share: tidying, the marks of a missing value, and ways to look at fewer of them."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache

import numpy as np
import polars as pl

from runner.tables.raw_table import as_text, is_compound

MISSING = (
    *("n/a", "nan", "null", "?", "-", "--", ".", "<na>", "nat", "n.a.", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!"),
)
# "NA" is Namibia and North America too, and "None" is often an answer, so among categories those two may count.
MISSING_AMONG_NUMBERS = (*MISSING, "na", "none", "nil", "missing", "\u2013", "\u2014", "#num!", "#name?", "#null!")

_SAMPLE_CELLS = 10_000


def tidy(text: pl.Series) -> pl.Series:
    """Return text without the spaces around it, with accents in one form, and null where it is empty."""
    return text.str.strip_chars().str.normalize("NFC").replace("", None)


def is_missing_value(tidied: pl.Series) -> pl.Series:
    """Return where a column of numbers or dates says that it has no value."""
    return tidied.str.to_lowercase().is_in(MISSING_AMONG_NUMBERS).fill_null(True)


def by_distinct(text: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply `read` once to each distinct text, and return its result for every cell. Null stays null."""
    coded = as_enum(text)
    assert isinstance(coded.dtype, pl.Enum)
    return read(coded.dtype.categories).gather(coded.to_physical()).alias(text.name)


def as_enum(text: pl.Series) -> pl.Series:
    """Return text as small codes into its distinct values, on which all further work is quick."""
    if text.dtype == pl.Enum:
        return text
    coded = text.cast(pl.Enum(text.head(_SAMPLE_CELLS).drop_nulls().unique(maintain_order=True)), strict=False)
    if coded.null_count() == text.null_count():  # mostly the first rows have them all
        return coded
    return text.cast(pl.Enum(text.drop_nulls().unique(maintain_order=True)))


def sample(cells: pl.Series) -> pl.Series:
    """Return the filled cells in their order or, of very many, always the same random choice."""
    if cells.count() <= _SAMPLE_CELLS:
        return cells.drop_nulls()
    cells = cells.drop_nulls() if cells.null_count() > len(cells) / 2 else cells
    return cells.gather(_sampled_rows(len(cells))).drop_nulls()


@lru_cache(maxsize=8)
def _sampled_rows(rows: int) -> pl.Series:
    return pl.Series(np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_CELLS, replace=False)))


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
