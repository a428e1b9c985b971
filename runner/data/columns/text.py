"""Columns of free text. A model that counts terms gets them folded, with vocabularies; any other, as they are."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.tables.cells.spelling import Spelling

Unit = Literal["word", "character"]

_MOST_TERMS = 2**15  # of one vocabulary: each has weights in the model, which every step updates
_LEAST_ROWS = 2
# The characters from which a vocabulary is made. Of more, a sample of the rows gives it.
_MOST_COUNTED = {"word": 6_000_000, "character": 1_000_000}
_MOST_OF_ONE_TEXT = 20_000
_LONG_TEXT, _MUCH_TEXT = 400, 2_000_000  # characters
_UNSPACED = r"[^\s[:ascii:]]{20}"  # as in Chinese, Japanese and Thai
_PUNCTUATION = string.punctuation.encode()
# Terms that would make spaces around a text, or its kind of line break, change a prediction.
_UNSTABLE = re.compile(r"^ | $|[\x00-\x1f]")


@dataclass(frozen=True)
class Vocabulary:
    """The commonest runs of one to `longest` words or characters in the training texts."""

    unit: Unit
    longest: int
    terms: tuple[str, ...] = ()
    known: float = 0.0  # the share of a training text's terms that are among them
    per_row: float = 0.0  # how many terms a row has on average, known or not, which is what it costs to read

    def fit(self, values: pl.Series) -> Vocabulary:
        """Return this vocabulary with the terms of a column."""
        texts = sample_texts(values, _MOST_COUNTED[self.unit])
        rows, total = Counter[str](), 0
        for found in map(self.split, texts):
            rows.update(set(found))
            total += len(found)
        usable = (term for term, count in rows.items() if count >= _LEAST_ROWS and not _UNSTABLE.search(term))
        terms = sorted(usable, key=lambda term: (-rows[term], len(term), term))[:_MOST_TERMS]
        known = sum(rows[term] for term in terms) / max(1, rows.total())
        per_row = total / max(1, len(texts)) * values.count() / len(values)
        return replace(self, terms=tuple(terms), known=known, per_row=per_row)

    def split(self, text: str) -> list[str]:
        """Return all the runs in a text, as Keras's `TextVectorization` finds them. It lowers only ASCII's capitals."""
        lowered, lengths = text.encode().lower(), range(1, self.longest + 1)
        if self.unit == "character":
            text = lowered.decode()
            return [text[start : start + n] for n in lengths for start in range(len(text) - n + 1)]
        words = [word.decode() for word in lowered.translate(None, _PUNCTUATION).split()]
        return [" ".join(words[start : start + n]) for n in lengths for start in range(len(words) - n + 1)]

    def known_in(self, texts: Sequence[str]) -> float:
        """Return what `known` is for other texts."""
        terms, found = set(self.terms), [set(self.split(text)) for text in texts]
        return sum(len(each & terms) for each in found) / max(1, sum(map(len, found)))


@dataclass(frozen=True)
class TextFeature:
    """A column of free text, and what the training split showed of it."""

    column: str
    vocabularies: tuple[Vocabulary, ...] = ()
    missing: float = 0.0  # the share of the rows
    counts_terms: bool = True  # else the model has its own tokenizer, and no word of the texts need be stored
    folds_case: bool = False  # in every script. The model's own layers do it only for A to Z

    def fit(self, values: pl.Series) -> TextFeature:
        """Return this feature fitted to the training split's texts."""
        empty = (Vocabulary("word", 2), Vocabulary("character", _longest_run(values))) if self.counts_terms else ()
        folded = self.folded(values)
        vocabularies = tuple(fitted for each in empty if (fitted := each.fit(folded)).terms)
        return replace(self, vocabularies=vocabularies, missing=values.null_count() / len(values))

    def folded(self, values: pl.Series) -> pl.Series:
        """Return the texts in the form in which their terms are counted."""
        return Spelling().fold_all(values) if self.folds_case else values

    def to_array(self, values: pl.Series) -> Array:
        """Return the texts, empty where missing. In NumPy's older type, each would take the room of the longest."""
        return self.folded(values).fill_null("").to_numpy().astype(np.dtypes.StringDType())


def sample_texts(values: pl.Series, characters: int) -> list[str]:
    """Return the filled cells or, if they have more than so many characters, always the same random choice."""
    texts = values.drop_nulls().str.head(_MOST_OF_ONE_TEXT)
    shuffled = texts.gather(np.random.default_rng(0).permutation(len(texts)))
    lengths = shuffled.str.len_chars().cast(pl.Int64)
    return shuffled.filter(lengths.cum_sum() - lengths < characters).to_list()


def _longest_run(values: pl.Series) -> int:
    """Return up to how many characters in a row are worth counting.

    They forgive typos and inflection, which matters where words are few. In many long texts they take ten times as
    long as the words and add little, unless the script has no spaces, so that they are the words.
    """
    characters = values.str.len_chars().cast(pl.Int64).sum()
    if characters <= max(_MUCH_TEXT, _LONG_TEXT * values.count()):
        return 4
    return 2 if values.str.contains(_UNSPACED).sum() > values.count() / 50 else 0
