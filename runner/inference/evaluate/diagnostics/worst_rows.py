"""The examples that a model gets most wrong, with their place and cells in the user's file."""

from collections.abc import Sequence

import numpy as np

from runner.aliases import Array
from runner.data.spec import UNNAMED, Target
from runner.data.splits import ArraySplit, Indices
from runner.display import formats
from runner.inference.evaluate.examples import LabelledSplit, Part
from runner.inference.evaluate.outcomes import Entries, Sample
from runner.results.evaluation import WorstRows

_MOST_ROWS = 20
_SMALLEST_SIDE = 8
_SMALLEST = float(np.finfo(np.float32).tiny)  # so that even the surest mistakes are ranked


def worst_rows(target: Target, entries: Entries, sample: Sample, parts: Sequence[Part]) -> WorstRows:
    """Return the examples with the largest mean error. One with several positions or outputs shows its worst."""
    counts = entries.weights.reshape(len(sample.rows), -1) > 0  # [examples, entries]
    spread = 1.0 if target.activation else entries.actual.std(axis=0) + 1e-12
    errors = np.where(counts, (entries.errors(_SMALLEST) / spread).reshape(counts.shape), -np.inf)
    means = np.where(counts, errors, 0).sum(axis=1) / np.maximum(1, counts.sum(axis=1))
    ranked = np.argsort(-means, kind="stable")
    worst = ranked[counts[ranked].any(axis=1)][:_MOST_ROWS]
    findings = [_finding(target, entries, row, int(errors[row].argmax()), errors.shape[1]) for row in worst]
    titles, rows, pictures = list[str](), [], []
    for row, finding in zip(worst, findings, strict=True):
        ((part, position),) = Sample({}, sample.rows[[row]]).by_part(parts)
        origin = part.examples.origin_of(position)
        cells = origin.cells(np.arange(1)) if origin.cells else {}
        titles = [origin.unit, *finding, *cells]
        rows.append([str(origin.places[0]), *finding.values(), *(each[0] or "" for each in cells.values())])
        pictures += _pictures(part.examples, position)
    return WorstRows(titles, rows, 1 + len(findings[0]) if findings else 0, pictures)


def _finding(target: Target, entries: Entries, row: int, entry: int, per_row: int) -> dict[str, str]:
    """Return what was predicted for one entry of an example, and what was true, by title."""
    names, width = target.names, 1 if target.task == "classification" else target.outputs
    position, output = divmod(entry, width)
    at = row * (per_row // width) + position
    where = [f"position {position + 1}"] * (per_row > width) + [names[output]] * (width > 1)
    found = {"worst at": ", ".join(where)} if where else {}
    actual, predicted = (np.ravel(each[at])[output] for each in (entries.actual, entries.predicted))
    if entries.probabilities is None:
        values = {"actual": actual, "predicted": predicted, "error": predicted - actual}
        return found | {title: formats.number(float(value)) for title, value in values.items()}
    if target.task == "multilabel":
        share = formats.number(float(entries.probabilities[at, output]))
        return found | {
            "actual": "yes" if actual else "no",
            "predicted": "yes" if predicted else "no",
            "probability": share,
        }
    share = formats.number(float(entries.probabilities[at, actual]))
    return found | {"actual": names[actual], "predicted": names[predicted], "probability of actual": share}


def _pictures(examples: LabelledSplit, positions: Indices) -> list[Array]:
    """Return the examples' inputs as bytes, if they have the shape of pictures."""
    x = examples.split.take(positions)["x"].get(UNNAMED) if isinstance(examples.split, ArraySplit) else None
    if (
        x is None
        or x.ndim != 4
        or x.shape[-1] not in (1, 3)
        or min(x.shape[1:3]) < _SMALLEST_SIDE
        or x.dtype.kind not in "iuf"
    ):
        return []
    return [
        each if each.dtype == np.uint8 else (255.0 * (each - each.min()) / (np.ptp(each) or 1)).astype(np.uint8)
        for each in x
    ]
