"""Categories: which spellings are one, and which mean that the cell is missing."""

from collections.abc import Collection, Iterable

import polars as pl

from runner.data.sources.table.cells.text import MISSING, by_distinct, tidy


def in_any_case(words: Iterable[str]) -> list[str]:
    """Return the words in lower case, in capitals, and with one capital."""
    return list(dict.fromkeys(spell(word) for word in words for spell in (str.lower, str.upper, str.capitalize)))


_TRUE, _FALSE = in_any_case(["true", "yes", "1"]), in_any_case(["false", "no", "0"])
_SIGNS = ("-", "--", "?", ".")


def read_categories(text: pl.Series, signs: Collection[str] = ()) -> pl.Series:
    """Return the cells tidied, and null where missing. `signs` are marks such as `-` that are categories here."""
    marks = [mark for mark in MISSING if mark not in signs]

    def read(distinct: pl.Series) -> pl.Series:
        tidied = tidy(distinct)
        present = tidied.set(tidied.str.to_lowercase().is_in(marks).fill_null(False), None)
        return present.str.replace(r"^(-?\d+)\.0+$", "${1}")  # a spreadsheet may have turned 1 into 1.0

    return by_distinct(text, read)


def meaningful_signs(text: pl.Series) -> tuple[str, ...]:
    """Return the marks that are values in this column: `-` beside `+`, and any of them among nothing but signs."""
    distinct = tidy(text.unique()).drop_nulls()
    others = distinct.filter(~distinct.str.to_lowercase().is_in([*MISSING, "na"]))
    if len(others) and not others.str.contains(r"\w").any():
        return _SIGNS[:2] if others.str.contains("+", literal=True).any() else _SIGNS
    return _SIGNS[:2] if others.is_in(["+", "++"]).any() else ()


def without_na(values: pl.Series) -> pl.Series:
    """Take "NA" for missing, unless it stands among other two-letter codes."""
    is_na = (values == "NA").fill_null(False)
    if not is_na.any() or values.filter(~is_na).str.contains(r"^[A-Z]{2}$").any():
        return values
    return values.set(is_na, None)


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
