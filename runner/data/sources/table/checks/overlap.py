"""Rows that are in both the training data and a held-out split."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.sources.table.cells.text import by_distinct
from runner.data.sources.table.options import Report

_LEAST_ROWS = 3
_MOST_ROWS = 20_000
_DISTINCTIVE_BYTES = 30  # two people hardly write the same text of this length
# The share of held-out rows from which copies are worth a warning. Where every column has few values, different
# things often give equal rows, and a model will meet those in use too.
_SHARE_OF_FINE_ROWS, _SHARE_OF_COARSE_ROWS = 0.02, 0.5


def warn_of_overlap(splits: Mapping[str, tuple[pl.DataFrame, Array]], report: Report) -> None:
    """Warn if the test rows, or without any the validation rows, have more copies in training than chance gives."""
    name = next((name for name in ("test", "validation") if name in splits), None)
    if name is None:
        return
    (x, y), generator = splits[name], np.random.default_rng(0)
    rows = generator.choice(len(y), min(len(y), _MOST_ROWS), replace=False)
    held_out, train = _rows(x[rows], y[rows]), _rows(*splits["train"]).hash_rows()
    copies = _count_among(held_out, train)
    least = max(_LEAST_ROWS, _SHARE_OF_FINE_ROWS * len(rows))
    if copies < least:
        return
    shuffled = pl.DataFrame([column.gather(generator.permutation(len(rows))) for column in held_out])
    by_chance = _count_among(shuffled, train) / len(rows)
    is_fine = by_chance < 0.005 and max(column.n_unique() for column in held_out) >= min(100, len(rows) / 2)
    is_beyond_chance = copies / len(rows) - by_chance >= (_SHARE_OF_FINE_ROWS if is_fine else _SHARE_OF_COARSE_ROWS)
    if is_beyond_chance or _count_among(_with_distinctive_text(held_out), train) >= least:
        share = f"{copies:,} of the" if len(rows) == len(y) else f"About {copies / len(rows):.0%} of the"
        report.warn(
            f"{share} {len(y):,} {name} rows are also in the training data, so the scores will be too good. "
            "Remove the duplicates, or keep them together with data.group_by."
        )


def _count_among(rows: pl.DataFrame, known: pl.Series) -> int:
    """Return how many rows have one of the known hashes. Only the fewer side goes into a hash table."""
    hashes = rows.hash_rows()
    return int(hashes.is_in(known.filter(known.is_in(hashes.implode())).implode()).sum())


def _with_distinctive_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.any_horizontal(False, pl.col(pl.String).str.len_bytes() >= _DISTINCTIVE_BYTES))


def _rows(x: pl.DataFrame, y: Array) -> pl.DataFrame:
    # Each file has its own codes for the categories.
    inputs = (by_distinct(column, pl.Series.hash) if column.dtype == pl.Enum else column for column in x)
    columns = [*inputs, *map(pl.Series, y.reshape(len(y), -1).T)]
    return pl.DataFrame({str(index): column for index, column in enumerate(columns)})
