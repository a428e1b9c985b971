"""The fitted step from typed columns to a model's inputs.

The arithmetic is written once, against `ops`: NumPy for training and `predict`, keras.ops for an exported model.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Annotated, Any, TypeAlias

import numpy as np
import polars as pl
import pydantic

from runner.aliases import Array
from runner.data.splits import aligned
from runner.tables.cells.categories import other_cases, renamed, respelled, truth_spellings
from runner.tables.cells.dates import DAY
from runner.tables.cells.spelling import Spelling
from runner.tables.cells.text import by_distinct
from runner.tables.settings import Kind, Rules

Values: TypeAlias = Any  # one for each row: a NumPy array or a Keras tensor, to match `ops`

MISSING_CATEGORY = ""

_MOST_CATEGORIES = 256
_FEW_CATEGORIES = 20
_RARE_BELOW = 3
_LINEAR_SIGMAS = 4.0
_CYCLES = (1.0 * DAY, 7.0 * DAY, 365.2425 * DAY)
_ROWS_IN_CACHE = 8192
_FEW_ROWS = 16  # for which calling Polars costs more than the work


@dataclass(frozen=True)
class Scaler:
    """Fills in and standardises a column of numbers."""

    median: float
    mean: float
    std: Annotated[float, pydantic.Field(alias="spread")]
    marks_missing: bool  # whether a further input says that the value was missing

    @classmethod
    def fit(cls, values: Array) -> "Scaler":
        known = values[~np.isnan(values)]
        if not len(known):
            return cls(0.0, 0.0, 1.0, False)
        # Squares of numbers such as 1e300 would overflow. Dividing by a power of two changes no digit.
        unit = 2.0 ** (math.frexp(max(known.max(), -known.min()))[1] - 1)
        unit = 1.0 if 1e-100 < unit < 1e100 else unit
        known = known if unit == 1 else known / unit
        median, mean, std = (unit * float(each) for each in (np.median(known), known.mean(), known.std()))
        return cls(median, mean, std or 1.0, len(known) < len(values))

    def filled(self, values: Values, ops: ModuleType) -> Values:
        """Return the values with the median in place of NaN."""
        # Keras would round a bare number to float32.
        median = self.median if ops is np else ops.zeros_like(ops.nan_to_num(values)) + self.median
        return ops.where(ops.isnan(values), median, values)

    def apply(self, values: Values, ops: ModuleType) -> list[Values]:
        """Return standard scores that grow only logarithmically far out, so that one typo can't dominate a batch."""
        scores = (self.filled(values, ops) - self.mean) / self.std
        near = ops.clip(scores, -_LINEAR_SIGMAS, _LINEAR_SIGMAS)
        is_tame = ops is np and np.array_equal(near, scores)  # as mostly, and the logarithm is slow
        damped = near + 0.0 if is_tame else near + ops.sign(scores) * ops.log1p(ops.abs(scores - near))
        return [damped, ops.isnan(values)] if self.marks_missing else [damped]


@dataclass(frozen=True)
class Seen:
    """What a column was like in the training split, to compare new rows with."""

    missing: float  # the share of the rows
    rare: float = 0.0  # the share of the rows with a category that has no input
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Feature:
    """How one column becomes inputs."""

    column: str
    kind: Kind
    scaler: Scaler | None = None
    cycles: tuple[float, ...] = ()  # the periods of a date that the training data covers, in seconds
    categories: tuple[str, ...] = ()  # a rare or unseen one is none of them
    signs: tuple[str, ...] = ()  # marks such as `-` that are categories here, and not missing cells
    aliases: dict[str, str] = field(default_factory=dict)  # other spellings of categories, such as 1 for True
    seen: Seen | None = None  # None in a run of format 1
    folds_case: bool = False  # whether a category is the same in capitals
    currency_of: str | None = None  # the column of amounts whose currencies this one holds

    def fit(self, values: pl.Series, rules: Rules) -> "Feature":
        """Return this feature fitted to the training split's values."""
        missing = values.null_count() / len(values)
        if self.kind == "category":
            values = self.merged(values)
            counts = _counts(values)
            truths = truth_spellings([each for each in counts if each]) if rules.truth_values else {}
            if truths:
                counts = _counts(renamed(values, truths))
            aliases = truths | {other: truths.get(usual, usual) for other, usual in self.aliases.items()}
            common = _common(counts)
            rare = 1 - sum(counts[each] for each in common) / len(values)
            return replace(self, categories=common, aliases=aliases, seen=Seen(missing, rare))
        numbers = values.to_numpy()
        known = numbers[~np.isnan(numbers)]
        if not len(known):
            return replace(self, scaler=Scaler.fit(numbers), seen=Seen(missing))
        cycles = tuple(period for period in _CYCLES if self.kind == "date" and _covers(known, period))
        seen = Seen(missing, low=float(known.min()), high=float(known.max()))
        return replace(self, scaler=Scaler.fit(numbers), cycles=cycles, seen=seen)

    def merged(self, values: pl.Series) -> pl.Series:
        """Return a column of categories with one spelling for each."""
        values = respelled(values, self.aliases, self.folds_case)
        return renamed(values, other_cases(values)) if self.folds_case else values

    @cached_property
    def positions(self) -> dict[str, int]:
        """The position of the category that each known spelling stands for, by its key."""
        fold, aliases = Spelling(self.folds_case).fold, {"NA": MISSING_CATEGORY} | self.aliases
        positions = {fold(category): position for position, category in enumerate(self.categories)}
        others = {fold(alias): positions[fold(usual)] for alias, usual in aliases.items() if fold(usual) in positions}
        return others | positions

    def to_array(self, values: pl.Series) -> Array:
        """Return what `apply` takes: floats with NaN for missing, or positions with -1 for an unknown category."""
        if self.kind != "category":
            return values.to_numpy()
        spelling, positions = Spelling(self.folds_case), self.positions
        if len(values) <= _FEW_ROWS:
            keys = (spelling.fold(each or MISSING_CATEGORY) for each in values.to_list())
            return np.array([positions.get(key, -1) for key in keys], np.int16)
        found = by_distinct(
            values, lambda each: spelling.fold_all(each).replace_strict(positions, default=-1, return_dtype=pl.Int16)
        )
        return found.fill_null(positions.get(MISSING_CATEGORY, -1)).to_numpy()

    def apply(self, values: Values, ops: ModuleType) -> list[Values]:
        """Return the column's inputs, in blocks of the shape [rows, inputs]."""
        if self.scaler is None:
            count = len(self.categories)
            if ops is np:  # four times as quick. The position -1 takes the last row, which is empty
                return [np.eye(count + 1, count, dtype=bool).take(values, axis=0)]
            return [ops.equal(ops.expand_dims(values, -1), np.arange(count, dtype="int16"))]
        parts = self.scaler.apply(values, ops)
        seconds = self.scaler.filled(values, ops) if self.cycles else values
        for period in self.cycles:
            angle = _remainder(seconds, period, ops) * (2 * math.pi / period)
            parts += [ops.sin(angle), ops.cos(angle)]
        return [ops.expand_dims(part, -1) for part in parts]


