"""Finding what would make a table's score mislead: copied rows, inputs that give the target away, and a time series."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.columns.base import ColumnEncoder
from runner.data.splits.copies import find_copies
from runner.tables.cells.dates import BIRTH_DATE
from runner.tables.options import quote
from runner.tables.settings import CellType

_MOST_ROWS = 5000
_LEAST_ROWS = 30
_LEAST_EVIDENCE = 12  # pairs of rows that would differ in their class by chance
_UNEXPLAINED_CLASSES = 0.03  # at most this share of what chance leaves unexplained
_UNEXPLAINED_VALUES = 0.005
_UNEXPLAINED_BY_A_SUM = 1e-6
_MOST_SUMMED_COLUMNS = 200
_LEAST_TIMES = 20
_MOST_TIMED_ROWS = 200_000  # from the start of the file


def copies_in(tables: Sequence[pl.DataFrame], features: Sequence[ColumnEncoder], y: Array) -> Indices | None:
    """Apply `find_copies` to the input columns of several files, one after the other."""
    rows = pl.concat(
        [pl.DataFrame({each.column: each.comparable(x[each.column]) for each in features}) for x in tables]
    )
    return find_copies(rows.hash_rows().to_numpy(), lambda chosen: (each.gather(chosen).to_numpy() for each in rows), y)


def find_leaks(
    kinds: Mapping[str, CellType], x: pl.DataFrame, y: Array, targets: list[str], is_class: bool, rows: Indices
) -> dict[str, str]:
    """Return each column that alone tells a target almost without error, or adds up to one, with what it does.

    `rows` are those to judge by. Copies must not be among them, since any column would tell one from another.
    """
    if len(rows) < _LEAST_ROWS:
        return {}
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _MOST_ROWS), replace=False)  # also shuffles ties
    x, leaks = x[rows], dict[str, str]()
    for target, values in zip(targets, y[rows].reshape(len(rows), -1).T, strict=True):
        # Ranks, so that a few huge values don't decide.
        scores = values if is_class else pl.Series(values).rank().to_numpy()
        telling = (name for name, kind in kinds.items() if _tells(x[name], kind, scores, is_class))
        leaks |= dict.fromkeys(telling, f"gives {quote(target)} away: it alone predicts almost every row")
        numbers = [x[name] for name, kind in kinds.items() if kind == "number" and name not in leaks]
        if not is_class and (terms := _terms_of_sum(numbers[:_MOST_SUMMED_COLUMNS], values)):
            names = " and ".join(map(quote, terms))
            leaks |= dict.fromkeys(terms, f"gives {quote(target)} away: that is a weighted sum of {names}")
    return leaks


def _tells(column: pl.Series, kind: CellType, y: Array, is_class: bool) -> bool:
    """Whether rows that are alike in the column are also alike in the target, which takes no model to find out."""
    # Near times have near values in any smooth series, and equal texts equal labels. A missing one may still tell.
    if kind in ("date", "text"):
        column = column.is_null()
    ranks = column.rank("dense").fill_null(0).to_numpy()
    order = np.argsort(ranks, kind="stable")
    ranks, y = ranks[order], y[order]
    is_pair = ranks[1:] == ranks[:-1]
    has_ties = is_pair.mean() >= 0.5
    if not has_ties and kind != "number":
        return False
    first, second = (y[:-1][is_pair], y[1:][is_pair]) if has_ties else (y[:-1], y[1:])
    if not is_class:
        return bool(np.mean((first - second) ** 2) < _UNEXPLAINED_VALUES * 2 * y.var())
    # By chance, among the rows that are paired: a class of one row, or with a value of its own, is no evidence.
    shares = np.unique(np.concatenate([first, second]), return_counts=True)[1] / (2 * len(first))
    by_chance = (1 - (shares**2).sum()) * len(first)
    borders = 0 if has_ties else min(len(shares) - 1, 0.1 * by_chance)  # where one class ends and the next begins
    return bool(by_chance >= _LEAST_EVIDENCE and (first != second).sum() - borders <= _UNEXPLAINED_CLASSES * by_chance)


def _terms_of_sum(numbers: list[pl.Series], y: Array) -> list[str]:
    """Return the columns of which the target is an exact linear function, if it is one of a few."""
    numbers = [column for column in numbers if column.null_count() < len(y) / 10]
    names = [column.name for column in numbers]
    if len(names) < 2:
        return []
    table = np.column_stack([*(column.to_numpy() for column in numbers), y])
    table = table[~np.isnan(table).any(axis=1)]
    if len(table) < max(_LEAST_ROWS, 3 * len(names)):
        return []
    with np.errstate(all="ignore"):
        scores = np.nan_to_num((table - table.mean(axis=0)) / table.std(axis=0), posinf=0, neginf=0)
    weights = np.linalg.lstsq(scores[:, :-1], scores[:, -1])[0]
    if np.mean((scores[:, :-1] @ weights - scores[:, -1]) ** 2) > _UNEXPLAINED_BY_A_SUM:
        return []
    return [name for name, weight in zip(names, weights, strict=True) if abs(weight) > 1e-3]


def find_time_column(features: list[ColumnEncoder], x: pl.DataFrame, y: Array, is_class: bool) -> str | None:
    """Return the date column along which the rows form a series, if there is one.

    Two of three signs must hold, since any table of events has a date: the file is in its order, the times are evenly
    spaced, and the target changes little from one time to the next.
    """
    target = y.reshape(len(y), -1)[:_MOST_TIMED_ROWS, 0]
    for name in (each.column for each in features if each.cells == "date" and not BIRTH_DATE.search(each.column)):
        times = x[name].head(_MOST_TIMED_ROWS).to_numpy()
        distinct = np.unique(times)
        if x[name].has_nulls() or len(distinct) < _LEAST_TIMES:
            continue
        if (
            _is_in_order(times)
            + _is_evenly_spaced(distinct)
            + _persists(target[times.argsort(kind="stable")], is_class)
            >= 2
        ):
            return name
    return None


def _is_in_order(times: Array) -> bool:
    """Whether the times rise or fall, but for a few steps back, as between one series and the next."""
    steps = np.diff(times)
    rising = (steps[steps != 0] > 0).mean()
    return bool(max(rising, 1 - rising) >= 0.9)


def _is_evenly_spaced(distinct: Array) -> bool:
    """Whether most steps are the usual one. Months differ by a tenth, and working days skip weekends."""
    steps = np.diff(distinct)
    return bool((np.abs(steps / np.median(steps) - 1) <= 0.11).mean() >= 0.75)


def _persists(y: Array, is_class: bool) -> bool:
    """Whether successive targets differ by less than half of what any two do."""
    if is_class:
        shares = np.unique(y, return_counts=True)[1] / len(y)
        return bool((y[1:] != y[:-1]).mean() < 0.5 * (1 - (shares**2).sum()))
    ranks = pl.Series(y).rank().to_numpy()
    return bool(np.mean(np.diff(ranks) ** 2) < ranks.var())
