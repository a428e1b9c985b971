"""Rows that are in both the training data and a held-out split."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.sources.table.options import Report

_LEAST_ROWS = 3
_MOST_ROWS = 20_000
# The share of held-out rows from which copies are worth a warning. Where every column has few values, different
# things often give equal rows, and a model will meet those in use too.
_SHARE_OF_FINE_ROWS, _SHARE_OF_COARSE_ROWS = 0.02, 0.5


def warn_of_overlap(splits: Mapping[str, tuple[pl.DataFrame, Array]], report: Report) -> None:
    """Warn if the test rows, or without any the validation rows, have more copies in training than chance gives."""
    name = next((name for name in ("test", "validation") if name in splits), None)
    if name is None:
        return
    train, held_out = _rows(*splits["train"]), _rows(*splits[name])
    known = train.hash_rows()
    copies = int(held_out.hash_rows().is_in(known.implode()).sum())
    if copies < max(_LEAST_ROWS, _SHARE_OF_FINE_ROWS * len(held_out)):
        return
    generator = np.random.default_rng(0)
    few = held_out[generator.permutation(len(held_out))[:_MOST_ROWS]]
    shuffled = pl.DataFrame([column.gather(generator.permutation(len(few))) for column in few])
    by_chance = int(shuffled.hash_rows().is_in(known.implode()).sum()) / len(few)
    is_fine = by_chance < 0.005 and max(column.n_unique() for column in few) >= min(100, len(few) / 2)
    if copies / len(held_out) - by_chance >= (_SHARE_OF_FINE_ROWS if is_fine else _SHARE_OF_COARSE_ROWS):
        report.warn(
            f"{copies:,} of the {len(held_out):,} {name} rows are also in the training data, so the scores will be too "
            "good. Remove the duplicates, or keep them together with data.group_by."
        )


def _rows(x: pl.DataFrame, y: Array) -> pl.DataFrame:
    columns = [*x, *map(pl.Series, y.reshape(len(y), -1).T)]
    return pl.DataFrame({str(index): column for index, column in enumerate(columns)})
