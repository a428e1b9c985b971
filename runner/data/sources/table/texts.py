"""Columns of free text. A model gets them as they are, and their vocabularies tell it which terms to count."""

from __future__ import annotations

import math
import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from runner.aliases import Array

if TYPE_CHECKING:
    import keras

Unit = Literal["word", "character"]

_MOST_TERMS = 2**15  # of one vocabulary: each has weights in the model, which every step updates
_LEAST_ROWS = 2
_MOST_COUNTED = 3_000_000  # characters; of more, a sample of the rows gives the vocabulary
_LONG_TEXT = 400  # characters
_PUNCTUATION = string.punctuation.encode()
# Terms that would make spaces around a text, or its kind of line break, change a prediction.
_UNSTABLE = re.compile(r"^ | $|[\x00-\x1f]")


@dataclass(frozen=True)
class Vocabulary:
    """The commonest runs of one to `longest` words or characters in the training texts."""

    unit: Unit
    longest: int
    terms: tuple[str, ...] = ()
    idf: tuple[float, ...] = ()  # each term's inverse document frequency
    known: float = 0.0  # the share of a training text's terms that are among them

    def fit(self, texts: Sequence[str]) -> Vocabulary:
        """Return this vocabulary with the terms of these texts."""
        rows = Counter[str]()
        for text in texts:
            rows.update(set(self.split(text)))
        usable = (term for term, count in rows.items() if count >= _LEAST_ROWS and not _UNSTABLE.search(term))
        terms = sorted(usable, key=lambda term: (-rows[term], len(term), term))[:_MOST_TERMS]
        idf = [round(1 + math.log((1 + len(texts)) / (1 + rows[term])), 3) for term in terms]
        known = sum(rows[term] for term in terms) / max(1, rows.total())
        return replace(self, terms=tuple(terms), idf=tuple(idf), known=known)

    def split(self, text: str) -> list[str]:
        """Return all the runs in a text, as `layer` finds them. Like it, bytes know only ASCII's capitals."""
        lowered = text.encode().lower()
        if self.unit == "character":
            text = lowered.decode()
            return [text[start : start + n] for n in range(1, self.longest + 1) for start in range(len(text) - n + 1)]
        words = [word.decode() for word in lowered.translate(None, _PUNCTUATION).split()]
        lengths = range(1, self.longest + 1)
        return [" ".join(words[start : start + n]) for n in lengths for start in range(len(words) - n + 1)]

    def known_in(self, texts: Sequence[str]) -> float:
        """Return what `known` is for other texts."""
        terms, found = set(self.terms), [set(self.split(text)) for text in texts]
        return sum(len(each & terms) for each in found) / max(1, sum(map(len, found)))

    def layer(self, name: str) -> keras.Layer:
        """Return a layer from texts to the count of unknown terms and of each known one: sparse [rows, 1 + terms]."""
        import keras

        is_word = self.unit == "word"
        return keras.layers.TextVectorization(
            standardize="lower_and_strip_punctuation" if is_word else "lower",
            split="whitespace" if is_word else "character",
            ngrams=self.longest,
            vocabulary=list(self.terms if is_word else map(" ".join, self.terms)),
            output_mode="count",
            sparse=True,
            name=name,
        )


@dataclass(frozen=True)
class TextFeature:
    """A column of free text, and what the training split showed of it."""

    column: str
    vocabularies: tuple[Vocabulary, ...] = ()
    missing: float = 0.0  # the share of the rows

    def fit(self, values: pl.Series) -> TextFeature:
        """Return this feature fitted to the training split's texts."""
        texts = sample_texts(values, _MOST_COUNTED)
        # Longer runs of characters forgive typos and inflection, which matters where a text has few words. In a long
        # one they only cost time, but single characters and pairs are still the words of Chinese, and the emoji.
        is_long = sum(map(len, texts)) > _LONG_TEXT * len(texts)
        fitted = (each.fit(texts) for each in (Vocabulary("word", 2), Vocabulary("character", 2 if is_long else 4)))
        vocabularies = tuple(each for each in fitted if each.terms)
        return replace(self, vocabularies=vocabularies, missing=values.null_count() / len(values))

    def to_array(self, values: pl.Series) -> Array:
        """Return the texts, empty where missing. In NumPy's older type, each would take the room of the longest."""
        return values.fill_null("").to_numpy().astype(np.dtypes.StringDType())


def sample_texts(values: pl.Series, characters: int) -> list[str]:
    """Return the filled cells or, if they have more than so many characters, always the same random choice."""
    texts = values.drop_nulls()
    shuffled = texts.gather(np.random.default_rng(0).permutation(len(texts)))
    lengths = shuffled.str.len_chars().cast(pl.Int64)
    return shuffled.filter(lengths.cum_sum() - lengths < characters).to_list()
