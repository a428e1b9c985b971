"""Simpler models, fitted to a run's training rows and asked about the same examples as the run."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from runner.aliases import Array
from runner.data.spec import named
from runner.data.splits import Indices
from runner.errors import UsageError
from runner.inference.evaluate.baselines.fitting import Fitted, Predictions
from runner.inference.evaluate.examples import Part
from runner.inference.evaluate.outcomes import Outcome, Outcomes, Sample
from runner.inference.predictor import Predictor
from runner.postprocessing.held_out import HeldOut
from runner.postprocessing.threshold import fit_threshold

__all__ = ["Fitted", "predict_baselines", "require_baselines_apply"]

_BLOCK_BYTES = 2**25


@dataclass(frozen=True)
class BaselineOutcomes:
    """A baseline's answers."""

    outcomes: Outcomes
    thresholds: dict[str, float]  # its own, by target, where the run's were chosen by a metric


def require_baselines_apply(predictor: Predictor) -> None:
    """Refuse a run whose targets no linear model or tree can learn."""
    if predictor.folder.script_file.is_file():
        raise UsageError("--baselines needs the rows that the run was trained on, and runner.fit doesn't store them.")
    for target in predictor.spec.targets.values():
        if target.task == "custom":
            raise UsageError("--baselines needs classes, labels or values to predict, and this run's task is custom.")
        if target.task == "classification" and target.shape:
            raise UsageError("--baselines needs one class for each example, and this run has one for each position.")


def predict_baselines(
    parts: Sequence[Part], sample: Sample, fit: Callable[[Predictor], Fitted] | None
) -> tuple[dict[str, BaselineOutcomes], list[str]]:
    """Return the baselines on the sample's rows by name, and what the user should know about them.

    `fit` gives a model's linear baseline and trees. Without it, there are only the preprocessor's own baselines.
    """
    blocks, caveats = list[Predictions](), list[str]()
    tuning = defaultdict[str, list[dict[str, HeldOut]]](list)
    for part, positions in sample.by_part(parts):
        if fitted := fit and fit(part.predictor):
            caveats = caveats or fitted.caveats  # other folds' differ only in their numbers
            for kind, held_out in fitted.held_out.items():
                tuning[kind].append(held_out)
        size = max(1, _BLOCK_BYTES // part.examples.arrays.row_bytes)
        blocks += (_predict(part, fitted, positions[at : at + size]) for at in range(0, len(positions), size))
    answers = {}
    for kind in (kind for kind in blocks[0] if all(kind in each for each in blocks)):
        outcomes = {
            name: _in_place_of(ours, np.concatenate([each[kind][name] for each in blocks]))
            for name, ours in sample.outcomes.items()
        }
        answers[kind] = BaselineOutcomes(outcomes, _thresholds(parts[0].predictor, tuning[kind]))
    return answers, caveats


def _predict(part: Part, fitted: Fitted | None, positions: Indices) -> Predictions:
    own = part.predictor.preprocessor.baselines(part.examples.raw(positions))
    return (fitted.predict(part, positions) if fitted else {}) | {kind: named(own[kind]) for kind in own}


def _thresholds(predictor: Predictor, tuning: Sequence[dict[str, HeldOut]]) -> dict[str, float]:
    """Choose a baseline's thresholds as the run's were chosen."""
    return {
        name: fit_threshold(HeldOut.pooled([each[name] for each in tuning]), predictor.training["threshold"])
        for name in (tuning[0] if tuning else ())
    }


def _in_place_of(outcome: Outcome, predicted: Array) -> Outcome:
    """Return the model's outcome with a baseline's values or probabilities, from which the metrics decide."""
    if outcome.probabilities is None:
        return replace(outcome, predicted=predicted.reshape(outcome.predicted.shape))
    return replace(outcome, probabilities=predicted.reshape(outcome.probabilities.shape))
