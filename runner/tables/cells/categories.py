"""Categories: which spellings are one, and which mean that the cell is missing."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

import polars as pl

from runner.tables.cells.spelling import WITH_ZEROS, Spelling
from runner.tables.cells.text import MISSING, as_enum, by_distinct, tidy


def in_any_case(words: Iterable[str]) -> list[str]:
    """Return the words in lower case, in capitals, and with one capital."""
    return list(dict.fromkeys(spell(word) for word in words for spell in (str.lower, str.upper, str.capitalize)))


_TRUE, _FALSE = in_any_case(["true", "yes", "1"]), in_any_case(["false", "no", "0"])
_MOST_COMPARED = 1000
_SIGNS = ("-", "--", "?", ".")


def read_categories(text: pl.Series, signs: Collection[str] = ()) -> pl.Series:
    """Return the cells tidied, as an Enum, and null where missing. `signs` are marks such as `-` that count here."""
    return _read_one(text[0], tuple(signs)).alias(text.name) if len(text) == 1 else _read_many(text, signs)


@lru_cache(maxsize=4096)
def _read_one(cell: str | None, signs: tuple[str, ...]) -> pl.Series:
    """Remember single cells, which come again and again where a model is asked about one row at a time."""
    return _read_many(pl.Series([cell], dtype=pl.String), signs)


def _read_many(text: pl.Series, signs: Collection[str]) -> pl.Series:
    marks = [mark for mark in MISSING if mark not in signs]

    def read(spellings: pl.Series) -> pl.Series:
        tidied = tidy(spellings)
        present = tidied.set(tidied.str.to_lowercase().is_in(marks).fill_null(False), None)
        return as_enum(present.str.replace(WITH_ZEROS, "${1}"))

    return by_distinct(text, read)


def renamed(values: pl.Series, names: Mapping[str, str | None]) -> pl.Series:
    """Return categories with some of them under other names, or missing."""
    return by_distinct(values, lambda each: as_enum(each.replace(dict(names)))) if names else values


def respelled(values: pl.Series, names: Mapping[str, str], folds_case: bool) -> pl.Series:
    """As `renamed`, but under `folds_case` a name is found in capitals too."""
    if not names or not folds_case:
        return renamed(values, names)
    spelling = Spelling()
    by_key = {spelling.fold(name): usual for name, usual in names.items()}
    return by_distinct(values, lambda each: as_enum(spelling.fold_all(each).replace_strict(by_key, default=each)))


def distinct(values: pl.Series) -> pl.Series:
    """Return the categories that occur as text, in the order of their first appearance."""
    return values.unique(maintain_order=True).drop_nulls().cast(pl.String)


def meaningful_signs(text: pl.Series) -> tuple[str, ...]:
    """Return the marks that are values in this column: `-` beside `+`, and any of them among nothing but signs."""
    found = distinct(text)
    others = found.filter(~found.str.to_lowercase().is_in([*MISSING, "na"]))
    if len(others) and not others.str.contains(r"\w").any():
        return _SIGNS[:2] if others.str.contains("+", literal=True).any() else _SIGNS
    return _SIGNS[:2] if others.is_in(["+", "++"]).any() else ()


def without_na(values: pl.Series, folds_case: bool) -> pl.Series:
    """Take "NA" for missing, unless it stands among other two-letter codes, or is one with "Na"."""
    found = distinct(values)
    is_missing = "NA" in found and found.str.contains("^([A-Z]{2}|(?i:na))$" if folds_case else "^[A-Z]{2}$").sum() == 1
    return renamed(values, {"NA": None}) if is_missing else values


def other_cases(values: pl.Series) -> dict[str, str]:
    """Map each category that differs only in case from a commoner one to that."""
    found = distinct(values)
    keys = Spelling().fold_all(found)
    if keys.is_unique().all():
        return {}
    rows = values.drop_nulls().to_physical().unique_counts()
    ranked = pl.DataFrame({"name": found, "key": keys, "rows": rows}).sort("rows", descending=True, maintain_order=True)
    pairs = ranked.select("name", usual=pl.first("name").over("key"))
    return dict(pairs.filter(pl.col("name") != pl.col("usual")).iter_rows())


def differ_only_in_case(values: pl.Series) -> bool:
    """Whether case is all that tells the categories apart, as with the genotypes AA, Aa and aa."""
    found = distinct(values)
    return 1 < len(found) <= _MOST_COMPARED and Spelling().fold_all(found).n_unique() == 1


def look_alikes(categories: list[str], folds_case: bool) -> tuple[str, str] | None:
    """Return two categories that differ only in spacing or a final point, and so may be one."""
    first, fold = dict[str, str](), Spelling(folds_case).fold
    for category in categories[:_MOST_COMPARED]:
        key = re.sub(r"[\s_-]+(?=.)", "", fold(category)).rstrip(".")  # the grade A- is not A
        if any(map(str.isalpha, category)) and first.setdefault(key, category) != category:
            return first[key], category
    return None


def truth_spellings(categories: list[str]) -> dict[str, str]:
    """Map every spelling of true and of false to the first one among `categories`. Empty unless all of them are one."""
    sides = [_TRUE, _FALSE]
    if sorted(each.lower() for each in categories) in (["n", "y"], ["f", "t"]):  # other letters are just letters
        sides = [[*_TRUE, *"yYtT"], [*_FALSE, *"nNfF"]]
    if not set(categories) <= {*sides[0], *sides[1]}:
        return {}
    spellings: dict[str, str] = {}
    for side in sides:
        if first := next((category for category in categories if category in side), None):
            spellings |= dict.fromkeys(side, first)
    return spellings
