"""What only the page shows: curves, residuals, the worst rows, and a preprocessor's own plots."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from runner.aliases import Array
from runner.data.spec import UNNAMED, Target, unnamed
from runner.data.splits import ArraySplit, Indices
from runner.display.plots.canvas import Drawing
from runner.inference.evaluate.diagnostics.curves import class_curves, residuals
from runner.inference.evaluate.diagnostics.worst_rows import worst_rows
from runner.inference.evaluate.examples import Part
from runner.inference.evaluate.outcomes import Sample
from runner.inference.predictor import Prediction
from runner.results.evaluation import Diagnostics


def diagnose(targets: Mapping[str, Target], sample: Sample, parts: Sequence[Part]) -> dict[str, Diagnostics]:
    """Return the curves or residuals, and the worst rows, of each of these targets."""
    found = {}
    for name, target in targets.items():
        entries = sample.outcomes[name].by_position(target)
        if entries.is_finite:
            found[name] = Diagnostics(
                class_curves(target, entries) if target.activation else None,
                [] if target.activation else residuals(name, target, entries),
                worst_rows(target, entries, sample, parts),
            )
    return found


def own_plots(sample: Sample, parts: Sequence[Part]) -> Mapping[str, Drawing]:
    """Return the preprocessor's figures of the last part."""
    *_, (part, positions) = sample.by_part(parts)
    preprocessor = part.predictor.preprocessor
    if not any(map(preprocessor.defines, ("plots", "interval_plots"))) or not isinstance(
        part.examples.split, ArraySplit
    ):
        return {}  # without gathering the raw inputs, which may be all of a folder's pictures
    outcomes = {name: each.take(slice(-len(positions), None)) for name, each in sample.outcomes.items()}
    actual = unnamed({name: each.actual for name, each in outcomes.items()})
    predicted = unnamed({name: each.predicted for name, each in outcomes.items()})
    x, bounds = part.examples.raw(positions), partial(_bounds, part, positions, predicted)
    return {**preprocessor.interval_plots(x, predicted, bounds), **preprocessor.plots(x, actual, predicted)}


def _bounds(part: Part, positions: Indices, predicted: Array, rows: Indices) -> tuple[Array, Array] | None:
    from runner.inference.intervals import IntervalPredictor

    if "validation" not in part.predictor.record.rows:
        return None
    intervals, inputs = (
        IntervalPredictor(part.predictor, 0.9, lambda text: None),
        part.examples.arrays.take(positions[rows]),
    )
    found = intervals.added_to({UNNAMED: Prediction(predicted[rows])}, inputs["x"])[UNNAMED]
    return np.asarray(found.lower), np.asarray(found.upper)
