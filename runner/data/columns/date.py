"""Columns of dates and times, which are read as seconds since 1970."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from types import ModuleType
from typing import Self

import numpy as np
import polars as pl

from runner.aliases import Array, Tensor
from runner.data.columns.base import Drift, Values, unmarked
from runner.data.columns.number import NumberEncoder
from runner.plugins.registry import register_column
from runner.tables.cells.dates import DAY, read_dates
from runner.tables.cells.spelling import Spelling
from runner.tables.cells.text import MISSING_AMONG_NUMBERS
from runner.tables.columns import Columns
from runner.tables.options import ReadOptions
from runner.tables.raw_table import column_key
from runner.tables.settings import TimeZone

_CYCLES = (1.0 * DAY, 7.0 * DAY, 365.2425 * DAY)
_LAST_SECOND = 2**37  # within years of four digits


@register_column("date")
@dataclass(frozen=True)
class DateEncoder(NumberEncoder):
    """Gives the time as a number, and its place in the day, the week and the year."""

    title = "Dates"
    cells = "date"

    cycles: tuple[float, ...] = ()  # the periods that the training data covers, in seconds

    def looks_like_id(self, values: pl.Series, columns: Columns) -> None:
        """Times may well be all different."""

    def note_doubts(self, values: pl.Series, columns: Columns) -> None:
        """What reads as dates is hardly anything else."""

    def fit(self, values: pl.Series) -> Self:
        known = values.drop_nulls().to_numpy()
        return replace(
            super().fit(values), cycles=tuple(each for each in _CYCLES if len(known) and _covers(known, each))
        )

    def encode(self, values: Values, ops: ModuleType) -> list[Values]:
        blocks = super().encode(values, ops)
        seconds = self.scaler.filled(values, ops) if self.cycles else values
        for period in self.cycles:
            angle = ops.expand_dims(_remainder(seconds, period, ops) * (2 * math.pi / period), -1)
            blocks += [ops.sin(angle), ops.cos(angle)]
        return blocks

    def layout(self) -> object:
        return super().layout(), self.cycles

    def bins(self, values: pl.Series) -> None:
        """New rows have new dates."""

    def _has_moved(self, drift: Drift) -> bool:
        return False  # dates that all come after the training data are what one predicts for

    def _shown(self, value: float) -> str:
        if abs(value) >= 6e10:
            return super()._shown(value)
        return f"{datetime(1970, 1, 1) + timedelta(seconds=value):%Y-%m-%d}"

    @property
    def served_dtype(self) -> str:
        return "string"

    def layers(self, x: Tensor, options: ReadOptions) -> Tensor:
        marks = read_dates(pl.Series(options.marks_of(self.column), dtype=pl.String), True, 1950, options.rules)
        zone = self._zone(options)
        return unmarked(x, marks.drop_nulls(), zone.offset if zone else None)

    def graph_parser(self, x: Tensor, options: ReadOptions) -> Tensor:
        """Read the ISO text that a SavedModel takes. An ONNX file takes seconds."""
        import tensorflow as tf

        from runner.data.columns.iso_dates import iso_seconds
        from runner.data.columns.keys import matches

        if x.dtype != tf.string:
            return x
        marks = map(Spelling().key, self.marks(options, MISSING_AMONG_NUMBERS))
        is_missing = matches(x, "|".join(map(Spelling().pattern, marks)))
        return iso_seconds(tf.where(is_missing, "", tf.strings.strip(x)), self._zone(options))

    def examples(self) -> Sequence[float | None]:
        return pl.Series(super().examples()).round().clip(-_LAST_SECOND // 8, _LAST_SECOND).to_list()

    def as_input(self, values: pl.Series, options: ReadOptions) -> Array:
        zone = self._zone(options)
        return (values - zone.offset if zone else values).to_numpy()

    def as_served(self, values: Array, options: ReadOptions) -> Array:
        from runner.data.columns.iso_dates import as_iso

        return as_iso(values, self._zone(options))

    def _zone(self, options: ReadOptions) -> TimeZone | None:
        return options.conventions.clocks.get(column_key(self.column))


def _remainder(seconds: Values, period: float, ops: ModuleType) -> Values:
    """Return `seconds` modulo `period`. For whole seconds NumPy's own gives the same bits, five times slower."""
    return seconds - np.floor(seconds / period) * period if ops is np else ops.mod(seconds, period)


def _covers(seconds: Array, period: float) -> bool:
    """Whether the dates span a period, and fall at different points of it. The first few mostly show the latter."""
    return bool(np.ptp(seconds) >= period and (np.ptp(seconds[:100] % period) or np.ptp(seconds % period)))
