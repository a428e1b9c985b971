"""Choosing the next point of a search."""

import copy
import heapq
from collections.abc import Container, Mapping, Sequence

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from runner.aliases import JsonObject
from runner.config.space import Dimension, Point, Range, grid_point, size_of
from runner.config.sweep import Sweep
from runner.config.yaml_io import dump_inline

_REDRAWS = 100
_TPE_BEST, _TPE_LATEST = 25, 225


class Sampler:
    """Draws points from the space of `sweep`, by grid, at random or with TPE.

    A point depends only on the config's seed, its number and the trials before it, so a resume changes nothing.
    """

    def __init__(self, sweep: Sweep, direction: StudyDirection) -> None:
        self.sweep, self.direction = sweep, direction
        self.distributions = {key: _distribution(dimension) for key, dimension in sweep.space.items()}

    def next_point(self, earlier: Sequence[FrozenTrial], tried: Container[str]) -> Point:
        """Return the point to try after the `earlier` trials, avoiding those whose `key_of` is in `tried`."""
        space, number = self.sweep.space, len(earlier)
        if self.sweep.settings.method == "grid":  # Optuna's own grid repeats points under parallel workers
            return grid_point(space, number)
        for attempt in range(_REDRAWS):
            # Runs are deterministic, so a point that comes up again has nothing to tell.
            point = self._draw(earlier, attempt)
            if key_of(self.encode(point)) not in tried:
                return point
        untried = (grid_point(space, index) for index in range(number + 1) if size_of(space) < np.inf)
        return next((each for each in untried if key_of(self.encode(each)) not in tried), point)

    def encode(self, point: Point) -> JsonObject:
        """Return `point` as Optuna stores it, with each choice as text, since one may be a mapping."""
        space = self.sweep.space
        return {key: value if isinstance(space[key], Range) else dump_inline(value) for key, value in point.items()}

    def _draw(self, earlier: Sequence[FrozenTrial], attempt: int) -> Point:
        entropy = [int(self.sweep.document.values.get("seed", 0)), len(earlier), attempt]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        if self.sweep.settings.method == "tpe" and not attempt:
            at_random = min(10, max(4, self.sweep.total // 3))
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=at_random)
            # In a study of its own, so that the journal gets a trial with all of its values in one line.
            study = optuna.create_study(
                storage=_History(self._telling(earlier)), sampler=sampler, direction=self.direction
            )
        else:
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        drawn = study.ask(self.distributions).params
        return {key: _decode(dimension, drawn[key]) for key, dimension in self.sweep.space.items()}

    def _telling(self, earlier: Sequence[FrozenTrial]) -> list[FrozenTrial]:
        """Return the trials for TPE to learn from. It takes the best 25 for good, and weighs the latest others most."""
        old, sign = earlier[:-_TPE_LATEST], -1 if self.direction == StudyDirection.MAXIMIZE else 1
        scored = ((sign * each.values[0], each.number) for each in old if each.values)
        best = sorted(number for _, number in heapq.nsmallest(_TPE_BEST, scored))
        return [*(earlier[number] for number in best), *earlier[-_TPE_LATEST:]]


class _History(InMemoryStorage):
    """Shows `trials` to a sampler. `Study.add_trials` would copy them deeply, which takes longer than TPE itself."""

    def __init__(self, trials: Sequence[FrozenTrial]) -> None:
        super().__init__()
        self._shown = list(map(copy.copy, trials))
        for number, trial in enumerate(self._shown, 1):  # the trial that is being drawn has number 0
            trial.number = number

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._shown if states is None or trial.state in states]


def key_of(encoded: Mapping[str, object]) -> str:
    """Return a text that is the same for equal points, as `Sampler.encode` gives them."""
    return repr(sorted((key, each if isinstance(each, str) else float(str(each))) for key, each in encoded.items()))


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(list(map(dump_inline, dimension)))
    if dimension.whole:
        return IntDistribution(round(dimension.low), round(dimension.high), dimension.log, round(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


def _decode(dimension: Dimension, drawn: float | str) -> object:
    if isinstance(dimension, Range):
        return dimension.tidy(float(drawn))
    return next(choice for choice in dimension if dump_inline(choice) == drawn)
