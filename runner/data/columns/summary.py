"""A summary of the training rows that holds none of them: a few made-up typical rows, and each column's histogram."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.columns.base import BINS, TYPICAL_ROWS, ColumnEncoder

_MOST_ROWS, _MOST_CELLS = 20_000, 2_000_000


def summarised(features: Sequence[ColumnEncoder], x: pl.DataFrame) -> list[ColumnEncoder]:
    """Return fitted encoders with the summary of their columns."""
    generator, most = np.random.default_rng(0), max(1_000, min(_MOST_ROWS, _MOST_CELLS // max(1, x.width)))
    x = x if x.height <= most else x[generator.choice(x.height, most, replace=False)]
    # Random sums of the rows' ranks go together as the columns do, and yet are no row (a Gaussian copula).
    mixing = generator.normal(size=(TYPICAL_ROWS, x.height))
    return [_summarised(each, x[each.column], mixing) for each in features]


def _summarised(encoder: ColumnEncoder, values: pl.Series, mixing: Array) -> ColumnEncoder:
    if (keys := encoder.sort_keys(values)) is None:
        return encoder
    ordered = np.sort(keys)
    ranks = ordered.searchsorted(keys, "left") + ordered.searchsorted(keys, "right")
    places = (mixing @ (ranks - ranks.mean())).round(3).argsort(kind="stable").argsort()
    typical = _representatives(ordered)
    encoder = replace(encoder, seen=replace(encoder.seen, rows=len(keys), typical=tuple(typical[at] for at in places)))
    if (bins := encoder.bins(values)) is None:
        return encoder
    shares = np.bincount(bins, minlength=BINS) / len(bins)
    return replace(encoder, seen=replace(encoder.seen, shares=tuple(shares.round(4).tolist())))


def _representatives(ordered: Array) -> list[float | None]:
    """Return for each slice the value nearest its mean, which keeps a long tail's weight. None if most are missing."""
    size = -(-len(ordered) // TYPICAL_ROWS) * TYPICAL_ROWS
    slices = ordered[np.arange(size) * len(ordered) // size].reshape(TYPICAL_ROWS, -1)
    is_known = ~np.isnan(slices)
    with np.errstate(all="ignore"):
        distances = np.abs(slices - np.nansum(slices, 1, keepdims=True) / is_known.sum(1, keepdims=True))
    nearest = slices[np.arange(TYPICAL_ROWS), np.where(is_known, distances, np.inf).argmin(axis=1)]
    return [each if is_most else None for each, is_most in zip(nearest.tolist(), is_known.mean(1) > 0.5, strict=True)]


def typical_rows(features: Sequence[ColumnEncoder]) -> pl.DataFrame:
    """Return the typical rows. A column without a summary, such as a text, is empty in them."""
    columns = []
    for each in features:
        cells = [None if key is None else each.cell(key) for key in each.seen.typical or [None] * TYPICAL_ROWS]
        columns.append(pl.Series(each.column, cells, pl.Float64 if each.input_dtype == "float64" else pl.String))
    return pl.DataFrame(columns)
