"""Made-up rows to check an export on, with missing cells, unseen categories and values far out."""

import itertools

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.sources.table.features import MISSING_CATEGORY, Feature
from runner.data.sources.table.texts import TextFeature

ROWS = 32

_UNSEEN = "a category that training never saw"
_SCORES = (0.013, -0.71, 1.23, None, 0.42, -1.9, 6.1, -0.27, 2.3, -5.2, 0.88)  # in standard deviations from the mean
_LAST_SECOND = 2**37  # within years of four digits


def made_up(feature: Feature, rows: int, shift: int) -> pl.Series:
    """Return a typed column whose first value is ordinary. Columns of another `shift` pair up in other ways."""
    if feature.scaler is None:
        known = [each for each in feature.categories if each != MISSING_CATEGORY]
        return pl.Series(feature.column, _cycled([*known[:1], _UNSEEN, None, *known[1:]], rows, shift), pl.String)
    scores = pl.Series(feature.column, _cycled(list(_SCORES), rows, shift), pl.Float64)
    values = scores * feature.scaler.std + feature.scaler.mean
    if feature.kind == "date":
        return values.round().clip(-_LAST_SECOND // 8, _LAST_SECOND)
    return values.clip(-np.finfo(float).max, np.finfo(float).max)


def made_up_text(text: TextFeature, rows: int) -> pl.Series:
    """Return texts of known words and of others."""
    words = [term for each in text.vocabularies if each.unit == "word" for term in each.terms[:40]]
    known = [" ".join(words[start : start + 5]) for start in range(0, len(words), 5)]
    return pl.Series(text.column, _cycled([*known, "Some other words: ça va? 你好", None], rows, 0), pl.String)


def as_exported(values: pl.Series) -> Array:
    """Return a column as an export takes it, with NaN or an empty text where it is missing."""
    return values.fill_null("").to_numpy() if values.dtype == pl.String else values.to_numpy()


def _cycled(values: list[str | None] | list[float | None], rows: int, shift: int) -> list[object]:
    return [values[0], *itertools.islice(itertools.cycle(values), 1 + shift, rows + shift)]
