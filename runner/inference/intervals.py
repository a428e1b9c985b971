"""`predict --interval` and `--quantiles`: fitting them to a run's held-out rows, and adding them to predictions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from runner.aliases import Array, Note, Tensor
from runner.errors import UsageError
from runner.inference.predictor import Prediction, Predictor
from runner.postprocessing.forecast_intervals import is_forecast
from runner.postprocessing.held_out import features_of
from runner.postprocessing.intervals import Errors, around, ends_of, fewest_rows, fit_errors

_ROUGH = 0.04  # a margin of the true coverage beyond this gets a warning


class IntervalPredictor:
    """Gives each regression of a trained model an interval that holds `coverage` of new values, and `quantiles`."""

    def __init__(
        self, predictor: Predictor, coverage: float | None, warn: Note, quantiles: Sequence[float] = ()
    ) -> None:
        _require_intervals_apply(predictor, coverage, quantiles)
        self._predictor, self._quantiles = predictor, sorted(set(quantiles))
        self._ends = () if coverage is None else ends_of(coverage)
        self._levels = [*self._ends, *self._quantiles]
        is_widest = self._ends and fewest_rows(self._ends) == fewest_rows(self._levels)
        farthest = max(self._levels, key=lambda level: abs(level - 0.5))
        subject = f"An interval of {coverage:g}" if is_widest else f"The quantile {farthest:g}"
        names = [name for name, target in predictor.spec.targets.items() if target.task == "regression"]
        self._errors = {name: _fit(predictor, name, self._levels, subject, warn) for name in names}

    def added_to(
        self, predictions: dict[str, Prediction[Array]], inputs: Mapping[str, Tensor]
    ) -> dict[str, Prediction[Array]]:
        """Return a batch's predictions with their bounds and quantiles."""
        predictor, rows = self._predictor, len(next(iter(predictions.values())).value)
        given = next(iter(inputs.values())).shape[0]  # more, where a batch of a fixed size was filled up
        features = [
            features_of(predictor.inputs_of(each, inputs), each.spec, given)[:rows] for each in predictor.members
        ]
        return predictions | {
            name: self._added(predictions[name], each, features) for name, each in self._errors.items()
        }

    def _added(self, prediction: Prediction[Array], errors: Errors, features: list[Array]) -> Prediction[Array]:
        found = errors.quantiles(self._levels, prediction.value, features, self._predictor.weights)
        found = [each.astype(prediction.value.dtype) for each in found]
        if self._ends:
            prediction = replace(prediction, **around(prediction.value, *found[:2])._asdict())
        return replace(prediction, quantiles=np.stack(found[len(self._ends) :], -1)) if self._quantiles else prediction


def _require_intervals_apply(predictor: Predictor, coverage: float | None, quantiles: Sequence[float]) -> None:
    """Refuse a level that is no share, and a run that has no values to bound or no rows to fit to."""
    if coverage is not None and not 0 < coverage < 1:
        raise UsageError(f"The interval is a share between 0 and 1, such as 0.9, and not {coverage:g}.")
    for level in (each for each in quantiles if not 0 < each < 1):
        raise UsageError(f"A quantile is a share between 0 and 1, such as 0.9, and not {level:g}.")
    subject = "A quantile" if coverage is None else "An interval"
    if not any(target.task == "regression" for target in predictor.spec.targets.values()):
        task = "; ".join(target.describe() for target in predictor.spec.targets.values())
        raise UsageError(f"{subject} is for a regression, but the task is {task}.")
    if "validation" not in predictor.record.rows:
        raise UsageError(f"{subject} is fitted to the validation rows, and the run has none.")


def _fit(predictor: Predictor, name: str, levels: Sequence[float], subject: str, warn: Note) -> Errors:
    parts, forecasts = [member.held_out[name] for member in predictor.members], is_forecast(predictor.spec)
    rows, values = sum(map(len, parts)), sum(int((part.weights > 0).sum()) for part in parts)
    more = "" if len(parts) > 1 or forecasts else " With cross_validation, every training row counts."
    if values < (needed := fewest_rows(levels)) and not forecasts:  # which have their windows' own errors too
        raise UsageError(f"{subject} needs {needed:,} held-out rows, and the run has {rows:,}.{more}")
    share = (levels[-1] if len(levels) == 1 else 1 - 2 * min(min(levels), 1 - max(levels))) or 0.5
    if (margin := 2 * math.sqrt(share * (1 - share) / max(values, 1))) > _ROUGH:
        warn(f"The intervals rest on {rows:,} held-out rows, so their coverage may be off by {margin:.0%}.{more}")
    kept = [member.validation.error_scales.get(name) for member in predictor.members]
    return fit_errors(parts, kept, [member.spec.targets[name] for member in predictor.members], forecasts)
