"""`predict --explain`: Shapley values over a table's raw columns (Štrumbelj and Kononenko, 2014).

A walk starts at one of the run's typical rows, and turns it into the row to explain, one column at a time. Each column
gets the mean of the changes that it made. Each typical row is walked in a random order and in its reverse, which makes
the effect of any two columns exact. The folds share the walks, so a blend costs what one of its folds does.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from runner import machine
from runner.aliases import Array, Note
from runner.data.columns.summary import typical_rows
from runner.data.sources.table.preprocessor import TablePreprocessor
from runner.data.spec import UNNAMED
from runner.errors import UsageError
from runner.inference.inputs import NewInput
from runner.inference.predictor import Predictor

_CELLS = 2**21  # in the rows that one member is given at a time
_MOST_STEPS = 2_000  # for one row. A wide table gets fewer walks
_BAR = 24


class Explainer:
    """Splits each prediction into a base and a contribution of each column. The same row always gets the same."""

    def __init__(self, predictor: Predictor, progress: Note) -> None:
        table = _table_of(predictor)
        self._target = predictor.spec.targets[UNNAMED]
        features, self._predictor, self._progress = table.encoder.features, predictor, progress
        self._columns = list(dict.fromkeys(each.source for each in features))
        self._owners = {
            each.column: self._columns.index(each.source) for each in features
        }  # a currency is its amount's
        self._typical, members = typical_rows(features), len(predictor.members)
        starts = max(members, min(self._typical.height, _MOST_STEPS // (2 * len(self._columns))))
        generator = np.random.default_rng(0)
        orders = np.array([generator.permutation(len(self._columns)) for _ in range(starts)])
        self._turns = np.stack([orders, orders.max() - orders], axis=1)  # [starts, 2, columns]: when each is changed
        self._starts = np.arange(starts) % self._typical.height
        self._done = self._known = 0  # rows

    def columns(self, block: NewInput) -> dict[str, Array]:
        """Return `base`, and each column's contribution, for a block's rows."""
        assert isinstance(block.raw, pl.DataFrame)
        self._known += block.raw.height
        shares = np.concatenate(list(self._in_parts(block.raw, self._explained(block))))
        titles = ["base", *(f"contribution_{name}" for name in self._columns)]
        return dict(zip(titles, shares.astype(np.float32).T, strict=True))

    def _explained(self, block: NewInput) -> Array:
        """Return each row's class: the positive one of two, and else the predicted one."""
        if not self._target.is_multiclass:
            return np.full(len(block.split), -1)
        return np.concatenate([each[UNNAMED].value for _, each in self._predictor.predict(block.split)])

    def _in_parts(self, x: pl.DataFrame, classes: Array) -> Iterator[Array]:
        members, weights = self._predictor.members, self._predictor.weights
        size = max(1, min(100, _CELLS * len(members) // (self._turns.size * x.width)))
        for start in range(0, x.height, size):
            rows, own = x.slice(start, size), classes[start : start + size]
            # Each member's graph is traced by its first call, which must not overlap with another.
            with ThreadPoolExecutor(machine.usable_cores() if self._done else 1) as pool:
                each = pool.map if self._done else map
                found = list(each(self._of_member, range(len(members)), [rows] * len(members), [own] * len(members)))
            yield np.average(found, axis=0, weights=weights)
            self._done += rows.height
            filled = _BAR * self._done // self._known
            self._progress(f"Explaining {'█' * filled}{'░' * (_BAR - filled)} {self._done:,} of {self._known:,} rows")

    def _of_member(self, number: int, x: pl.DataFrame, classes: Array) -> Array:
        """Return [rows, 1 + columns] by one member's share of the walks."""
        own, width = slice(number, None, len(self._predictor.members)), len(self._columns)
        turns, starts = self._turns[own].reshape(-1, width), np.repeat(self._starts[own], 2)  # by walk
        cells = pl.concat([_plain(x), self._typical.select(x.columns)])
        rows, steps = np.arange(x.height)[:, None, None], np.arange(width + 1)
        # A step that gives a column the value which it has already is not computed.
        is_new = np.zeros((x.height, len(turns), width + 1), bool)  # [rows, walks, steps]
        is_new[..., 0] = True
        for name, owner in self._owners.items():
            codes = cells[name].rank("dense").fill_null(0).to_numpy()
            is_new[:, np.arange(len(turns)), 1 + turns[:, owner]] |= codes[: x.height, None] != codes[x.height + starts]
        mixed = {}
        for name, owner in self._owners.items():
            sources = np.where(turns[:, owner, None] < steps, rows, x.height + starts[:, None])
            mixed[name] = cells[name].gather(sources[is_new])
        values = self._predictor.members[number].numbers_for(pl.DataFrame(mixed))
        values = values[is_new.cumsum().reshape(is_new.shape) - 1, classes[:, None, None]].astype(float)
        changes = np.take_along_axis(np.diff(values), turns[None], axis=2)  # [rows, walks, columns]
        return np.asarray(np.concatenate([values[..., :1], changes], axis=2).mean(axis=1))


def _table_of(predictor: Predictor) -> TablePreprocessor:
    table = predictor.preprocessor
    if not isinstance(table, TablePreprocessor):
        raise UsageError("--explain is for a run on a table, whose columns it can name.")
    target = predictor.spec.targets[UNNAMED]
    if target.task == "custom" or (target.outputs > 1 and not target.is_multiclass):
        raise UsageError(f"--explain is for one class or one value, and the task is {target.describe()}.")
    if any(not each.seen.typical for each in table.encoder.features if each.kind in ("number", "category", "date")):
        raise UsageError("--explain starts from a summary of the training rows, which this run lacks. Train it again.")
    return table


def _plain(x: pl.DataFrame) -> pl.DataFrame:
    return x.select(each.cast(pl.Float64 if each.dtype.is_numeric() else pl.String) for each in x)
