"""What all cells of text share: tidying, the marks of a missing value, and ways to look at fewer of them."""

from collections.abc import Callable

import numpy as np
import polars as pl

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
    distinct = text.drop_nulls().unique()
    return read(distinct).gather(text.cast(pl.Enum(distinct)).to_physical()).alias(text.name)


def sample(cells: pl.Series) -> pl.Series:
    """Return the filled cells in their order or, of very many, always the same random choice."""
    cells = cells.drop_nulls()
    if len(cells) <= _SAMPLE_CELLS:
        return cells
    return cells.gather(np.sort(np.random.default_rng(0).choice(len(cells), _SAMPLE_CELLS, replace=False)))
