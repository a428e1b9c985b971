"""Cutting the splits that a source doesn't bring out of its training rows."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from runner.aliases import Array
from runner.config.schema import CrossValidation, DataSettings
from runner.data.splits import SPLIT_NAMES, Indices, split_rows
from runner.errors import bad_setting

DEFAULT_FRACTION = 0.15
_FIRST_TRAINING_SHARE = 0.5  # of ordered rows; a fold with much less would weaken the folds' mean


@dataclass
class Splitter:
    """Cuts the held-out splits. A source that must know its training rows takes one as a parameter."""

    settings: DataSettings
    cross_validation: CrossValidation | None = None  # one of its folds then is the validation split
    used: dict[str, float] = field(default_factory=dict)  # the fraction of each held-out split, once it is cut
    notes: list[str] = field(default_factory=list)
    is_by_order: bool = False

    @property
    def suits_folds(self) -> bool:
        """Whether the validation rows were cut only by default, and not as the latest ones."""
        return self.settings.validation_fraction is None and bool(self.used.get("validation")) and not self.is_by_order

    @property
    def fold(self) -> int | None:
        """The fold to validate on, counted from 1. Where the config stands for all of them, the first."""
        return (self.cross_validation.fold or 1) if self.cross_validation else None

    def cuts_any(self, brought: Collection[str]) -> bool:
        """Whether any split is to be cut from the training rows."""
        return bool(self.fold) or any(replace(self, notes=[]).fractions(brought).values())

    def fractions(self, brought: Collection[str], divisible: bool = True) -> dict[str, float]:
        """Return the share of the rows to hold out for the test and for validation, and remember it in `used`."""
        if self.fold:
            self._require_room_for_folds(brought, divisible)
        fractions: dict[str, float] = {}
        for name in ("test", "validation"):
            key = f"{name}_fraction"
            asked = getattr(self.settings, key)
            if asked and name in brought:
                self.notes.append(f"data.{key} is not needed: the source brings its own {name} split.")
            elif asked and not divisible:
                raise bad_setting(("data", key), f"a tf.data split can't be divided. Give Data({name}=...) instead.")
            default = 0.0 if "validation" in brought or not divisible else DEFAULT_FRACTION
            fractions[name] = 0.0 if name in brought else default if asked is None else asked
        self.used = fractions | ({"validation": 0.0} if self.fold else {})
        return self.used

    def divide(
        self,
        rows: int,
        brought: Collection[str] = (),
        *,
        strata: Array | None = None,
        groups: Array | None = None,
        order: Array | None = None,
        originals: Indices | None = None,
    ) -> dict[str, Indices]:
        """Return each split's positions.

        `strata` stay in proportion, or `groups` stay together, or the rows that come last in `order` are held out.
        `originals` has, for each of these rows and then for any of the `brought` splits, the row that it is a copy of.
        """
        fractions = self.fractions(brought)
        self.is_by_order = order is not None
        if originals is None or not self.settings.group_copies:
            return self._divide(rows, fractions, strata, groups, order)
        own = originals[:rows]
        if groups is None and order is None:
            parts = self._divide_originals(own, fractions, strata)
        else:
            parts = self._divide(rows, fractions, strata, groups, order)
        return self._without_copies(parts, own, originals[rows:])

    def _divide(
        self, rows: int, fractions: dict[str, float], strata: Array | None, groups: Array | None, order: Array | None
    ) -> dict[str, Indices]:
        if groups is not None:
            units = np.unique(groups, return_inverse=True)[1]
            parts = _cut(np.random.default_rng(self.settings.split_seed).permutation(units.max() + 1)[units], fractions)
        elif order is not None:
            parts = _cut(-np.unique(order, return_inverse=True)[1], fractions)
        else:
            parts = split_rows(rows, fractions, self.settings.split_seed, strata)
        if not all(map(len, parts.values())):
            shares = " and ".join(f"{name}_fraction {fraction}" for name, fraction in fractions.items())
            what = f"{rows} rows" if groups is None else f"{len(np.unique(groups))} groups"
            raise bad_setting(("data", "validation_fraction"), f"{shares} leave none of {what} to train on.")
        if self.cross_validation and self.fold:
            rest, count, seed = parts["train"], self.cross_validation.folds, self.settings.split_seed
            if groups is not None:
                numbers = by_groups(groups[rest], count, seed)
            elif order is not None:
                numbers = by_order(order[rest], count)
            else:
                numbers = by_classes(np.zeros(len(rest)) if strata is None else strata[rest], count, seed)
            trains = numbers < self.fold if order is not None else numbers != self.fold
            parts |= {"validation": rest[numbers == self.fold], "train": rest[trains]}
        return parts

    def _divide_originals(
        self, originals: Indices, fractions: dict[str, float], strata: Array | None
    ) -> dict[str, Indices]:
        """Divide the originals, and let each copy follow its own."""
        first = np.flatnonzero(originals == np.arange(len(originals)))
        parts = self._divide(len(first), fractions, None if strata is None else strata[first], None, None)
        if len(parts) > 1 and (copies := len(originals) - len(first)):
            self.notes.append(f"Copies of other rows: {copies:,}. Each stays in the split of its original.")
        return {name: np.flatnonzero(np.isin(originals, first[rows])) for name, rows in parts.items()}

    def _without_copies(self, parts: dict[str, Indices], originals: Indices, brought: Indices) -> dict[str, Indices]:
        """Leave out the rows that have a copy in a later split, where groups, times or files have put them apart."""
        held_out, kept = brought, {}
        for name in (name for name in reversed(SPLIT_NAMES) if name in parts):
            is_copy = np.isin(originals[parts[name]], held_out)
            if is_copy.all():
                cause = f"every {name} row has a copy among the held-out rows, so the scores would say nothing"
                raise bad_setting(("data", "group_copies"), f"{cause}. To train all the same, set it to false.")
            if is_copy.any():
                self.notes.append(f"Left out {is_copy.sum():,} of the {name} rows, which have a held-out copy.")
            kept[name], held_out = parts[name][~is_copy], np.concatenate([held_out, originals[parts[name]]])
        return {name: kept[name] for name in parts}

    def _require_room_for_folds(self, brought: Collection[str], divisible: bool) -> None:
        if not divisible:
            raise bad_setting(("cross_validation",), "folds are cut from arrays or rows, and this data is a stream.")
        if "validation" in brought:
            fix = "Add those rows to the training data, or set cross_validation=false"
            raise bad_setting(("cross_validation",), f"the data brings a validation split of its own. {fix}.")
        if self.settings.validation_fraction:
            cause = "with cross_validation, each fold is the validation split in turn"
            raise bad_setting(("data", "validation_fraction"), f"{cause}. Remove it, or set cross_validation=false.")


def _cut(keys: Array, fractions: dict[str, float]) -> dict[str, Indices]:
    """Give the lowest keys to each fraction in turn, and never part rows with the same key."""
    parts, left = {}, np.argsort(keys, kind="stable")
    for name, fraction in fractions.items():
        if fraction:
            wanted = keys[left[: max(1, round(len(keys) * fraction))]]
            size = int(np.searchsorted(keys[left], wanted[-1], side="right")) if len(left) else 0
            parts[name], left = np.sort(left[:size]), left[size:]
    return parts | {"train": np.sort(left)}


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
