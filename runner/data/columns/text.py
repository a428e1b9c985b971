"""Columns of free text. A model that counts terms gets them folded, with vocabularies; any other, as they are."""

from __future__ import annotations

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import polars as pl

from runner.aliases import Array, Tensor
from runner.data.columns.base import LEAST_NEW_ROWS, ColumnEncoder, Drift
from runner.data.columns.request import TableRequest
from runner.errors import bad_setting
from runner.plugins.registry import register_column
from runner.tables.cells.prose import MISSING_TEXT, is_free_text
from runner.tables.cells.spelling import Spelling
from runner.tables.columns import Columns
from runner.tables.options import ReadOptions, Report, quote
from runner.tables.settings import CellType

Unit = Literal["word", "character"]

_MOST_TERMS = 2**15  # of one vocabulary: each has weights in the model, which every step updates
_LEAST_ROWS = 2
# The characters from which a vocabulary is made. Of more, a sample of the rows gives it.
_MOST_COUNTED = {"word": 6_000_000, "character": 1_000_000}
_MOST_OF_ONE_TEXT = 20_000
_COMPARED_CHARACTERS = 50_000  # of new texts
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


@register_column("text")
@dataclass(frozen=True)
class TextEncoder(ColumnEncoder):
    """Gives the model each text as an input of its own, and keeps the vocabularies that it may count terms by."""

    cells = "text"
    is_own_input = True

    vocabularies: tuple[Vocabulary, ...] = ()
    counts_terms: bool = True  # else the model has its own tokenizer, and no word of the texts need be stored
    folds_case: bool = False  # in every script. The model's own layers do it only for A to Z

    @classmethod
    def detect(cls, values: pl.Series, cells: CellType) -> bool:
        return cells == "category" and is_free_text(values)

    def configured(self, values: pl.Series, columns: Columns, request: TableRequest) -> Self:
        if request.is_case_sensitive(columns.table, self.column):
            raise bad_setting(("data", "case_sensitive"), f"is for categories, and {quote(self.column)} is text.")
        is_folded = request.counts_terms and columns.options.rules.folds_case
        return replace(
            super().configured(values, columns, request), counts_terms=request.counts_terms, folds_case=is_folded
        )

    def fit(self, values: pl.Series) -> Self:
        empty = (Vocabulary("word", 2), Vocabulary("character", _longest_run(values))) if self.counts_terms else ()
        folded = self.folded(values)
        return replace(self, vocabularies=tuple(fitted for each in empty if (fitted := each.fit(folded)).terms))

    def folded(self, values: pl.Series) -> pl.Series:
        """Return the texts in the form in which their terms are counted."""
        return Spelling().fold_all(values) if self.folds_case else values

    def to_array(self, values: pl.Series) -> Array:
        """Return the texts, empty where missing. In NumPy's older type, each would take the room of the longest."""
        return self.folded(values).fill_null("").to_numpy().astype(np.dtypes.StringDType())

    def layout(self) -> object:
        return [each.terms for each in self.vocabularies]

    def count_drift(self, values: pl.Series, drift: Drift) -> None:
        drift.examples = drift.examples or sample_texts(values, _COMPARED_CHARACTERS)

    def report_drift(self, drift: Drift, report: Report) -> None:
        """Warn if a vocabulary that knew much of the training texts knows far less of these."""
        if drift.filled < LEAST_NEW_ROWS:
            return
        folded = self.folded(pl.Series(drift.examples, dtype=pl.String)).to_list()
        if any(each.known > 0.3 and each.known_in(folded) < each.known / 3 for each in self.vocabularies):
            report.warn(
                f"{self.column}: the texts have few words in common with those in training, such as "
                f"{quote(drift.examples[0])}. Check the column and its language."
            )

    def layers(self, x: Tensor, options: ReadOptions) -> Tensor:
        """Return the texts as the model takes them, and empty where they are only a mark such as N/A."""
        from keras import layers, ops

        from runner.data.columns.keys import keys_by_characters

        marks = list(dict.fromkeys(map(Spelling().fold, self.marks(options, MISSING_TEXT))))
        terms = [term for each in self.vocabularies for term in each.terms] if self.folds_case else []
        known = [*marks, *terms, string.punctuation]
        folded = keys_by_characters(x, known, Spelling(), string.whitespace, is_prose=True)
        is_mark = layers.StringLookup(vocabulary=marks)(folded) > 0
        return ops.where(is_mark, ops.zeros_like(x), folded if self.folds_case else x)

    def examples(self) -> Sequence[str | None]:
        words = [term for each in self.vocabularies if each.unit == "word" for term in each.terms[:40]]
        known = [unicodedata.normalize("NFC", " ".join(words[start : start + 5])) for start in range(0, len(words), 5)]
        return [*known, "Some other words: ça va? 你好", None, " N/a ", *(each.upper() for each in known)]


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
