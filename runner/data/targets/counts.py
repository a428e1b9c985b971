"""Telling a count, such as a number of visits, from a code or a rating with the same digits."""

import re

import numpy as np

from runner.aliases import Array
from runner.plugins.names import snake_case

_COUNT_WORDS = {"count", "counts", "cnt", "n", "nb", "num", "qty", "quantity", "visits", "claims", "orders", "clicks"}
_CODE_WORDS = {
    *("label", "labels", "class", "digit", "code", "type", "category", "id", "group", "cluster", "segment"),
    *("status", "stage", "level", "grade", "rating", "stars", "score", "quality"),
}
_FEWEST_VALUES = 4
_SMALL = 20  # the median up to which counts differ from other numbers
_THIN = 0.2  # of the commonest value's rows, at the largest value
_NOISE = 3.0  # in standard deviations


def looks_like_counts(values: Array, name: str) -> bool:
    """Whether these are whole numbers from 0 that are named like a count, or else rise to one peak and thin out."""
    words = set(re.findall(r"[a-z]+", snake_case(name).lower()))
    if not len(values) or values.min() < 0 or (values % 1).any() or words & _CODE_WORDS:
        return False
    found, rows = np.unique(values, return_counts=True)
    if len(found) < _FEWEST_VALUES or np.median(values) > _SMALL:
        return False
    thins_out = rows[-1] <= _THIN * rows.max()
    if words & _COUNT_WORDS or {"number", "of"} <= words:
        return bool(thins_out)
    # Codes are about as common as each other, or go up and down as they please.
    away_from_peak = np.where(np.arange(1, len(rows)) > rows.argmax(), 1, -1)
    has_one_peak = (np.diff(rows) * away_from_peak <= _NOISE * np.sqrt(rows[1:] + rows[:-1])).all()
    return bool(thins_out and has_one_peak and found[0] == 0 and values.mean() < found[-1] / 2)
