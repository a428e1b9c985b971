"""The examples to score: a run's own splits or new labelled data, both raw and as the model takes them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from runner.config.document import overridden_keys
from runner.config.schema import Config
from runner.config.sections import check_config
from runner.data.prepare import PreparedData, prepare_data
from runner.data.preprocessor import NewData
from runner.data.raw import Cells, RowOrigin, take_rows
from runner.data.spec import UNNAMED, LoadContext, named
from runner.data.splits import ArraySplit, Batch, Indices, StreamSplit
from runner.display.live.reporter import Reporter
from runner.errors import UsageError
from runner.inference.predictor import Member, Predictor
from runner.training.resume.changes import refuse_other_changes


@dataclass(frozen=True)
class LabelledSplit:
    """A split, with the raw inputs and the origin that its `rows` point into. A stream has neither."""

    split: ArraySplit | StreamSplit
    x: object = None
    origin: RowOrigin | None = None

    @classmethod
    def of_new(cls, new: NewData[object], split: ArraySplit) -> LabelledSplit:
        """Return what a preprocessor has read. Unless it tells their origin, the rows show their kept columns."""

        def kept(rows: Indices) -> Cells:
            return {name: np.array(list(cells), object)[rows].tolist() for name, cells in new.kept.items()}

        return cls(split, new.x, new.origin or replace(RowOrigin.by_position(len(split)), cells=kept))

    @property
    def count(self) -> int | None:
        """The number of examples, if it is known."""
        return len(self.split) if isinstance(self.split, ArraySplit) else self.split.rows

    @property
    def arrays(self) -> ArraySplit:
        """The split, for what needs to pick its rows."""
        if not isinstance(self.split, ArraySplit):
            raise UsageError("--baselines and --importance need arrays or rows, and this run's data is a stream.")
        return self.split

    def raw(self, positions: Indices) -> object:
        """Return the raw inputs of the examples at these positions."""
        return take_rows(self.x, self.arrays.rows[positions])

    def with_arrays(self, arrays: Batch) -> LabelledSplit:
        """Return the same examples with other arrays, which hold just their rows."""
        positions = np.arange(len(self.arrays))
        split = ArraySplit(arrays, positions, self.arrays.floats)
        return LabelledSplit(split, self.raw(positions), self.origin_of(positions))

    def origin_of(self, positions: Indices) -> RowOrigin:
        """Return where the examples at these positions come from."""
        if not isinstance(self.split, ArraySplit):
            return RowOrigin.by_position(positions.max() + 1).subset(positions)
        return (self.origin or RowOrigin.by_position(self.split.rows.max() + 1)).subset(self.split.rows[positions])


Splits = Mapping[str, LabelledSplit]


@dataclass(frozen=True)
class Part:
    """Examples with the model that answers for them. An out-of-fold score has a part for each fold."""

    predictor: Predictor
    examples: LabelledSplit


@dataclass(frozen=True)
class Extras:
    """What an evaluation is to find beyond the metrics and the breakdowns."""

    intervals: bool = False  # with the preprocessor's own baselines, which cost as little
    baselines: bool = False
    importance: bool = False
    diagnostics: bool = False  # curves and the worst rows
    by: str | None = None  # a column, for whose groups to give the metrics

    def __bool__(self) -> bool:
        return any(vars(self).values())


class OwnData:
    """Loads the data that a run, or each of its members, was trained on. `moved` are overrides of its paths."""

    def __init__(self, moved: Sequence[str], reporter: Reporter) -> None:
        if other := next((each for each in moved if not each.startswith("data.")), None):
            raise UsageError(f"{other}: only the paths of data that has moved can be set here.")
        self._moved, self._reporter = tuple(moved), reporter
        self.config, self.splits = functools.cache(self._config), functools.cache(self._splits)

    def paths_among(self, predictor: Predictor, overrides: Sequence[str]) -> list[str]:
        """Return those overrides that set a path of the run's data."""
        keyed = zip(overrides, overridden_keys(overrides), strict=True)
        return [each for each, key in keyed if key in _paths(self.config(predictor))]

    def parts(self, predictor: Predictor, split: str) -> list[Part]:
        """Return one of the run's splits. A validation row is answered by the member that has held it out."""
        members = predictor.members
        if split == "validation":
            parts = [Part(member, self.splits(member)[split]) for member in members]
            thresholds = (
                predictor.postprocessing.thresholds
            )  # those that the run decides at, in place of each one's own
            for member in members:
                member.postprocessing = replace(member.postprocessing, thresholds=thresholds)
            return parts
        if split == "train":  # the last member has all the rows, also under `order_by`
            splits = self.splits(members[-1])
            return [Part(predictor, _learned(predictor, splits[name])) for name in predictor.learned_splits]
        if predictor.shares_inputs:
            return [Part(predictor, self.splits(members[0])[split])]
        each = [self.splits(member)[split] for member in members]
        batches = [examples.arrays.take(slice(None)) for examples in each]
        inputs = predictor.joined_inputs([batch["x"] for batch in batches])
        return [Part(predictor, each[-1].with_arrays(batches[0] | {"x": inputs}))]

    def _config(self, predictor: Predictor) -> Config:
        """Return the run's config with the new paths."""
        self._reporter.stage("Loading the model")
        predictor.model  # noqa: B018  (loads the plugins that the config names)
        document = predictor.document(self._moved)
        with document.placing_errors():
            config = check_config(document, self._reporter.note)
            refuse_other_changes(predictor.record.stamped_config, config, self._moved)
        return config

    def _splits(self, predictor: Member) -> Splits:
        """Return the run's splits, or refuse data that has changed since it began."""
        config = self.config(predictor)
        self._reporter.stage("Loading the run's data")
        context = LoadContext(predictor.spec.preprocessing, progress=self._reporter.progress, keeps_raw=True)
        context = replace(context, model_files=predictor.folder.model_files())
        try:
            with config.document.placing_errors():
                data = prepare_data(config, context)
        except UsageError as error:
            for key, path in _paths(config).items():
                if not path.exists():
                    cause = f"This needs the data that the run was trained on, but there is no {path}"
                    raise UsageError(f"{cause}. If it has moved, add {key}=NEW_PATH to the command.") from error
            raise
        data.fingerprint.require_same(predictor.record.data_fingerprint)
        predictor.data = data  # which may have moved
        return {name: _with_raw(data, name) for name in data.splits}


