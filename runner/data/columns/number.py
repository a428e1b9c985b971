"""Columns of numbers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.columns.base import ENOUGH_ROWS, LEAST_NEW_ROWS, ColumnEncoder, Drift, Values
from runner.data.columns.category import CategoryEncoder
from runner.plugins.registry import register_column
from runner.tables.cells.text import sample
from runner.tables.columns import Columns
from runner.tables.options import Report, quote
from runner.tables.raw_table import RawTable, column_key

_LINEAR_SIGMAS = 4.0
_SCORES = (0.013, -0.71, 1.23, None, 0.42, -1.9, 6.1, -0.27, 2.3, -5.2, 0.88)  # in standard deviations from the mean
_ROWS_TO_SEE_A_COUNT = 50
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index|row)$|^unnamed)|[a-z]I[Dd]$")
# These two are matched against a name's key, which is in lower case and has no spaces or underscores.
_ROW_NUMBER_NAME = re.compile(
    r"(row|record|rec|line|serial|seq|sequence|obs|case|sr|sl|s)\.?(number|num|nr|no|names?|idx|index|id|#)\.?"
    r"|idx|nr\.?|no\.?|#|serial|\.\.\.1|level0"
)
_SAVED_INDEX_NAME = re.compile(r"unnamed:0(\.\d+)?|indexlevel\d+")
_DATE_NAME = re.compile(r"(?i)date|datum|time|(^|[\W_])(day|at|on)$")
_DAY_OF_1970, _DAY_OF_2000, _DAY_OF_2040 = 25_569, 36_526, 51_136  # as a spreadsheet counts


@dataclass(frozen=True)
class Scaler:
    """Fills in and standardises a column of numbers."""

    median: float
    mean: float
    std: float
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


@register_column("number")
@dataclass(frozen=True)
class NumberEncoder(ColumnEncoder):
    """Gives a standard score and, if training had empty cells, whether this one is."""

    title = "Numbers"

    scaler: Scaler = Scaler(0.0, 0.0, 1.0, False)

    def looks_like_id(self, values: pl.Series, columns: Columns) -> str | None:
        name, few, is_strict = self.column, sample(values), columns.options.rules.strict_layout
        if self.derived(columns) or not len(few) or not (few % 1 == 0).all():
            return None
        if is_strict and _is_saved_index(columns.table, name, few):
            return "like a saved index"
        if len(few) < ENOUGH_ROWS or not few.is_unique().all():
            return None
        steps = values.drop_nulls().sort().diff().drop_nulls()
        if not ((steps >= 1) & (steps == steps.floor())).all():
            return None
        if _ID_NAME.search(name) or (steps == 1).sum() >= 0.9 * len(steps):
            return "like an ID"
        return "like a row number" if is_strict and _ROW_NUMBER_NAME.fullmatch(column_key(name)) else None

    def note_doubts(self, values: pl.Series, columns: Columns) -> None:
        name, report, numbers = self.column, columns.options.report, sample(values).to_numpy()
        first_day = _DAY_OF_1970 if _DATE_NAME.search(name) else _DAY_OF_2000
        if first_day <= numbers.min() and numbers.max() <= _DAY_OF_2040:
            report.note(f"If {quote(name)} holds a spreadsheet's day numbers, set data.columns.{name}=date.")
        elif len(values) >= _ROWS_TO_SEE_A_COUNT and _counts_rows(values.head(1000).to_numpy()):
            fix = "If it is one, list it in data.ignore"
            report.warn(f"The input {quote(name)} grows with every row, like a row number or an ID. {fix}.")

    def derived(self, columns: Columns) -> list[ColumnEncoder]:
        if len(columns.currencies_of(self.column)) < 2:
            return []
        name = f"{self.column}_currency"
        while columns.table.find(name):
            name += "_of_amount"
        return [CategoryEncoder(name, folds_case=True, currency_of=self.column)]

    def fit(self, values: pl.Series) -> Self:
        seen = replace(self.seen, low=values.min(), high=values.max())  # type: ignore[arg-type]
        return replace(self, scaler=Scaler.fit(values.to_numpy()), seen=seen)

    def encode(self, values: Values, ops: ModuleType) -> list[Values]:
        return [ops.expand_dims(part, -1) for part in self.scaler.apply(values, ops)]

    def layout(self) -> object:
        return self.scaler.marks_missing

    def count_drift(self, values: pl.Series, drift: Drift) -> None:
        low, high, numbers = self.seen.low, self.seen.high, values.to_numpy()
        if low is None or high is None or not (is_outside := (numbers < low) | (numbers > high)).any():
            return
        outside = values.filter(is_outside)
        distances = (outside - outside.clip(low, high)).abs() / (high - low or 1.0)
        drift.outside += len(outside)
        drift.far += int((distances > 1).sum())
        drift.very_far += int((distances > 10).sum())
        farthest = distances.arg_max() or 0
        if distances[farthest] > drift.distance:
            drift.examples, drift.distance = [outside[farthest]], distances[farthest]

    def report_drift(self, drift: Drift, report: Report) -> None:
        if drift.very_far or drift.far >= 0.1 * drift.filled or self._has_moved(drift):
            low, high, example = map(self._shown, [self.seen.low or 0.0, self.seen.high or 0.0, *drift.examples])
            report.warn(
                f"{self.column}: {drift.outside:,} of {drift.rows:,} rows lie outside what training saw, which is "
                f"{low} to {high}, and as far as {example}. Check the column's unit; the model can only guess there."
            )

    def _has_moved(self, drift: Drift) -> bool:
        return drift.filled >= LEAST_NEW_ROWS and drift.outside >= 0.9 * drift.filled

    def _shown(self, value: float) -> str:
        return f"{value:.6g}"

    def examples(self) -> Sequence[float | None]:
        values = pl.Series(_SCORES, dtype=pl.Float64) * self.scaler.std + self.scaler.mean
        return values.clip(-np.finfo(float).max, np.finfo(float).max).to_list()


def _is_saved_index(table: RawTable, name: str, numbers: pl.Series) -> bool:
    """Whether whole numbers are a data frame's index. Frames that were joined repeat theirs, so few may be distinct."""
    is_first_unnamed = name in table.unnamed and name == table.cells.columns[0]
    counts_up = (numbers.diff() > 0).sum() > 0.9 * (len(numbers) - 1) or 2 * numbers.n_unique() > len(numbers)
    return bool(_SAVED_INDEX_NAME.fullmatch(column_key(name)) or (is_first_unnamed and counts_up))


def _counts_rows(numbers: Array) -> bool:
    """Whether whole numbers rise from row to row in small steps, as an index does once some rows are dropped."""
    steps = np.diff(numbers)
    return bool(((steps >= 1) & (steps % 1 == 0)).all() and (steps <= 10).sum() > len(steps) / 2)
