"""From a config to checked splits and their description."""

import contextlib
import io
import random
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from runner.config.schema import Config, DataSettings, Task
from runner.config.values import to_plain
from runner.data.array_splits import array_split, describe_inputs, leaf_name, require_same_layout
from runner.data.fingerprint import Fingerprint
from runner.data.generators import restoring
from runner.data.given_splits import (
    array_hashes,
    given_splits,
    inexact_causes,
    is_stream,
    make_splits,
    stream_notes,
    take_fingerprint,
)
from runner.data.preprocessing import preprocess
from runner.data.spec import UNNAMED, Data, DataSpec, Input, LoadContext, Target, for_target
from runner.data.splits import SPLIT_NAMES, ArraySplit, StreamSplit, aligned, is_aligned
from runner.data.splitter import Splitter
from runner.data.targets import TargetRequest, encode_target, with_statistics
from runner.data.task_check import require_task_fits_metrics
from runner.errors import DataError, bad_setting, suggest
from runner.plugins.signatures import read_signature

_QUICK_SECONDS = 2.0


@dataclass
class PreparedData:
    splits: dict[str, ArraySplit | StreamSplit]
    spec: DataSpec
    source: Data
    settings: DataSettings  # the config's, with the task and the fractions that were really used
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    notes: list[str] = field(default_factory=list)
    inexact: list[str] = field(default_factory=list)
    shuffle: bool = True  # whether arrays' rows and a PyDataset's batches come in a new order in each epoch

    @property
    def rows(self) -> dict[str, int | None]:
        return {
            name: len(split) if isinstance(split, ArraySplit) else split.rows for name, split in self.splits.items()
        }


@restoring()
def prepare_data(config: Config, context: LoadContext | None = None) -> PreparedData:
    """Load the config's source, split it, and describe it. `context` is for a run or a sweep that exists."""
    context = context or LoadContext()
    started = time.monotonic()
    splitter = Splitter(config.data)
    data = _load(config, splitter, context)
    is_quick = time.monotonic() - started < _QUICK_SECONDS
    splits = make_splits(data, config.training.batch_size, "float32")
    prepared = PreparedData(splits, DataSpec({}, {}), data, config.data, notes=list(data.notes))
    prepared.fingerprint = take_fingerprint(data, splits, _source_files(data, config))
    prepared.notes += stream_notes(splits)
    prepared.inexact, prepared.shuffle = inexact_causes(data, splits), config.training.shuffle
    if is_quick and not config.source.component.built_in:
        _check_source_repeats(prepared, config, context)
    inputs, targets = _describe(prepared, config)
    if context.stored is None:
        require_task_fits_metrics(targets, config.training)
    if data.scale is not None:
        inputs = {name: replace(each, dtype="float32") for name, each in inputs.items()}
    name = data.preprocessor.name if data.preprocessor else None
    stored = to_plain(data.preprocessing) | ({name: data.preprocessor.to_json()} if data.preprocessor else {})
    prepared.spec = DataSpec(inputs, targets, _info(data), config.model.output, data.scale, stored, name)
    if not splitter.used:
        _hold_out(prepared, splitter)
    prepared.notes += splitter.notes
    _fit_targets(prepared)
    _keep_one_copy(prepared)
    prepared.settings = replace(
        config.data,
        task=prepared.spec.task,
        validation_fraction=splitter.used["validation"],
        test_fraction=splitter.used["test"],
    )
    if config.model.output == "probabilities" and not any(target.activation for target in targets.values()):
        raise bad_setting(
            ("model", "output"), f"only a classifier gives probabilities, and the task is {prepared.spec.task}."
        )
    return prepared


def _load(config: Config, splitter: Splitter, context: LoadContext) -> Data:
    # A source that draws from the global generators then gives the same data on every resume.
    random.seed(config.data.split_seed)
    np.random.seed(config.data.split_seed)
    component = config.source.component
    parameters = read_signature(component.target).parameters
    supplied = {
        name: context if parameters[name].annotation is LoadContext else splitter for name in component.supplied
    }
    data = component.target(**supplied, **config.source.parameters)
    if not isinstance(data, Data):
        raise DataError(f"The data source {config.source.component.name!r} must return runner.Data, not {type(data)}.")
    return preprocess(data, splitter)


def _source_files(data: Data, config: Config) -> list[Path]:
    given = [value for value in config.source.parameters.values() if isinstance(value, Path) and value.is_file()]
    return [Path(file) for file in data.files or given]


def _check_source_repeats(prepared: PreparedData, config: Config, context: LoadContext) -> None:
    """Better to learn now than at the first resume that the data can't be made again."""
    hashes = array_hashes(prepared.splits)
    if not hashes:
        return
    with contextlib.redirect_stdout(io.StringIO()):
        given = given_splits(_load(config, Splitter(config.data), context))
    again = array_hashes({name: array_split(each, name) for name, each in given.items() if not is_stream(each)})
    if again != hashes:
        raise DataError(
            f"The data source {config.source.component.name!r} gives other data each time it is called, so its runs "
            "could be neither resumed nor repeated. Seed its randomness, as in np.random.default_rng(0)."
        )


