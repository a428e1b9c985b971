"""Made-up rows to check an export on, with missing cells, other spellings, unseen categories and values far out."""

import itertools
import unicodedata
from collections.abc import Sequence

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.columns.encoding import MISSING_CATEGORY, Feature
from runner.data.columns.text import TextFeature
from runner.tables.cells.categories import read_categories
from runner.tables.cells.prose import read_text
from runner.tables.cells.text import without_marks
from runner.tables.options import ReadOptions
from runner.tables.raw_table import column_key
from runner.tables.settings import Conventions

ROWS = 32

_UNSEEN = "a category that training never saw"
_SCORES = (0.013, -0.71, 1.23, None, 0.42, -1.9, 6.1, -0.27, 2.3, -5.2, 0.88)  # in standard deviations from the mean
_LAST_SECOND = 2**37  # within years of four digits


def made_up(feature: Feature, rows: int, shift: int) -> pl.Series:
    """Return a column whose first value is ordinary. Columns of another `shift` pair up in other ways."""
    if feature.scaler is None:
        return pl.Series(feature.column, _cycled(_categories(feature), rows, shift), pl.String)
    scores = pl.Series(feature.column, _cycled(list(_SCORES), rows, shift), pl.Float64)
    values = scores * feature.scaler.std + feature.scaler.mean
    if feature.kind == "date":
        return values.round().clip(-_LAST_SECOND // 8, _LAST_SECOND)
    return values.clip(-np.finfo(float).max, np.finfo(float).max)


def made_up_text(text: TextFeature) -> pl.Series:
    """Return texts of known words and of others."""
    words = [term for each in text.vocabularies if each.unit == "word" for term in each.terms[:40]]
    known = [unicodedata.normalize("NFC", " ".join(words[start : start + 5])) for start in range(0, len(words), 5)]
    texts = [*known, "Some other words: ça va? 你好", None, " N/a ", *(each.upper() for each in known)]
    return pl.Series(text.column, _cycled(texts, ROWS, 0), pl.String)


def as_read(cells: pl.DataFrame, features: Sequence[Feature], options: ReadOptions) -> pl.DataFrame:
    """Return made-up columns as `predict` would read them from a file."""
    signs = {each.column: each.signs for each in features}
    texts = (without_marks(each, options.marks_of(each.name)) for each in cells if each.dtype == pl.String)
    return cells.with_columns(
        read_categories(each, signs[each.name]).cast(pl.String) if each.name in signs else read_text(each)
        for each in texts
    )


def as_exported(values: pl.Series, conventions: Conventions) -> Array:
    """Return a column as an export takes it: with NaN or an empty text where it is missing, and times as instants."""
    if values.dtype == pl.String:
        return values.fill_null("").to_numpy()
    clock = conventions.clocks.get(column_key(values.name))
    return (values - clock.offset if clock else values).to_numpy()


def _categories(feature: Feature) -> list[str | None]:
    known = [each for each in feature.categories if each != MISSING_CATEGORY]
    unseen = [] if feature.currency_of else [_UNSEEN]  # another currency is refused
    whole = [f"{each}.0" for each in known if each.isdecimal()]
    accented = [unicodedata.normalize("NFD", each) for each in known if each.isalpha() and not each.isascii()]
    others = [*whole[:2], *accented[:2], *(f" {each.swapcase()}" for each in known[:2])]
    return [*known[:1], *unseen, None, *(f"{each} " for each in known[:2]), *others, "N/A ", *known[1:]]


def _cycled(values: Sequence[str | float | None], rows: int, shift: int) -> list[object]:
    return [values[0], *itertools.islice(itertools.cycle(values), 1 + shift, rows + shift)]
