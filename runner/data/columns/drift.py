"""Comparing new rows with the summary of the training rows, column by column."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.columns.base import BINS, ColumnEncoder, Drift, Seen
from runner.tables.options import Report, quote

_FEWEST_ROWS = 30
_FALSE_ALARMS = 1e-4  # the share of files from the training rows' own source in which any column is named
_LEAST_MOVED = 0.1  # of the rows. Among enough of them, the smallest change is beyond chance
_LEAST_EXPECTED = 5  # rows in a bin, for the test to hold


def count_drift(features: Sequence[ColumnEncoder], drifts: Sequence[Drift], x: pl.DataFrame) -> None:
    """Add a block of new rows to what is known of each column."""
    for encoder, drift in zip(features, drifts, strict=True):
        values = x[encoder.column]
        drift.rows += len(values)
        drift.filled += values.count()
        encoder.count_drift(values, drift)
        if drift.rows >= _FEWEST_ROWS and encoder.seen.shares and (bins := encoder.bins(values)) is not None:
            drift.binned += np.bincount(bins, minlength=BINS)
            if values.dtype.is_numeric() and values.count():
                drift.medians.append(float(values.median()))  # type: ignore[arg-type]


def report_drift(features: Sequence[ColumnEncoder], drifts: Sequence[Drift], report: Report) -> None:
    """Warn once of each column that is empty, or unlike what training saw."""
    for encoder, drift in zip(features, drifts, strict=True):
        warned = len(report.warnings)
        if drift.filled:
            encoder.report_drift(drift, report)
        elif encoder.seen.missing**drift.rows < 0.01:  # else training had as many empty cells in a row by chance
            report.warn(f"The column {quote(encoder.column)} is empty in every row, unlike in training.")
        if len(report.warnings) == warned and _has_shifted(drift, encoder.seen, len(features)):
            shift = encoder.describe_shift(drift.binned / drift.binned.sum(), drift)
            report.warn(f"{encoder.column} has shifted: {shift}.")


def _has_shifted(drift: Drift, seen: Seen, columns: int) -> bool:
    """Whether the histograms differ by enough to matter, and by more than chance (a chi-squared test)."""
    if (binned := drift.binned).sum() < _FEWEST_ROWS:
        return False
    changes = binned / binned.sum() - seen.shares
    # Of numbers, the most that any one range gains or loses: a swap between neighbouring bins changes no prediction.
    moved = np.ptp(changes.cumsum()) if drift.medians else np.abs(changes).sum() / 2
    if moved < _LEAST_MOVED:
        return False
    from scipy.special import chdtrc

    counts = _merged(np.array([binned, np.multiply(seen.shares, seen.rows)]))  # [2, bins]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    chance = chdtrc(max(1, counts.shape[1] - 1), ((counts - expected) ** 2 / expected).sum())
    return bool(chance < _FALSE_ALARMS / columns)


def _merged(counts: Array) -> Array:
    """Join neighbouring bins until each can expect a few rows of the smaller sample."""
    least = _LEAST_EXPECTED * counts.sum() / counts.sum(axis=1).min()
    merged = [np.zeros(2)]
    for each in counts.T:
        merged += [np.zeros(2)] * bool(merged[-1].sum() >= least)
        merged[-1] = merged[-1] + each
    if len(merged) > 1 and merged[-1].sum() < least:
        merged[-2:] = [merged[-2] + merged[-1]]
    return np.transpose(merged)
