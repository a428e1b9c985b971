"""Free text: telling it from categories and IDs, and reading it."""

import re
import string

import polars as pl

from runner.tables.cells.categories import distinct
from runner.tables.cells.text import MISSING, sample

MISSING_TEXT = (*MISSING, "na")

# Letters between spaces, so that codes, addresses of mail or the web, and paths have none.
_SPACED_WORD = r"^[\p{P}\p{S}]*[\p{L}\p{M}]+(['\u2019-][\p{L}\p{M}]+)*[\p{P}\p{S}]*$"
# Where a script has no spaces, about so many characters make a word. An emoji is one.
_UNSPACED_WORD = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]{4}"
    r"|\p{Extended_Pictographic}"
)
_LINK = r"\w+://[!-~]*/\S*"
_TEXT_HEADER = re.compile(
    r"\b(text|review|comment|message|description|desc|summary|subject|headline|query|question|note|feedback|tweet)s?\b"
)
_NAME_HEADER = re.compile(r"name\b|\b(address|street|nom|nombre)\b|姓名|氏名|名前|地址|住所|اسم|नाम|ชื่อ")
_GLANCE = 1000  # cells
_PHRASE_WORDS, _SENTENCE_WORDS = 3, 5
_TITLE_WORDS = 7  # more than a name or an address has
_FEW_VALUES = 20
_MOST_ANSWERS = 100  # so many sentences that keep repeating are a form's choices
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
    if len(different) <= min(_FEW_VALUES, 0.9 * len(few)) or len(few) < min(_FEW_VALUES, len(values) / 2):
        return False
    glance = different.gather_every(len(different) // _GLANCE + 1)
    words, is_called_text = _word_counts(glance), bool(_TEXT_HEADER.search(_spaced(values.name)))
    if not is_called_text and _may_be_names(glance, values.name):
        return _share(words >= _TITLE_WORDS) > 1 / 2
    if _share(words >= _SENTENCE_WORDS) > 1 / 2 and (is_called_text or len(different) > _MOST_ANSWERS):
        return True
    rows = few.to_physical().unique_counts()
    is_varied = rows.filter(rows < _COMMON_FROM).sum() > len(few) / 5
    return is_varied and _share(words >= (2 if is_called_text else _PHRASE_WORDS)) > 1 / 3


def _may_be_names(text: pl.Series, header: str) -> bool:
    """Whether the header speaks of names or places, or most words begin with a capital."""
    words = text.str.extract_all(r"\p{L}{2,}").explode(empty_as_null=True).drop_nulls()
    return bool(_NAME_HEADER.search(_spaced(header))) or _share(words.str.contains(r"^\p{Lu}")) > 2 / 3


def _word_counts(text: pl.Series) -> pl.Series:
    spaced = text.str.extract_all(r"\S+").list.eval(pl.element().str.contains(_SPACED_WORD)).list.sum()
    unspaced = text.str.replace_all(_LINK, "").str.count_matches(_UNSPACED_WORD)
    return pl.select(pl.max_horizontal(spaced, unspaced)).to_series()


def _spaced(header: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_\d]", " ", header).lower()


def _share(holds: pl.Series) -> float:
    return int(holds.sum()) / max(1, len(holds))
