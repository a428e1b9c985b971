"""Scoring a trained model on one of its splits, or on new labelled data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.schema import Config
from runner.config.sections import check_config
from runner.data.prepare import prepare_data
from runner.data.spec import Target
from runner.data.splits import ArraySplit, StreamSplit
from runner.data.targets import with_statistics
from runner.display.live.reporter import Reporter
from runner.display.terminal.evaluation import Breakdown, Evaluation
from runner.errors import UsageError, suggest
from runner.inference.inputs import read_input
from runner.inference.trained import Trained, class_names, titled
from runner.training.resume.changes import refuse_other_changes

_PERCENTILES = (50, 90, 99, 100)


def evaluate(
    trained: Trained, source: Path | None, split: str | None, overrides: Sequence[str], reporter: Reporter
) -> Evaluation:
    if source and split:
        raise UsageError("Give either INPUT or --split, not both.")
    new = read_input(source, trained, with_targets=True, overrides=overrides) if source else None
    name = str(source) if source else _split_name(split, trained.record.rows)
    reporter.stage("Loading the model")
    model = trained.model
    document = trained.document(() if new else tuple(overrides))
    with document.placing_errors():
        config = check_config(document, [], trained.record.name, reporter.note)
        examples = new.split if new else _own_split(trained, config, name, overrides)
        for note in new.notes if new else ():
            reporter.note(note)
        reporter.stage("Scoring")
        rows, breakdowns = _break_down(trained, examples)
        from runner.engine.evaluator import score_checkpoint

        metrics = score_checkpoint(model, trained.checkpoint, config, trained.spec, examples, reporter.note)
    return Evaluation(trained.record.name, name, trained.checkpoint.step, rows, metrics, breakdowns)


def _split_name(asked: str | None, splits: dict[str, Any]) -> str:
    name = {"val": "validation", "training": "train"}.get(asked or "", asked) or list(splits)[-1]
    if name not in splits:
        raise UsageError(f"The run has no {name} split. {suggest(name, splits)}")
    return name


def _own_split(trained: Trained, config: Config, name: str, overrides: Sequence[str]) -> ArraySplit | StreamSplit:
    if other := next((each for each in overrides if not each.startswith("data.")), None):
        raise UsageError(f"{other}: only the paths of data that has moved can be set here.")
    refuse_other_changes(trained.record.config, config, overrides)
    data = prepare_data(config)
    data.fingerprint.require_same(trained.record.data_fingerprint)
    split = data.splits[name]
    if isinstance(split, StreamSplit) and split.endless:
        raise UsageError("The train split never ends, so it can't be scored.")
    return split


def _break_down(trained: Trained, split: ArraySplit | StreamSplit) -> tuple[int | None, list[Breakdown]]:
    """Every labelled example counts once here, but for those with a weight of 0."""
    targets = {name: target for name, target in trained.spec.targets.items() if target.task != "custom"}
    rows = len(split) if isinstance(split, ArraySplit) else split.rows
    pairs: dict[str, list[tuple[Any, Any]]] = {name: [] for name in targets}
    for batch, predictions in trained.predict(split) if targets else ():
        for name, target in targets.items():
            pairs[name].append(
                _counted(target, np.asarray(batch["y"][name]), predictions[name].value, batch["w"].get(name))
            )
    joined = {name: [np.concatenate(side) for side in zip(*found, strict=True)] for name, found in pairs.items()}
    return rows, [_breakdown(name, targets[name], *joined[name]) for name in targets]


def _counted(target: Target, actual: Any, predicted: Any, weights: Any) -> tuple[Any, Any]:
    """With each position as a row."""
    width = () if target.task == "classification" else (target.outputs,)
    actual, predicted = actual.reshape(-1, *width), predicted.reshape(-1, *width)
    counts = np.ones(len(actual), bool) if width else actual >= 0
    if weights is not None and np.size(weights) <= len(actual):
        counts &= np.repeat(np.ravel(weights) > 0, len(actual) // np.size(weights))
    return (target.in_units(actual.astype(float)) if width else actual.astype(int))[counts], predicted[counts]


def _breakdown(name: str, target: Target, actual: Any, predicted: Any) -> Breakdown:
    from sklearn import metrics

    usual = np.array((target if target.baseline else with_statistics(target, actual, False)).baseline)
    names = class_names(target)
    if target.task == "regression":
        guess = np.broadcast_to(usual, actual.shape)
        baseline = {
            "mae": metrics.mean_absolute_error(actual, guess),
            "rmse": metrics.mean_squared_error(actual, guess) ** 0.5,
            "r2": metrics.r2_score(actual, guess) if len(actual) > 1 else float("nan"),
        }
        errors = np.percentile(np.abs(predicted - actual), _PERCENTILES, axis=0).T
        columns = ["median error", "90% within", "99% within", "largest", "mean bias"]
        table = np.c_[errors, (predicted - actual).mean(axis=0)].tolist()
        rows = dict(zip(names if target.outputs > 1 else [name or "target"], table, strict=True))
        return Breakdown(name, "the mean", {titled(name, key): value for key, value in baseline.items()}, columns, rows)
    indices = range(len(names))
    scores = metrics.precision_recall_fscore_support(actual, predicted, labels=indices, zero_division=np.nan)
    rows = {label: [*map(float, each), int(count)] for label, *each, count in zip(names, *scores, strict=True)}
    columns = ["precision", "recall", "f1", "examples"]
    if target.task == "multilabel":
        accuracy = {titled(name, "accuracy"): float((actual == (usual > 0.5)).mean())}
        return Breakdown(name, "each label's commoner value", accuracy, columns, rows)
    confusion = metrics.confusion_matrix(actual, predicted, labels=indices).tolist()
    accuracy = {titled(name, "accuracy"): float((actual == usual[0]).mean())}
    return Breakdown(name, f"the commonest class, {names[usual[0]]}", accuracy, columns, rows, confusion)
