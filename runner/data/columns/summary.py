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
    slices = np.array_split(np.repeat(ordered, TYPICAL_ROWS) if len(keys) < TYPICAL_ROWS else ordered, TYPICAL_ROWS)
    typical = [_representative(each) for each in slices]
    encoder = replace(encoder, seen=replace(encoder.seen, rows=len(keys), typical=tuple(typical[at] for at in places)))
    if (bins := encoder.bins(values)) is None:
        return encoder
    shares = np.bincount(bins, minlength=BINS) / len(bins)
    return replace(encoder, seen=replace(encoder.seen, shares=tuple(shares.round(4).tolist())))


def _representative(ordered: Array) -> float | None:
    """Return the value that is nearest to the mean, which keeps the weight of a long tail. None if most are missing."""
    known = ordered[~np.isnan(ordered)]
    with np.errstate(all="ignore"):
        return float(known[np.abs(known - known.mean()).argmin()]) if 2 * len(known) > len(ordered) else None


def typical_rows(features: Sequence[ColumnEncoder]) -> pl.DataFrame:
    """Return the typical rows. A column without a summary, such as a text, is empty in them."""
    columns = []
    for each in features:
        cells = [None if key is None else each.cell(key) for key in each.seen.typical or [None] * TYPICAL_ROWS]
        columns.append(pl.Series(each.column, cells, pl.Float64 if each.input_dtype == "float64" else pl.String))
    return pl.DataFrame(columns)
