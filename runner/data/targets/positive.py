"""Which of two classes the threshold, precision and recall are about, where the config doesn't say."""

import re
from collections.abc import Sequence

_YES = {"true", "t", "yes", "y", "positive", "pos", "+", "ja", "oui", "si", "sí", "sim", "да", "wahr", "vrai"}
_NO = {"false", "f", "no", "n", "negative", "neg", "-", "nein", "non", "não", "нет", "falsch", "faux"}


def default_positive(classes: Sequence[object], rows: Sequence[float]) -> int:
    """Return the index of the class that reads as true or yes, else of the rarer one, else of the second."""
    by_name = named_positive(classes)
    return int(rows[1] <= rows[0]) if by_name is None else by_name


def named_positive(classes: Sequence[object]) -> int | None:
    """Return the index of the class that reads as true or yes, or whose opposite reads as false or no."""
    first, second = (str(label).strip().casefold() for label in classes)
    difference = _truth(second, first) - _truth(first, second)
    return int(difference > 0) if difference else None


def _truth(name: str, other: str) -> int:
    if re.fullmatch(r"\+?1(\.0*)?", name):  # beside 2, it only numbers a class
        return int(not re.fullmatch(r"[2-9][\d.]*|1[\d]+", other))
    if len(name) == 1 and name.isalpha() and other not in _YES | _NO:  # the f beside m
        return 0
    is_negated = re.fullmatch(rf"(no|not|non)[\s_-]?{re.escape(other)}|0(\.0*)?", name)
    return -1 if is_negated or name in _NO else int(name in _YES)
