"""Scoring a trained model on one of its splits, or on new labelled data."""

from collections.abc import Collection, Sequence
from pathlib import Path

from runner.config.schema import Config
from runner.config.sections import check_config
from runner.data.prepare import prepare_data
from runner.data.spec import LoadContext
from runner.data.splits import ArraySplit, StreamSplit
from runner.display.live.reporter import Reporter
from runner.display.terminal.evaluation import Evaluation
from runner.errors import UsageError, suggest
from runner.inference.breakdown import break_down
from runner.inference.ensemble import Ensemble
from runner.inference.inputs import read_labelled
from runner.inference.trained import Trained
from runner.training.resume.changes import refuse_other_changes


def evaluate(
    trained: Trained, source: Path | None, split: str | None, overrides: Sequence[str], reporter: Reporter
) -> Evaluation:
    """Score a model.

    Args:
        trained: The model.
        source: New labelled data.
        split: Without `source`, one of the run's own splits. By default the last that it has.
        overrides: KEY=VALUE settings that say how `source` is written, or where the run's data has moved.
        reporter: Shows the stages, notes and warnings.
    """
    if source and split:
        raise UsageError("Give either INPUT or --split, not both.")
    new = read_labelled(source, trained, overrides, reporter) if source else None
    name = str(source) if source else _split_name(split, trained.record.rows)
    reporter.stage("Loading the model")
    trained.model  # noqa: B018  (loads the run's plugins, which its config needs)
    document = trained.document(() if new else tuple(overrides))
    with document.placing_errors():
        config = check_config(document, [], trained.record.name, reporter.note)
        examples = new or _own_split(trained, config, name, overrides, reporter)
        reporter.stage("Scoring")
        breakdowns = break_down(trained, examples)
        metrics = trained.score(config, examples, reporter.note)
    rows = len(examples) if isinstance(examples, ArraySplit) else examples.rows
    return Evaluation(trained.record.name, name, trained.checkpoint.step, rows, metrics, breakdowns)


def _config(trained: Trained, overrides: Sequence[str], reporter: Reporter) -> Config:
    return check_config(trained.document(tuple(overrides)), [], trained.record.name, reporter.note)


def _split_name(asked: str | None, splits: Collection[str]) -> str:
    name = {"val": "validation", "training": "train"}.get(asked or "", asked) or list(splits)[-1]
    if name not in splits:
        raise UsageError(f"The run has no {name} split. {suggest(name, splits)}")
    return name


def _own_split(
    trained: Trained, config: Config, name: str, overrides: Sequence[str], reporter: Reporter
) -> ArraySplit | StreamSplit:
    if isinstance(trained, Ensemble):
        members = trained.members[:1] if trained.shares_inputs else trained.members
        splits = [_own_split(each, _config(each, overrides, reporter), name, overrides, reporter) for each in members]
        if name != "test":
            raise UsageError(
                f"Each fold has a {name} split of its own. Evaluate a fold, such as {members[0].folder.shown}."
            )
        return trained.joined_split([each for each in splits if isinstance(each, ArraySplit)])
    if other := next((each for each in overrides if not each.startswith("data.")), None):
        raise UsageError(f"{other}: only the paths of data that has moved can be set here.")
    refuse_other_changes(trained.record.config, config, overrides)
    data = prepare_data(config, LoadContext(trained.spec.preprocessing, progress=reporter.progress))
    data.fingerprint.require_same(trained.record.data_fingerprint)
    trained.data = data  # which may have moved
    split = data.splits[name]
    if isinstance(split, StreamSplit) and split.endless:
        raise UsageError("The train split never ends, so it can't be scored.")
    return split
