"""Predictions for new input, as frames or as arrays."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import polars as pl

from runner.aliases import Array, Note
from runner.data.spec import Target
from runner.errors import UsageError
from runner.inference.inputs import NewInput
from runner.inference.predictor import Prediction, Predictor, titled

_UNKNOWN = Target("custom", (), 0)
_NUMBERS = {"value": "prediction", "lower": "lower", "upper": "upper"}  # a prediction's fields, and their titles


class BlockPredictor:
    """Predicts blocks of input with a trained model, with any `interval` and `quantiles`, which are shares."""

    def __init__(
        self, predictor: Predictor, interval: float | None, warn: Note, quantiles: Sequence[float] = ()
    ) -> None:
        self._predictor, self._intervals, self._levels = predictor, None, sorted(set(map(float, quantiles)))
        self.explain: Callable[[NewInput], dict[str, Array]] = lambda block: {}
        if interval is not None or self._levels:
            from runner.inference.intervals import IntervalPredictor  # which loads scikit-learn

            self._intervals = IntervalPredictor(predictor, interval, warn, self._levels)

    def explaining(self, progress: Note) -> Self:
        """Return a copy that adds each column's contribution to each prediction."""
        from runner.inference.explain import Explainer

        twin = copy.copy(self)
        twin.explain = Explainer(self._predictor, progress).columns
        return twin

    def frames(self, blocks: Iterable[NewInput]) -> Iterator[pl.DataFrame]:
        """Yield a frame for each batch: the kept columns, then each target's prediction and probabilities."""
        for block in blocks:
            kept = [pl.Series(name, cells, pl.String) for name, cells in block.kept.items()]
            start, explained = 0, self.explain(block)
            for predictions in self._batches(block):
                columns: dict[str, pl.Series] = {}
                for name, prediction in predictions.items():
                    found = _columns(self._target(name), prediction, self._levels)
                    columns |= {titled(name, title): cells for title, cells in found.items()}
                rows = len(next(iter(columns.values())))
                columns |= {title: pl.Series(each[start : start + rows]) for title, each in explained.items()}
                beside = {_apart_from(columns, each.name): each.slice(start, rows) for each in kept}
                yield pl.DataFrame(beside | columns)
                start += rows

    def arrays(self, blocks: Iterable[NewInput]) -> dict[str, Array]:
        """Return all the kept columns and predictions, by name. The first has an item for each row."""
        kept: dict[str, list[str]] = defaultdict(list)
        explained: list[dict[str, Array]] = []
        batches: list[dict[str, Prediction[Array]]] = []
        for block in blocks:
            for name, cells in block.kept.items():
                kept[name] += (cell or "" for cell in cells)
            batches += self._batches(block)
            explained.append(self.explain(block))
        arrays: dict[str, Array] = {}
        for name, first in batches[0].items():
            whole = {key: np.concatenate([getattr(batch[name], key) for batch in batches]) for key in _fields(first)}
            arrays |= {
                titled(name, title): each for title, each in _arrays(self._target(name), whole, self._levels).items()
            }
        arrays |= {title: np.concatenate([each[title] for each in explained]) for title in explained[0]}
        return {_apart_from(arrays, name): np.array(cells) for name, cells in kept.items()} | arrays

    def _batches(self, block: NewInput) -> Iterator[dict[str, Prediction[Array]]]:
        """Yield each batch's predictions. If the block has a row for each step of a sequence, so have they."""
        for batch, predictions in self._predictor.predict(block.split):
            if self._intervals:
                predictions = self._intervals.added_to(predictions, batch["x"])
            yield {name: _steps_as_rows(each) for name, each in predictions.items()} if block.rows_each else predictions

    def _target(self, name: str) -> Target:
        return self._predictor.spec.targets.get(name, _UNKNOWN)


class NoRowError(UsageError):
    """A prediction has too many axes for a table."""


def _apart_from(results: Iterable[str], kept: str) -> str:
    return f"input_{kept}" if kept in results else kept


def _fields(prediction: Prediction[Array]) -> dict[str, Array]:
    return {name: each for name, each in vars(prediction).items() if each is not None}


def _steps_as_rows(prediction: Prediction[Array]) -> Prediction[Array]:
    return Prediction(**{name: each.reshape(-1, *each.shape[2:]) for name, each in _fields(prediction).items()})


def _columns(target: Target, prediction: Prediction[Array], levels: Sequence[float]) -> dict[str, pl.Series]:
    value, names = prediction.value, target.names
    if value.ndim > (1 if target.task == "classification" else 2):
        shape = value.shape[1:]
        raise NoRowError(f"A prediction has the shape {shape}, which doesn't fit a row. Use --output FILE.npz.")
    if prediction.probabilities is None:
        numbers = {title: each.reshape(len(each), -1) for title, each in _titled(_fields(prediction), levels).items()}
        return _number_columns(numbers, names)
    if value.ndim == 1:
        labels = pl.Series(names).gather(value)
    else:
        labels = pl.Series([";".join(itertools.compress(names, row)) for row in value])
    shares = zip(names, prediction.probabilities.T, strict=True)
    return {"prediction": labels} | {f"probability_{name}": _series(column) for name, column in shares}


def _number_columns(numbers: dict[str, Array], names: list[str]) -> dict[str, pl.Series]:
    """Return the columns of [rows, values] arrays, with each value's bounds beside it."""
    width = numbers["prediction"].shape[1]
    endings = [""] if width == 1 else [f"_{name}" for name in (names if len(names) == width else range(width))]
    return {
        title + ending: _series(each[:, index])
        for index, ending in enumerate(endings)
        for title, each in numbers.items()
    }


def _series(values: Array) -> pl.Series:
    """Return a model's outputs as a column. Floats stay single, so that they are written with the fewest digits."""
    if values.dtype.kind in "OSb":  # text or truth values, from a custom task
        return pl.Series(values.astype(str))
    return pl.Series(values if values.dtype.kind in "iu" or values.dtype == np.float64 else values.astype(np.float32))


def _titled(fields: dict[str, Array], levels: Sequence[float]) -> dict[str, Array]:
    """Return a prediction's fields by their titles, with one for each quantile."""
    arrays = {_NUMBERS.get(key, key): each for key, each in fields.items()}
    if (quantiles := arrays.pop("quantiles", None)) is None:
        return arrays
    return arrays | {f"quantile_{level:.12g}": quantiles[..., index] for index, level in enumerate(levels)}


def _arrays(target: Target, fields: dict[str, Array], levels: Sequence[float]) -> dict[str, Array]:
    arrays = _titled(fields, levels)
    if target.task == "classification":
        arrays["prediction"] = np.array(target.classes)[arrays["prediction"]]
    return arrays | (
        {"classes": np.array(target.classes or range(target.outputs))} if "probabilities" in arrays else {}
    )
