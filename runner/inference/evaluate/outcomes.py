"""Predictions beside their targets, gathered in one pass and in bounded memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from runner.aliases import Array
from runner.data.spec import Target
from runner.data.splits import Indices
from runner.data.targets.soft_labels import hard_labels
from runner.inference.evaluate.examples import Part

_MOST_VALUES = 2**25  # that are kept for intervals, baselines and curves


@dataclass(frozen=True)
class Outcome:
    """One target's truth and predictions, with a row for each example. Values are in the target's units."""

    actual: Array
    predicted: Array
    probabilities: Array | None = None
    weights: Array | None = None

    @property
    def values(self) -> int:
        """How many numbers the model gave."""
        return (self.predicted if self.probabilities is None else self.probabilities).size

    def take(self, rows: Array | slice) -> Outcome:
        """Return the outcome of some rows."""
        return Outcome(**{name: each[rows] for name, each in vars(self).items() if each is not None})

    @classmethod
    def joined(cls, outcomes: Sequence[Outcome]) -> Outcome:
        """Return the rows of several outcomes as one."""
        names = [name for name, each in vars(outcomes[0]).items() if each is not None]
        return cls(**{name: np.concatenate([vars(each)[name] for each in outcomes]) for name in names})

    def by_position(self, target: Target, with_probabilities: bool = True) -> Entries:
        """Return the outcome with each position of each example as a row, and with hard labels."""
        width = () if target.task == "classification" else (target.outputs,)
        actual = hard_labels(target, self.actual).reshape(-1, *width)
        given = np.ones(1, np.float32) if self.weights is None else self.weights
        weights = np.repeat(given, actual.size // given.size).reshape(actual.shape)
        shares = (
            self.probabilities.reshape(len(actual), -1)
            if with_probabilities and self.probabilities is not None
            else None
        )
        if width:
            return Entries(actual, self.predicted.reshape(actual.shape), weights, shares)
        counts = actual >= 0  # a negative label marks a position that doesn't count
        return Entries(actual.astype(int) * counts, self.predicted.reshape(-1), weights * counts, shares)


@dataclass(frozen=True)
class Entries:
    """A target's positions. The first three arrays are [positions] for classes, and else [positions, outputs]."""

    actual: Array
    predicted: Array
    weights: Array
    probabilities: Array | None = None  # [positions, classes or labels]

    @property
    def is_finite(self) -> bool:
        """Whether any entry counts, and the model gave a number for all."""
        given = self.predicted if self.probabilities is None else self.probabilities
        return bool(self.weights.any() and np.isfinite(given).all())

    def errors(self, least: float) -> Array:
        """Return each entry's absolute error, or its log loss with `least` added to the probability."""
        if self.probabilities is None:
            return np.asarray(np.abs(self.predicted - self.actual))
        if self.actual.ndim > 1:
            right = np.where(self.actual > 0, self.probabilities, 1 - self.probabilities)
        else:
            right = self.probabilities[np.arange(len(self.actual)), self.actual]
        return np.asarray(-np.log(right + least))


Outcomes = dict[str, Outcome]  # by target


@dataclass(frozen=True)
class Sample:
    """The outcomes of all the examples or, where their outputs are too large to keep, of a random share."""

    outcomes: Outcomes
    rows: Indices  # counted through all the parts, in rising order
    share: float = 1.0

    def by_part(self, parts: Sequence[Part]) -> Iterator[tuple[Part, Indices]]:
        """Yield each part that has rows in the sample, with their positions in it."""
        starts = np.cumsum([0, *(part.examples.count or 0 for part in parts[:-1])])
        for part, start, rows in zip(
            parts, starts, np.split(self.rows, self.rows.searchsorted(starts[1:])), strict=True
        ):
            if len(rows):
                yield part, rows - start


def outcomes_of(parts: Sequence[Part]) -> Iterator[Outcomes]:
    """Predict for the parts' examples, and yield each batch's outcomes."""
    for part in parts:
        targets = part.predictor.spec.targets
        for batch, predictions in part.predictor.predict(part.examples.split):
            yield {
                name: Outcome(
                    _actual(targets[name], np.asarray(batch["y"][name])),
                    each.value,
                    each.probabilities,
                    np.asarray(batch["w"][name]) if name in batch["w"] else None,
                )
                for name, each in predictions.items()
                if name in batch["y"]
            }


def joined(batches: Sequence[Outcomes]) -> Outcomes:
    """Return the outcomes of several batches as one."""
    return {name: Outcome.joined([batch[name] for batch in batches]) for name in batches[0]}


def _actual(target: Target, y: Array) -> Array:
    return target.array_in_units(y.astype(float)) if target.task == "regression" else y


class OutcomeSampler:
    """Keeps every batch that it is given, and halves the share of the rows whenever they take too much memory."""

    def __init__(self, targets: Collection[str], most_values: int = _MOST_VALUES) -> None:
        self._targets, self._most_values = set(targets), most_values
        self._generator = np.random.default_rng(0)
        self._kept: list[tuple[Sample, Array]] = []  # each batch with a random key for each row
        self._share, self._rows, self._values = 1.0, 0, 0

    def add(self, outcomes: Outcomes) -> None:
        """Add a batch. One that lacks a row for each example of each target is skipped."""
        lengths = {len(array) for each in outcomes.values() for array in (each.actual, each.predicted)}
        if len(lengths) != 1 or set(outcomes) != self._targets:
            return
        rows = self._rows + np.arange(lengths.pop())
        self._rows += len(rows)
        self._keep(Sample(outcomes, rows), self._generator.random(len(rows)))
        while self._values > self._most_values:
            batches, self._kept, self._values, self._share = self._kept, [], 0, self._share / 2
            for batch, keys in batches:
                self._keep(batch, keys)

    def sample(self) -> Sample | None:
        """Return what was kept, or None if the batches don't fit together, as sequences of several lengths don't."""
        batches = [batch for batch, _ in self._kept]
        shapes = {
            tuple(each.predicted.shape[1:] + each.actual.shape[1:] for each in batch.outcomes.values())
            for batch in batches
        }
        if len(shapes) != 1:
            return None
        rows = np.concatenate([batch.rows for batch in batches])
        return Sample(joined([batch.outcomes for batch in batches]), rows, len(rows) / self._rows)

    def _keep(self, batch: Sample, keys: Array) -> None:
        stays = keys < self._share
        if stays.any():
            outcomes = {name: each.take(stays) for name, each in batch.outcomes.items()}
            self._kept.append((replace(batch, outcomes=outcomes, rows=batch.rows[stays]), keys[stays]))
            self._values += sum(each.values for each in outcomes.values())
