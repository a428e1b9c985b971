"""Which spellings of a text are one value. Training, `predict` and every export take that from here.

A value is known by its key: the text without the spaces around it, 30.0 as 30, and then each character folded on its
own. So a runtime that can only look characters up can make a key, and one that only has patterns can recognise it.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import polars as pl

SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
WITH_ZEROS = r"^(-?[0-9]+)\.0+$"  # a spreadsheet may have made 1.0 of 1

_LAST_FOLDED = 0x2FA1D  # no later character has a case or another form


@dataclass(frozen=True)
class Spelling:
    """How a column's texts are compared: without regard to the form of their accents, and mostly to their case."""

    folds_case: bool = True

    def key(self, text: str) -> str:
        """Return what all spellings of a raw value have in common."""
        return self.fold(re.sub(WITH_ZEROS, r"\1", unicodedata.normalize("NFC", text.strip(SPACES))))

    def fold(self, text: str) -> str:
        """Return the key of a text that the reader has tidied."""
        return text.translate(_folds(self))

    def fold_all(self, texts: pl.Series) -> pl.Series:
        """Apply `fold` to a column. Python is asked only about texts beyond ASCII."""
        rows = (texts.str.len_bytes() != texts.str.len_chars()).arg_true()
        folded = texts.str.to_lowercase() if self.folds_case else texts.clone()
        return folded.scatter(rows, list(map(self.fold, texts.gather(rows)))) if len(rows) else folded

    def characters(self, keys: Iterable[str], are_parts: bool = False) -> dict[str, str]:
        """Return every character that a spelling of these keys can have, with what it is folded to.

        If the keys `are_parts` of a text, that includes é for e: its accent then stands beside the key.
        """
        used, holds = set().union(*keys), any if are_parts else all
        sources = {fold: found for fold, found in _sources(self).items() if holds(map(used.__contains__, fold))}
        others = {each: fold for fold, found in sources.items() for each in found}
        return {each: each for each in sorted(used)} | others

    def pattern(self, key: str) -> str:
        """Return a regular expression, in RE2's syntax, for the spellings of a key without the spaces around them."""
        return self._pattern(key) + (r"(?:\.0+)?" if re.fullmatch("-?[0-9]+", key) else "")

    def _pattern(self, key: str) -> str:
        """Halve the key. One character may stand for several of it, as ß does, and so lie across the cut."""
        sources = _sources(self)
        if len(key) < 2:
            return key and any_of(key + sources.get(key, ""))
        spans = [(start, start + size) for size in (2, 3, 4) for start in range(len(key) - size + 1)]
        spans = [(start, end) for start, end in spans if key[start:end] in sources]
        if not spans:
            return "".join(map(self._pattern, key))
        cuts = set(range(1, len(key)))
        clean_cuts = cuts.difference(*(range(start + 1, end) for start, end in spans))
        cut = min(sorted(clean_cuts or cuts), key=lambda at: abs(2 * at - len(key)))
        ways = [self._pattern(key[:cut]) + self._pattern(key[cut:])] + [
            self._pattern(key[:start]) + any_of(sources[key[start:end]]) + self._pattern(key[end:])
            for start, end in spans
            if start < cut < end
        ]
        return f"(?:{'|'.join(ways)})" if len(ways) > 1 else ways[0]


def any_of(characters: str) -> str:
    """Return the RE2 pattern for one of these characters."""
    return "[" + "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in characters) + "]"


class _Folds(dict[int, str]):
    """A table for `str.translate`, which fills itself."""

    def __init__(self, folds_case: bool) -> None:
        # Turkish pairs İ with i, and I with a dotless one. Only as one letter do the four survive a change of case.
        super().__init__({ord("İ"): "i"} if folds_case else {})
        self.folds_case = folds_case

    def __missing__(self, code: int) -> str:
        parts = unicodedata.normalize("NFD", chr(code))
        self[code] = unicodedata.normalize("NFD", parts.upper().casefold()) if self.folds_case else parts
        return self[code]


@cache
def _folds(spelling: Spelling) -> _Folds:
    return _Folds(spelling.folds_case)


@cache
def _sources(spelling: Spelling) -> dict[str, str]:
    """Return the other characters that are folded to each text."""
    folds, sources = _Folds(spelling.folds_case), defaultdict[str, str](str)
    for code in range(_LAST_FOLDED + 1):
        if (fold := folds[code]) != chr(code):
            sources[fold] += chr(code)
    return dict(sources)