@dataclass(frozen=True)
class Encoder:
    """How all the input columns become one vector a row."""

    features: list[Feature]
    gaps: list[Scaler] = field(default_factory=list)  # between successive date columns, such as a trip's duration

    def fit(self, columns: pl.DataFrame, rules: Rules) -> "Encoder":
        """Return this encoder fitted to the training split's columns."""
        features = [feature.fit(columns[feature.column], rules) for feature in self.features]
        dates = {each.column: columns[each.column].to_numpy() for each in features if each.kind == "date"}
        return Encoder(features, [Scaler.fit(gap) for gap in self._gaps(dates)])

    def encode(self, columns: pl.DataFrame) -> Array:
        """Return the inputs as float32, of the shape [rows, inputs]."""
        arrays = {feature.column: feature.to_array(columns[feature.column]) for feature in self.features}

        def blocks(rows: slice) -> list[Array]:
            return self.apply({name: values[rows] for name, values in arrays.items()}, np)

        width = sum(block.shape[1] for block in blocks(slice(0)))
        zeros = np.broadcast_to(np.float32(0), (columns.height, width))
        encoded = aligned(zeros, "float32")  # so that training needs no copy
        for start in range(0, len(encoded), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            np.concatenate(blocks(rows), axis=1, out=encoded[rows])
        return encoded

    def apply(self, arrays: Mapping[str, Values], ops: ModuleType) -> list[Values]:
        """Return blocks of the shape [rows, inputs], to be set side by side."""
        blocks = [block for feature in self.features for block in feature.apply(arrays[feature.column], ops)]
        for scaler, gap in zip(self.gaps, self._gaps(arrays), strict=True):
            blocks += [ops.expand_dims(part, -1) for part in scaler.apply(gap, ops)]
        return blocks

    def _gaps(self, arrays: Mapping[str, Values]) -> list[Values]:
        dates = [arrays[feature.column] for feature in self.features if feature.kind == "date"]
        return [earlier - later for earlier, later in itertools.pairwise(dates)]


def _remainder(seconds: Values, period: float, ops: ModuleType) -> Values:
    """Return `seconds` modulo `period`. For whole seconds NumPy's own gives the same bits, five times slower."""
    return seconds - np.floor(seconds / period) * period if ops is np else ops.mod(seconds, period)


def _covers(seconds: Array, period: float) -> bool:
    """Whether the dates span a period, and fall at different points of it. The first few mostly show the latter."""
    return bool(np.ptp(seconds) >= period and (np.ptp(seconds[:100] % period) or np.ptp(seconds % period)))


def _counts(values: pl.Series) -> dict[str, int]:
    """Count each category, in the order of first appearance."""
    categories = values.unique(maintain_order=True).cast(pl.String).fill_null(MISSING_CATEGORY)
    return dict(zip(categories, values.to_physical().unique_counts(), strict=True))


def _common(counts: dict[str, int]) -> tuple[str, ...]:
    """Return the categories that get an input, by frequency and then first appearance, whatever their spelling."""
    ranked = sorted(counts.items(), key=lambda each: -each[1])
    least = 1 if len(ranked) <= _FEW_CATEGORIES else min(_RARE_BELOW, ranked[0][1])
    return tuple(category for category, count in ranked[:_MOST_CATEGORIES] if count >= least)
