"""Scoring a trained model on one of its splits, or on new labelled data. Nothing here prints a result.

`examples` loads the rows, and `outcomes` gathers the model's predictions for them. `scorer` applies the run's metrics
to any predictions, which is all that `bootstrap`, `baselines` and `importance` need. `assessment` puts it together.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from runner.display.live.reporter import Reporter
from runner.errors import UsageError, suggest
from runner.inference.chat import is_chat
from runner.inference.evaluate.examples import Extras, LabelledSplit, OwnData, Part
from runner.inference.inputs import GivenRows, read_labelled
from runner.inference.predictor import Predictor
from runner.results.evaluation import Evaluation

__all__ = ["Extras", "evaluate"]

_NO_EXTRAS = Extras()


def evaluate(
    predictor: Predictor,
    source: Path | GivenRows | None,
    split: str | None,
    overrides: Sequence[str],
    reporter: Reporter,
    extras: Extras = _NO_EXTRAS,
) -> Evaluation:
    """Score a model.

    Args:
        predictor: The model.
        source: New labelled data.
        split: Without `source`, one of the run's own splits. By default the last that it has.
        overrides: KEY=VALUE settings that say how `source` is written, or where the run's data has moved.
        reporter: Shows the stages, notes and warnings.
        extras: What to find beyond the metrics and the breakdowns.
    """
    if source and split:
        raise UsageError("Give either INPUT or --split, not both.")
    name = str(source) if source else _split_name(split, predictor.record.rows)
    if is_chat(predictor):
        from runner.inference.chat.evaluation import evaluate_chat
        from runner.inference.chat.tuned import TunedModel

        return evaluate_chat(TunedModel(predictor, reporter), source, name, overrides, extras)
    moved = OwnData((), reporter).paths_among(predictor, overrides) if source else overrides
    own = OwnData(moved, reporter)
    for member in predictor.members if moved else ():
        own.splits(member)  # before a calibration looks for the data in its old place
    if source:
        dialect = [each for each in overrides if each not in moved]
        parts = [Part(predictor, LabelledSplit.of_new(*read_labelled(source, predictor, dialect, reporter)))]
    else:
        parts = own.parts(predictor, name)
    own.config(predictor)  # loads TensorFlow quietly, before the import below would
    from runner.inference.evaluate.assessment import Assessment

    evaluation = Assessment(predictor, parts, own, extras, reporter).evaluation(name)
    if extras and not source and name == "validation":
        caveat = "These rows also steered the training, so the scores may be a little better than on new rows."
        return replace(evaluation, caveats=[caveat, *evaluation.caveats])
    return evaluation


def _split_name(asked: str | None, splits: Collection[str]) -> str:
    name = {"val": "validation", "training": "train"}.get(asked or "", asked) or list(splits)[-1]
    if name not in splits:
        raise UsageError(f"The run has no {name} split. {suggest(name, splits)}")
    return name
