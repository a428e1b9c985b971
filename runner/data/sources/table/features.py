"""The fitted step from typed columns to a model's inputs.

The arithmetic is written once, against `ops`: NumPy for training and `predict`, keras.ops for an exported model.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from runner.data.sources.table import Kind

MISSING_CATEGORY = ""

_MOST_CATEGORIES = 256
_FEW_CATEGORIES = 20
_RARE_BELOW = 3
_LINEAR_SIGMAS = 4.0
_DAY = 86_400.0
_CYCLES = (_DAY, 7 * _DAY, 365.2425 * _DAY)


@dataclass(frozen=True)
class Scaler:
    median: float
    mean: float
    spread: float
    marks_missing: bool

    @classmethod
    def fit(cls, values: Any) -> "Scaler":
        known = values[~np.isnan(values)]
        if not len(known):
            return cls(0.0, 0.0, 1.0, False)
        return cls(float(np.median(known)), float(known.mean()), float(known.std()) or 1.0, len(known) < len(values))

    def filled(self, values: Any, ops: Any) -> Any:
        return ops.where(ops.isnan(values), ops.zeros_like(ops.nan_to_num(values)) + self.median, values)

    def apply(self, values: Any, ops: Any) -> list[Any]:
        """Standard scores that grow only logarithmically far out, so that one typo can't dominate a batch."""
        scores = (self.filled(values, ops) - self.mean) / self.spread
        near = ops.clip(scores, -_LINEAR_SIGMAS, _LINEAR_SIGMAS)
        tamed = near + ops.sign(scores) * ops.log1p(ops.abs(scores - near))
        return [tamed, ops.isnan(values)] if self.marks_missing else [tamed]


@dataclass(frozen=True)
class Feature:
    column: str
    kind: Kind
    scaler: Scaler | None = None
    cycles: tuple[float, ...] = ()  # the periods of a date that the training data covers, in seconds
    categories: tuple[str, ...] = ()  # a rare or unseen one is none of them

    @classmethod
    def fit(cls, column: str, kind: Kind, values: pl.Series) -> "Feature":
        if kind == "category":
            return cls(column, kind, categories=_common(values.fill_null(MISSING_CATEGORY)))
        numbers = values.to_numpy()
        known = numbers[~np.isnan(numbers)]
        cycles = [c for c in _CYCLES if kind == "date" and len(known) and np.ptp(known) >= c and np.ptp(known % c)]
        return cls(column, kind, Scaler.fit(numbers), tuple(cycles))

    def spellings(self) -> dict[str, int]:
        """The position of each category."""
        positions = {category: position for position, category in enumerate(self.categories)}
        return {"NA": positions[MISSING_CATEGORY]} | positions if MISSING_CATEGORY in positions else positions

    def to_array(self, values: pl.Series) -> Any:
        """What `Encoder.apply` takes: floats with NaN for missing, or positions with -1 for none."""
        if self.kind != "category":
            return values.to_numpy()
        return values.fill_null(MISSING_CATEGORY).replace_strict(self.spellings(), default=-1).to_numpy()

    def apply(self, values: Any, ops: Any) -> list[Any]:
        if self.scaler is None:
            return [ops.equal(ops.expand_dims(values, -1), np.arange(len(self.categories)))]
        parts = self.scaler.apply(values, ops)
        for period in self.cycles:
            angle = ops.mod(self.scaler.filled(values, ops), period) * (2 * math.pi / period)
            parts += [ops.sin(angle), ops.cos(angle)]
        return [ops.expand_dims(part, -1) for part in parts]


@dataclass(frozen=True)
class Encoder:
    features: list[Feature]
    gaps: list[Scaler] = field(default_factory=list)  # between successive date columns, such as a trip's duration

    @classmethod
    def fit(cls, kinds: Mapping[str, Kind], columns: Mapping[str, pl.Series]) -> "Encoder":
        encoder = cls([Feature.fit(name, kind, columns[name]) for name, kind in kinds.items()])
        dates = {name: columns[name].to_numpy() for name, kind in kinds.items() if kind == "date"}
        encoder.gaps.extend(map(Scaler.fit, encoder._gaps(dates)))
        return encoder

    def encode(self, columns: Mapping[str, pl.Series]) -> Any:
        arrays = {feature.column: feature.to_array(columns[feature.column]) for feature in self.features}
        return np.concatenate(self.apply(arrays, np), axis=1, dtype=np.float32)

    def apply(self, arrays: Mapping[str, Any], ops: Any) -> list[Any]:
        """Blocks of a row for each example, to be set side by side."""
        blocks = [block for feature in self.features for block in feature.apply(arrays[feature.column], ops)]
        gaps = (
            part for scaler, gap in zip(self.gaps, self._gaps(arrays), strict=True) for part in scaler.apply(gap, ops)
        )
        return blocks + [ops.expand_dims(part, -1) for part in gaps]

    def _gaps(self, arrays: Mapping[str, Any]) -> list[Any]:
        dates = [arrays[feature.column] for feature in self.features if feature.kind == "date"]
        return [earlier - later for earlier, later in itertools.pairwise(dates)]


def _common(values: pl.Series) -> tuple[str, ...]:
    """By frequency and then by first appearance, an order that doesn't depend on how they are spelled."""
    counted = zip(values.unique(maintain_order=True), values.unique_counts(), strict=True)
    ranked = sorted(counted, key=lambda each: -each[1])
    least = 1 if len(ranked) <= _FEW_CATEGORIES else min(_RARE_BELOW, ranked[0][1])
    return tuple(category for category, count in ranked[:_MOST_CATEGORIES] if count >= least)