def _describe(prepared: PreparedData, config: Config) -> tuple[dict[str, Input], dict[str, Target]]:
    train = prepared.splits["train"]
    if isinstance(train, StreamSplit):
        from runner.data.streams import description

        inputs = description.describe_inputs(train)
        requests = _requests(list(train.first_batches[0]["y"]), prepared.source, config)
        targets = {name: description.describe_target(train, name, each) for name, each in requests.items()}
    else:
        inputs = describe_inputs(train)
        requests = _requests(list(train.arrays["y"]), prepared.source, config)
        targets = _encode_targets(prepared.splits, train, requests)
    return inputs, targets or {UNNAMED: Target("custom", (), 0)}


def _encode_targets(
    splits: dict[str, ArraySplit | StreamSplit], train: ArraySplit, requests: dict[str, TargetRequest]
) -> dict[str, Target]:
    arrays = {name: split for name, split in splits.items() if isinstance(split, ArraySplit)}
    for name, split in arrays.items():
        require_same_layout(train, split, name)
    targets = {}
    for target, request in requests.items():
        given = {name: split.arrays["y"][target] for name, split in arrays.items()}
        targets[target], encoded = encode_target(given, request)
        if len(arrays) < len(splits) and not np.array_equal(np.ravel(encoded["train"]), np.ravel(given["train"])):
            raise DataError("Beside a tf.data split, arrays must give their classes as numbers from 0.")
        for name, split in arrays.items():
            split.arrays["y"][target] = encoded[name]
    return targets


def _requests(names: list[str], data: Data, config: Config) -> dict[str, TargetRequest]:
    asked = config.data.task
    for name in asked if isinstance(asked, dict) else ():
        if name not in names:
            raise bad_setting(
                ("data", "task", name), f"the data has no such target. {suggest(name, filter(None, names))}"
            )
    if not names and (asked or data.task or "custom") != "custom":
        raise DataError(f"The data has no targets, so its task can only be custom, not {asked or data.task}.")
    requests = {}
    for name in names:
        task = for_target(asked, name) or for_target(data.task, name)
        if task not in (None, *get_args(Task)):
            raise DataError(f"Data(task={task!r}) is unknown. {suggest(str(task), get_args(Task))}")
        requests[name] = TargetRequest(leaf_name("y", name), task, for_target(data.classes, name), config.data.positive)
    return requests


def _info(data: Data) -> dict[str, Any]:
    try:
        return dict(to_plain(data.info))
    except TypeError as error:
        raise DataError(f"Data(info=...) is stored as JSON, but {error}.") from None


def _hold_out(prepared: PreparedData, splitter: Splitter) -> None:
    train = prepared.splits["train"]
    if isinstance(train, StreamSplit):
        splitter.fractions(prepared.splits, divisible=False)
        return
    parts = splitter.divide(len(train), prepared.splits, strata=_strata(train, prepared.spec))
    merged = prepared.splits | {name: train.subset(positions) for name, positions in parts.items()}
    prepared.splits = {name: merged[name] for name in SPLIT_NAMES if name in merged}


def _fit_targets(prepared: PreparedData) -> None:
    """Learn from the training split what is usual for each target, and standardise those that ask for it."""
    train, targets = prepared.splits["train"], prepared.spec.targets
    splits = [split for split in prepared.splits.values() if isinstance(split, ArraySplit)]
    if prepared.source.scale_targets and len(splits) < len(prepared.splits):
        raise DataError("Data(scale_targets=True) needs arrays. Scale the targets of a tf.data split in its pipeline.")
    for name in train.arrays["y"] if isinstance(train, ArraySplit) else ():
        assert isinstance(train, ArraySplit)
        targets[name] = with_statistics(targets[name], train.labels(name), prepared.source.scale_targets)
        if targets[name].std:
            for arrays in {id(split.arrays): split.arrays for split in splits}.values():  # held-out splits share theirs
                arrays["y"][name] = targets[name].standardised(np.asarray(arrays["y"][name], float))


def _keep_one_copy(prepared: PreparedData) -> None:
    """Put the inputs where TensorFlow can use them as they are, and let go of the source's own arrays."""
    prepared.source = replace(prepared.source, train=(), validation=None, test=None)
    in_memory = (split for split in prepared.splits.values() if isinstance(split, ArraySplit) and split.is_in_memory)
    for inputs in {id(split.arrays): split.arrays["x"] for split in in_memory}.values():  # held-out splits share theirs
        for name, array in inputs.items():
            is_ready = prepared.source.preprocessor and array.dtype == np.float32 and is_aligned(array)
            inputs[name] = array if is_ready else aligned(array, "float32")


def _strata(train: ArraySplit, spec: DataSpec) -> Any:
    for name, target in spec.targets.items():
        if target.task == "classification" and not target.shape:
            return train.labels(name)
    return None
