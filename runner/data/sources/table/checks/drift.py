"""New rows that are unlike those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from runner.data.columns.encoding import Feature, Seen
from runner.data.columns.text import TextFeature, sample_texts
from runner.tables.options import Report, quote

_LEAST_ROWS = 10  # to speak of a column as a whole
_SIGMAS_WITHOUT_A_RANGE = 4.0
_COMPARED_CHARACTERS = 50_000


@dataclass
class _Counts:
    """One column's cells."""

    missing: int = 0
    outside: int = 0  # of the range, or of the known categories
    far: int = 0  # by more than the range is wide
    very_far: int = 0  # by over ten times that
    example: str | float | None = None
    distance: float = 0.0  # of the example, in widths of the range
    texts: list[str] = field(default_factory=list)  # a sample


class Drift:
    """Counts, block by block, the cells that are missing, unknown or out of range."""

    def __init__(self, features: list[Feature], texts: Sequence[TextFeature] = ()) -> None:
        self.columns = [(feature, _Counts()) for feature in features]
        self.texts = [(feature, _Counts()) for feature in texts]
        self.rows = 0

    def add(self, x: pl.DataFrame) -> None:
        """Count a block of input columns."""
        self.rows += x.height
        for feature, counts in self.columns:
            values = x[feature.column]
            counts.missing += values.null_count()
            if feature.kind != "category":
                _count_outliers(values, *_range(feature), counts)
            elif (is_unknown := feature.to_array(values) < 0).any():
                unknown = values.filter(is_unknown).drop_nulls()
                counts.outside += len(unknown)
                counts.example = counts.example or next(iter(unknown.head(1)), None)
        for text, counts in self.texts:
            counts.missing += x[text.column].null_count()
            counts.texts = counts.texts or sample_texts(x[text.column], _COMPARED_CHARACTERS)

    def report(self, report: Report) -> None:
        """Warn of each column that is empty, mostly unseen, or far outside what training saw."""
        for feature, counts in self.columns:
            seen, filled = feature.seen or Seen(missing=0.0), self.rows - counts.missing
            rows = f"{counts.outside:,} of {self.rows:,} rows"
            if not filled:
                self._report_empty(feature.column, seen.missing, report)
            elif feature.kind == "category" and counts.outside:
                message = (
                    f"{feature.column}: {rows} have a category that is rare or new, such as {quote(counts.example)}."
                )
                is_unusual = counts.outside / filled > max(0.5, 2 * seen.rare)
                (report.warn if is_unusual else report.note)(message)
            elif _is_out_of_range(feature, counts, filled):
                low, high, example = (_shown(each, feature) for each in (*_range(feature), counts.example))
                report.warn(
                    f"{feature.column}: {rows} lie outside what training saw, which is {low} to {high}, and as far as "
                    f"{example}. Check the column's unit; the model can only guess there."
                )
        for text, counts in self.texts:
            if counts.missing == self.rows:
                self._report_empty(text.column, text.missing, report)
            elif self.rows - counts.missing >= _LEAST_ROWS and _is_foreign(text, counts.texts):
                report.warn(
                    f"{text.column}: the texts have few words in common with those in training, such as "
                    f"{quote(counts.texts[0])}. Check the column and its language."
                )

    def _report_empty(self, column: str, missing: float, report: Report) -> None:
        if missing**self.rows < 0.01:  # else training had as many empty cells in a row by chance
            report.warn(f"The column {quote(column)} is empty in every row, unlike in training.")


def _is_foreign(feature: TextFeature, texts: list[str]) -> bool:
    """Whether a vocabulary that knew much of the training texts knows far less of these."""
    folded = feature.folded(pl.Series(texts, dtype=pl.String)).to_list()
    return any(each.known > 0.3 and each.known_in(folded) < each.known / 3 for each in feature.vocabularies)


def _range(feature: Feature) -> tuple[float, float]:
    """Return the lowest and the highest value in training. A run of format 1 stored only the mean and the spread."""
    if feature.seen and feature.seen.low is not None and feature.seen.high is not None:
        return feature.seen.low, feature.seen.high
    assert feature.scaler
    reach = _SIGMAS_WITHOUT_A_RANGE * feature.scaler.std
    return feature.scaler.mean - reach, feature.scaler.mean + reach


def _count_outliers(values: pl.Series, low: float, high: float, counts: _Counts) -> None:
    numbers = values.to_numpy()
    if not (is_outside := (numbers < low) | (numbers > high)).any():
        return
    outside = values.filter(is_outside)
    distances = (outside - outside.clip(low, high)).abs() / (high - low or 1.0)
    counts.outside += len(outside)
    counts.far += int((distances > 1).sum())
    counts.very_far += int((distances > 10).sum())
    farthest = distances.arg_max() or 0
    if distances[farthest] > counts.distance:
        counts.example, counts.distance = outside[farthest], distances[farthest]


def _is_out_of_range(feature: Feature, counts: _Counts, filled: int) -> bool:
    # Dates that all come after the training data are what one predicts for.
    has_moved = feature.kind == "number" and filled >= _LEAST_ROWS and counts.outside >= 0.9 * filled
    return bool(counts.very_far) or counts.far >= 0.1 * filled or has_moved


def _shown(value: str | float | None, feature: Feature) -> str:
    assert isinstance(value, float)
    if feature.kind == "date" and abs(value) < 6e10:
        return f"{datetime(1970, 1, 1) + timedelta(seconds=value):%Y-%m-%d}"
    return f"{value:.6g}"
