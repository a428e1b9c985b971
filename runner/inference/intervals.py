"""`predict --interval`: fitting intervals to a run's held-out rows, and adding them to its predictions."""

import math
from collections.abc import Mapping
from dataclasses import replace

from runner.aliases import Array, Note, Tensor
from runner.errors import UsageError
from runner.inference.predictor import Prediction, Predictor
from runner.postprocessing.held_out import features_of
from runner.postprocessing.intervals import Intervals, fewest_rows, fit_intervals

_ROUGH = 0.04  # a margin of the true coverage beyond this gets a warning


class IntervalPredictor:
    """Gives each regression of a trained model intervals that hold `coverage` of new values."""

    def __init__(self, predictor: Predictor, coverage: float, warn: Note) -> None:
        _require_intervals_apply(predictor, coverage)
        self._predictor = predictor
        names = [name for name, target in predictor.spec.targets.items() if target.task == "regression"]
        self._intervals = {name: _fit(predictor, name, coverage, warn) for name in names}

    def added_to(
        self, predictions: dict[str, Prediction[Array]], inputs: Mapping[str, Tensor]
    ) -> dict[str, Prediction[Array]]:
        """Return a batch's predictions with their bounds."""
        predictor, rows = self._predictor, len(next(iter(predictions.values())).value)
        given = next(iter(inputs.values())).shape[0]  # more, where a batch of a fixed size was filled up
        features = [
            features_of(predictor.inputs_of(each, inputs), each.spec, given)[:rows] for each in predictor.members
        ]
        bounds = {
            name: each.around(predictions[name].value, features, predictor.weights)
            for name, each in self._intervals.items()
        }
        return predictions | {name: replace(predictions[name], **each._asdict()) for name, each in bounds.items()}


def _require_intervals_apply(predictor: Predictor, coverage: float) -> None:
    """Refuse a coverage that is no share, and a run that has no values to bound or no rows to fit to."""
    if not 0 < coverage < 1:
        raise UsageError(f"The interval is a share between 0 and 1, such as 0.9, and not {coverage:g}.")
    if not any(target.task == "regression" for target in predictor.spec.targets.values()):
        task = "; ".join(target.describe() for target in predictor.spec.targets.values())
        raise UsageError(f"An interval is for a regression, but the task is {task}.")
    if "validation" not in predictor.record.rows:
        raise UsageError("An interval is fitted to the validation rows, and the run has none.")


def _fit(predictor: Predictor, name: str, coverage: float, warn: Note) -> Intervals:
    parts = [member.held_out[name] for member in predictor.members]
    rows, values = sum(map(len, parts)), sum(int((part.weights > 0).sum()) for part in parts)
    more = "" if len(parts) > 1 else " With cross_validation, every training row counts."
    if values < (needed := fewest_rows(coverage)):
        raise UsageError(f"An interval of {coverage:g} needs {needed:,} held-out rows, and the run has {rows:,}.{more}")
    if (margin := 2 * math.sqrt(coverage * (1 - coverage) / values)) > _ROUGH:
        warn(f"The intervals rest on {rows:,} held-out rows, so their coverage may be off by {margin:.0%}.{more}")
    kept = [member.validation.error_scales.get(name) for member in predictor.members]
    return fit_intervals(parts, kept, [member.spec.targets[name] for member in predictor.members], coverage)
