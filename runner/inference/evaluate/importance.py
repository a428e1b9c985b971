"""Permutation importance of the user's own columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runner.aliases import Note
from runner.data.spec import named
from runner.data.splits import ArraySplit, sampled
from runner.errors import UsageError
from runner.inference.evaluate.examples import LabelledSplit, Part
from runner.inference.evaluate.outcomes import joined, outcomes_of
from runner.inference.evaluate.scorer import Scorer
from runner.results.evaluation import Importance

_PREDICTIONS = 1_000_000  # for all columns and shuffles, unless the least rows and shuffles need more
_MOST_ROWS, _FEWEST_ROWS = 10_000, 500
_MOST_SHUFFLES, _FEWEST_SHUFFLES = 5, 3
_MOST_OUTPUTS = 2**24


def column_names(part: Part) -> list[str]:
    """Return the columns that can be ranked, or refuse data that has none."""
    preprocessor = part.predictor.preprocessor
    if columns := preprocessor.input_columns(part.examples.raw(np.arange(1))):
        return list(columns)
    cause = f"this run's examples, of the shape {part.predictor.spec.input_shape}, have none"
    if not preprocessor.is_built_in:
        cause = f"the preprocessor {preprocessor.name!r} names none: it defines no input_columns(x)"
    raise UsageError(f"--importance ranks the columns of a table or a matrix, or named inputs, and {cause}.")


def rank_columns(parts: Sequence[Part], scorer: Scorer, progress: Note) -> Importance:
    """Shuffle each column in turn, and return how much worse the predictions get."""
    names, total = column_names(parts[0]), sum(len(part.examples.arrays) for part in parts)
    if total < 2:
        raise UsageError("--importance shuffles a column among the rows, so it needs at least two.")
    most = int(np.clip(_PREDICTIONS // (len(names) * _FEWEST_SHUFFLES), _FEWEST_ROWS, _MOST_ROWS))
    most = min(most, _MOST_OUTPUTS // sum(max(1, each.outputs) for each in parts[0].predictor.spec.targets.values()))
    chosen = [_Shuffler(part, max(2, most // len(parts))) for part in parts]
    rows = sum(each.rows for each in chosen)
    shuffles = int(np.clip(_PREDICTIONS // (len(names) * rows), _FEWEST_SHUFFLES, _MOST_SHUFFLES))

    def scores(column: str | None, seed: int) -> dict[str, float]:
        return scorer.scores(joined(list(outcomes_of([each.shuffled(column, seed) for each in chosen]))))

    before = scores(None, 0)
    # A regression's loss is of standardised values, while its RMSE is in the target's units.
    metric = next((name for name in ("rmse", "loss") if name in before), None)
    if metric is None:
        raise UsageError("--importance measures the rise in the loss, and this run has none.")
    rises = {}
    for number, name in enumerate(names, 1):
        progress(f"Shuffling column {number:,} of {len(names):,}")
        rises[name] = np.array([scores(name, seed)[metric] for seed in range(shuffles)]) - before[metric]
    ranked = sorted(names, key=lambda name: -rises[name].mean())
    means, spreads = ({name: float(f(rises[name])) for name in ranked} for f in (np.mean, np.std))
    return Importance(metric, means, spreads, rows, shuffles)


class _Shuffler:
    """A sample of a part's examples."""

    def __init__(self, part: Part, most: int) -> None:
        split = part.examples.arrays
        positions = sampled(len(split), most)
        self.rows = len(positions)
        self._part, self._x, self._batch = part, part.examples.raw(positions), split.take(positions)

    def shuffled(self, column: str | None, seed: int) -> Part:
        """Return the sample with one column, if any, in a random order."""
        predictor, order = self._part.predictor, np.random.default_rng(seed).permutation(self.rows)
        x = self._x if column is None else predictor.preprocessor.permute(self._x, column, order)
        arrays = self._batch | {"x": named(predictor.transform(x))}
        split = ArraySplit(arrays, np.arange(self.rows), self._part.examples.arrays.floats)
        return replace(self._part, examples=LabelledSplit(split))