def _learned(predictor: Predictor, examples: LabelledSplit) -> LabelledSplit:
    """Return rows that the last member has loaded, with the inputs and the targets that the whole predictor takes."""
    last = predictor.members[-1]
    if isinstance(examples.split, StreamSplit) and examples.split.endless:
        raise UsageError("The train split never ends, so it can't be scored.")
    if last is predictor:
        return examples
    if not predictor.shares_inputs and not predictor.preprocessor.learns:
        fold = predictor.members[0].folder.shown
        raise UsageError(f"The source encodes the train split anew for each fold. Evaluate a fold, such as {fold}.")
    y = {
        name: predictor.spec.targets[name].standardised(last.spec.targets[name].in_units(values))
        for name, values in examples.arrays.arrays["y"].items()
    }
    split = replace(examples.arrays, arrays=examples.arrays.arrays | {"y": y})
    if predictor.shares_inputs:
        return replace(examples, split=split)
    positions = np.arange(len(split))
    return examples.with_arrays(split.take(positions) | {"x": named(predictor.transform(examples.raw(positions)))})


def _with_raw(data: PreparedData, name: str) -> LabelledSplit:
    split, train = data.splits[name], data.splits["train"]
    if not isinstance(split, ArraySplit):
        return LabelledSplit(split)
    is_cut = isinstance(train, ArraySplit) and split.arrays is train.arrays
    given, inputs = "train" if is_cut else name, split.arrays["x"]
    return LabelledSplit(split, data.source.raw.get(given, inputs.get(UNNAMED, inputs)), data.source.origins.get(given))


def _paths(config: Config) -> dict[str, Path]:
    return {f"data.{name}": value for name, value in config.source.parameters.items() if isinstance(value, Path)}
