"""Giving each row the number of the fold, counted from 1, in which it is held out."""

import numpy as np

from runner.aliases import Array
from runner.errors import bad_setting

_FIRST_TRAINING_SHARE = 0.5  # of ordered rows; a fold with much less would weaken the folds' mean


def by_classes(classes: Array, folds: int, seed: int) -> Array:
    """Deal the rows out at random, one class after the other, so that each fold has its share of every class."""
    _require_enough(len(classes), "rows", folds)
    return _deal(classes, folds, seed)


def by_groups(groups: Array, folds: int, seed: int) -> Array:
    """Deal whole groups out, the largest first, so that the folds are of about one size."""
    _, units, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    _require_enough(len(sizes), "groups", folds)
    return np.asarray(_deal(-sizes, folds, seed)[units])


def by_order(order: Array, folds: int) -> Array:
    """Cut the later rows into successive blocks, and give the earlier ones 0. Rows of one time stay together.

    A fold trains on all that comes before its block.
    """
    times, units = np.unique(order, return_inverse=True)
    first = max(1, min(round(len(times) * _FIRST_TRAINING_SHARE), len(times) - folds))
    _require_enough(len(times) - first, "times to validate on", folds)
    return np.where(units < first, 0, 1 + (units - first) * folds // (len(times) - first))


def _deal(keys: Array, folds: int, seed: int) -> Array:
    """Number the items 1 to `folds`, round and round, in the order of their keys. Ties are broken at random."""
    order = np.random.default_rng([seed, folds]).permutation(len(keys))
    numbers = np.empty(len(keys), int)
    numbers[order[np.argsort(keys[order], kind="stable")]] = np.arange(len(keys)) % folds + 1
    return numbers


def _require_enough(count: int, what: str, folds: int) -> None:
    if count < folds:
        raise bad_setting(("cross_validation", "folds"), f"{count} {what} are too few for {folds} folds.")
