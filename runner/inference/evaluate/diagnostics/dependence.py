"""How the mean prediction moves when one column is set to other values (partial dependence; Friedman, 2001)."""

from collections.abc import Sequence

import numpy as np

from runner.aliases import Array, Indices
from runner.data.raw import Column, take_rows
from runner.data.spec import UNNAMED
from runner.data.splits import sampled
from runner.inference.evaluate.examples import Part
from runner.inference.evaluate.groups import EMPTY, groups_of, shown
from runner.results.evaluation import Dependence

_ROWS, _POINTS, _CATEGORIES = 150, 12, 10
_MOST_COLUMNS, _MOST_LINES = 6, 4
_ROWS_TO_RANK = 5_000  # for all the columns together
_ROWS_FOR_VALUES = 5_000


def dependences(part: Part, ranked: Sequence[str] = ()) -> list[Dependence]:
    """Return the curves of the most important columns. Unless they are `ranked`, a shuffle of each finds them."""
    x = part.examples.raw(sampled(len(part.examples.arrays), _ROWS_FOR_VALUES))
    found = part.predictor.preprocessor.input_columns(x) or {}
    columns = {name: each for name, each in found.items() if each.kind != "text" and each.values.ndim == 1}
    count = min(len(part.examples.arrays), _ROWS_FOR_VALUES)
    if not ranked:
        rows = sampled(count, int(np.clip(_ROWS_TO_RANK // max(1, len(columns)), 10, _ROWS)))
        before, others = part.predictor.numbers_for(take_rows(x, rows)), np.random.default_rng(0).permutation(rows)
        moves = {name: np.abs(_with_values(part, x, name, rows, others) - before).mean() for name in columns}
        ranked = sorted(moves, key=lambda name: -moves[name])
    names = [name for name in ranked if name in columns][:_MOST_COLUMNS]
    return [_dependence(part, x, name, columns[name], sampled(count, _ROWS)) for name in names]


def _dependence(part: Part, x: object, name: str, column: Column, rows: Indices) -> Dependence:
    if column.kind == "category":
        donors = np.array([each[0] for each in groups_of(column).values()][:_CATEGORIES])
        labels = [str(each) or EMPTY for each in column.values[donors]]
    else:
        order = np.argsort(column.values)[: max(1, np.count_nonzero(~np.isnan(column.values)))]
        donors = order[((np.arange(_POINTS) + 0.5) / _POINTS * len(order)).astype(int)]
        donors = donors[np.unique(column.values[donors], return_index=True)[1]]
        labels = [EMPTY if np.isnan(each) else shown(each, column) for each in column.values[donors]]
    found = _with_values(part, x, name, np.tile(rows, len(donors)), np.repeat(donors, len(rows)))
    means, target = found.reshape(len(donors), len(rows), -1).mean(axis=1).T, part.predictor.spec.targets[UNNAMED]
    names = target.names if len(means) > 1 else ["prediction"]
    lines = [1] if target.is_binary else np.argsort(-np.ptp(means, axis=1), kind="stable")[:_MOST_LINES]
    positions = column.values[donors] if column.kind == "number" else None
    return Dependence(name, labels, positions, {names[at]: means[at] for at in lines}, bool(target.activation))


def _with_values(part: Part, x: object, column: str, rows: Indices, donors: Indices) -> Array:
    """Return the predictions for some rows of `x`, each with one column's value from another row."""
    both = take_rows(x, np.r_[rows, donors])
    swapped = part.predictor.preprocessor.permute(both, column, np.roll(np.arange(2 * len(rows)), len(rows)))
    return part.predictor.numbers_for(take_rows(swapped, np.arange(len(rows))))
