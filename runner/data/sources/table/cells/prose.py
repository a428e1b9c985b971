"""Free text: telling it from categories and IDs, and reading it."""

import string

import polars as pl

from runner.data.sources.table.cells.categories import distinct
from runner.data.sources.table.cells.text import MISSING, sample

MISSING_TEXT = (*MISSING, "na")

# Letters between spaces, so that codes, addresses of mail or the web, and paths have none.
_SPACED_WORD = r"^[\p{P}\p{S}]*[\p{L}\p{M}]+(['\u2019-][\p{L}\p{M}]+)*[\p{P}\p{S}]*$"
# Where a script has no spaces, about so many characters make a word. An emoji is one.
_UNSPACED_WORD = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]{4}"
    r"|\p{Extended_Pictographic}"
)
_GLANCE = 1000  # cells
_PHRASE_WORDS, _SENTENCE_WORDS = 3, 5
_FEW_VALUES = 20
_COMMON_FROM = 3  # rows


def read_text(text: pl.Series) -> pl.Series:
    """Return the cells without the spaces around them, with accents in one form, and null where missing."""
    # Only the spaces that a model's tokenizer passes over too, so that an export agrees on untidied text.
    tidied = text.str.strip_chars(string.whitespace).str.normalize("NFC")
    return tidied.set(tidied.str.to_lowercase().is_in(["", *MISSING_TEXT]).fill_null(False), None)


def is_free_text(values: pl.Series) -> bool:
    """Whether a column of categories is better read as text: it has many phrases that rarely repeat, or sentences."""
    few = sample(values)
    different = distinct(few)
    if len(different) <= min(_FEW_VALUES, 0.9 * len(few)):
        return False
    words = _word_counts(different.gather_every(len(different) // _GLANCE + 1))
    if (words >= _SENTENCE_WORDS).sum() > len(words) / 2:
        return True
    rows = few.to_physical().unique_counts()
    return bool(
        (words >= _PHRASE_WORDS).sum() > len(words) / 3 and rows.filter(rows < _COMMON_FROM).sum() > len(few) / 5
    )


def _word_counts(text: pl.Series) -> pl.Series:
    spaced = text.str.extract_all(r"\S+").list.eval(pl.element().str.contains(_SPACED_WORD)).list.sum()
    unspaced = text.str.count_matches(_UNSPACED_WORD)
    return pl.select(pl.max_horizontal(spaced, unspaced)).to_series()
