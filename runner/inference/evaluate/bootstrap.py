"""Bootstrap intervals for any metric, and for its difference between two models.

The rows are dealt at random into blocks, and it is the blocks that are drawn. A metric's sums are then taken once for
each block, so a resample costs the same for a million rows as for a thousand.
"""

from collections.abc import Mapping

import numpy as np

from runner.aliases import Array
from runner.data.splits import Indices
from runner.inference.evaluate.outcomes import Outcomes, Sample
from runner.inference.evaluate.scorer import Scorer
from runner.results.evaluation import CONFIDENCE, Interval, Verdict

_RESAMPLES = 1000
_AT_ONCE = 50
_MOST_BLOCKS, _FEWEST_BLOCKS = 500, 32
_MOST_SUMS = 2**23
_FEWEST_UNITS = 5
_TAILS = ((1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2)


class Bootstrap:
    """Resamples a model's outcomes, and draws the same rows for each baseline.

    Args:
        scorer: The run's metrics.
        sample: The model's outcomes.
        groups: For each row of the sample, the group that it is drawn with, if the rows aren't independent.
    """

    def __init__(self, scorer: Scorer, sample: Sample, groups: Array | None) -> None:
        self.scores = scorer.scores(sample.outcomes)
        units = np.arange(len(sample.rows)) if groups is None else np.unique(groups, return_inverse=True)[1]
        self.units = int(units.max()) + 1
        blocks = min(self.units, int(np.clip(_MOST_SUMS // max(1, scorer.state_size), _FEWEST_BLOCKS, _MOST_BLOCKS)))
        generator = np.random.default_rng(0)
        self._blocks = _rows_by_block(generator.permutation(self.units)[units] % blocks)
        self._counts = generator.multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES)  # [resamples, blocks]
        # A share of independent rows varies more than all of them, by a known factor.
        self._narrowing = np.sqrt(sample.share) if groups is None else 1.0
        self._draws = self._resample(scorer, sample.outcomes) if not self.is_too_small else {}

    @property
    def is_too_small(self) -> bool:
        """Whether there are too few rows or groups to resample."""
        return self.units < _FEWEST_UNITS

    def intervals(self, metrics: Mapping[str, float], penalty: float = 0.0) -> dict[str, Interval]:
        """Return an interval around each of the model's `metrics` that the blocks add up to.

        They don't where a metric sees more than the predictions, such as a mask, or where it is no function of sums.
        `penalty` is what the loss may hold for the weights' size, which is the same for any rows.
        """
        intervals = {}
        for name, value in metrics.items():
            if name not in self._draws or not (found := _around(value, self._draws[name][1:], self._narrowing)):
                continue
            whole, draws = self._draws[name][0], self._draws[name][1:]
            widths = 0.25 if self._narrowing == 1 else 1 / self._narrowing  # a sample's value differs by chance
            slack = (found[1] - found[0]) * widths + 1e-4 * abs(value) + 1e-6
            if min(abs(value - whole), abs(value - whole - penalty * (name == "loss"))) <= slack:
                # Centring must not push a share past 0 or 1.
                low = max(found[0], 0.0) if np.nanmin(draws) >= 0 else found[0]
                intervals[name] = (low, min(found[1], 1.0) if np.nanmax(draws) <= 1 and value <= 1 else found[1])
        return intervals

    def verdicts(self, scorer: Scorer, outcomes: Outcomes, scores: Mapping[str, float]) -> dict[str, Verdict]:
        """Compare another model with these `scores` to ours. Within the interval of the difference, they are level."""
        theirs, verdicts = self._resample(scorer, outcomes) if self._draws else {}, dict[str, Verdict]()
        for name, mode in scorer.modes.items():
            if name in theirs and name in scores:
                sign = 1 if mode == "max" else -1
                gains = sign * (theirs[name][1:] - self._draws[name][1:])
                if found := _around(sign * (scores[name] - self.scores[name]), gains, 1.0):
                    verdicts[name] = "better" if found[0] > 0 else "worse" if found[1] < 0 else "level"
        return verdicts

    def _resample(self, scorer: Scorer, outcomes: Outcomes) -> dict[str, Array]:
        """Return each metric's value for all the blocks, and then for each resample."""
        sums = scorer.sums(outcomes, self._blocks)
        counts = np.vstack([np.ones(len(self._blocks)), self._counts])
        found = [scorer.scores_of(sums.combined(each)) for each in np.array_split(counts, len(counts) // _AT_ONCE)]
        return {name: np.concatenate([each[name] for each in found]) for name in found[0]}


def _rows_by_block(block_of_row: Array) -> list[Indices]:
    return np.split(np.argsort(block_of_row, kind="stable"), np.cumsum(np.bincount(block_of_row))[:-1])


def _around(value: float, draws: Array, narrowing: float) -> Interval | None:
    """Return the draws' percentiles, moved so that their median lies on `value`.

    Resamples lack some rare classes, which shifts a mean over the classes in all of them alike.
    """
    draws = draws[np.isfinite(draws)]
    if not np.isfinite(value) or len(draws) < _RESAMPLES / 2:
        return None
    low, high = value + (np.quantile(draws, _TAILS) - np.median(draws)) * narrowing
    return float(low), float(high)
