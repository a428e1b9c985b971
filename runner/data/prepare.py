"""From a config to checked splits and their description."""

import contextlib
import io
import random
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from runner.config.schema import Config, Task
from runner.config.values import to_plain
from runner.data.array_splits import array_split, leaf_name, require_same_layout
from runner.data.fingerprint import Fingerprint, hash_arrays, hash_files
from runner.data.spec import ONLY, Data, DataSpec, Input, Target, for_target
from runner.data.splits import SPLIT_NAMES, ArraySplit, StreamSplit, leaves, split_rows
from runner.data.targets import TargetRequest, encode_target
from runner.errors import DataError, bad_setting, suggest

DEFAULT_FRACTION = 0.15
_QUICK_SECONDS = 2.0


@dataclass
class PreparedData:
    splits: dict[str, ArraySplit | StreamSplit]
    spec: DataSpec
    source: Data
    fingerprint: Fingerprint
    notes: list[str] = field(default_factory=list)
    inexact: list[str] = field(default_factory=list)

    @property
    def rows(self) -> dict[str, int | None]:
        return {
            name: len(split) if isinstance(split, ArraySplit) else split.rows for name, split in self.splits.items()
        }


def prepare_data(config: Config) -> PreparedData:
    """Load the source and split it. Fills in the config's task and fractions with those really used."""
    started = time.monotonic()
    data = _load(config)
    is_quick = time.monotonic() - started < _QUICK_SECONDS
    splits = _splits_of(data, config)
    prepared = PreparedData(splits, DataSpec({}, {}), data, {})
    _fingerprint(prepared, config)
    if is_quick and not config.source.component.built_in:
        _check_source_repeats(prepared, config)
    inputs, targets = _describe(prepared, config)
    if data.scale is not None:
        inputs = {name: replace(each, dtype="float32") for name, each in inputs.items()}
    prepared.spec = DataSpec(inputs, targets, _info(data), config.model.output, data.scale)
    _hold_out(prepared, config)
    config.data.task = prepared.spec.task
    if config.model.output == "probabilities" and not any(target.activation for target in targets.values()):
        raise bad_setting(
            ("model", "output"), f"only a classifier gives probabilities, and the task is {config.data.task}."
        )
    return prepared


def _load(config: Config) -> Data:
    # A source that draws from the global generators then gives the same data on every resume.
    random.seed(config.data.split_seed)
    np.random.seed(config.data.split_seed)
    data = config.source.component.target(**config.source.parameters)
    if not isinstance(data, Data):
        raise DataError(f"The data source {config.source.component.name!r} must return runner.Data, not {type(data)}.")
    return data


def _splits_of(data: Data, config: Config) -> dict[str, ArraySplit | StreamSplit]:
    splits: dict[str, ArraySplit | StreamSplit] = {}
    for name in SPLIT_NAMES:
        given = getattr(data, name)
        if callable(given):
            from runner.data.stream_splits import stream_split

            splits[name] = stream_split(given, name, None if data.batched else config.training.batch_size)
        elif hasattr(given, "element_spec"):
            raise DataError(
                f"The {name} split is a tf.data.Dataset. Give a function that builds it from the epoch's seed, such as "
                "`lambda seed: dataset.shuffle(1000, seed=seed)`, so that a resume can build it again."
            )
        elif given is not None or name == "train":
            splits[name] = array_split(given, name)
    if data.batched and not any(isinstance(split, StreamSplit) for split in splits.values()):
        raise DataError("Data(batched=True) is for tf.data splits, but these are arrays.")
    return splits


def _content_hashes(splits: dict[str, ArraySplit | StreamSplit]) -> dict[str, str]:
    return {name: hash_arrays(leaves(split.arrays)) for name, split in splits.items() if isinstance(split, ArraySplit)}


def _fingerprint(prepared: PreparedData, config: Config) -> None:
    hashes = _content_hashes(prepared.splits)
    streams = {name: split for name, split in prepared.splits.items() if isinstance(split, StreamSplit)}
    for name, split in streams.items():
        from runner.data import stream_splits

        if cause := stream_splits.unrepeatable_because(split, name):
            mend = "Pass the seed to shuffle() and to all else that is random, and keep the order of parallel stages."
            prepared.inexact.append(f"The {name} split {cause}. {mend}")
        sample = [] if cause else stream_splits.as_arrays(stream_splits.first_batches(split, name))
        hashes[name] = hash_arrays([np.array(split.length or -1), *sample])
    given = [value for value in config.source.parameters.values() if isinstance(value, Path) and value.is_file()]
    files = hash_files(map(Path, prepared.source.files or given))
    prepared.fingerprint = {"files": files, "splits": hashes, "streamed": bool(streams)}


def _check_source_repeats(prepared: PreparedData, config: Config) -> None:
    """Better to learn now than at the first resume that the data can't be made again."""
    hashes = _content_hashes(prepared.splits)
    if not hashes:
        return
    with contextlib.redirect_stdout(io.StringIO()):
        again = _content_hashes(_splits_of(_load(config), config))
    if again != hashes:
        raise DataError(
            f"The data source {config.source.component.name!r} gives other data each time it is called, so its runs "
            "could be neither resumed nor repeated. Seed its randomness, as in np.random.default_rng(0)."
        )


def _describe(prepared: PreparedData, config: Config) -> tuple[dict[str, Input], dict[str, Target]]:
    train = prepared.splits["train"]
    if isinstance(train, StreamSplit):
        from runner.data import stream_splits

        sample = stream_splits.first_batches(train, "train")[0]
        inputs = stream_splits.describe_inputs(train, sample)
        requests = _requests(list(sample["y"]), prepared.source, config)
        targets = {name: stream_splits.describe_target(train, sample, name, each) for name, each in requests.items()}
    else:
        inputs = {name: _describe_input(x) for name, x in train.take(slice(1))["x"].items()}
        requests = _requests(list(train.arrays["y"]), prepared.source, config)
        targets = _encode_targets(prepared.splits, train, requests)
    return inputs, targets or {ONLY: Target("custom", (), 0)}


def _describe_input(x: Any) -> Input:
    return Input(x.shape[1:], "string" if x.dtype.kind in "US" else x.dtype.name, x.shape[1:])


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


def _hold_out(prepared: PreparedData, config: Config) -> None:
    """Cut the splits that the source doesn't bring out of its training data."""
    train = prepared.splits["train"]
    brings_validation = "validation" in prepared.splits
    fractions: dict[str, float] = {}
    for name in ("test", "validation"):
        key = f"{name}_fraction"
        asked = getattr(config.data, key)
        if name in prepared.splits:
            if asked:
                prepared.notes.append(f"data.{key} is not needed: the source brings its own {name} split.")
            fractions[name] = 0.0
        elif isinstance(train, StreamSplit):
            if asked:
                raise bad_setting(("data", key), f"a tf.data split can't be divided. Give Data({name}=...) instead.")
            fractions[name] = 0.0
        else:
            fractions[name] = asked if asked is not None else 0.0 if brings_validation else DEFAULT_FRACTION
        setattr(config.data, key, fractions[name])
    if isinstance(train, ArraySplit) and any(fractions.values()):
        parts = split_rows(len(train), fractions, config.data.split_seed, _strata(train, prepared.spec))
        if not all(map(len, parts.values())):
            shares = " and ".join(f"{name}_fraction {fraction}" for name, fraction in fractions.items())
            raise bad_setting(("data", "validation_fraction"), f"{shares} leave none of {len(train)} rows to train on.")
        merged = prepared.splits | {name: train.subset(positions) for name, positions in parts.items()}
        prepared.splits = {name: merged[name] for name in SPLIT_NAMES if name in merged}


def _strata(train: ArraySplit, spec: DataSpec) -> Any:
    for name, target in spec.targets.items():
        if target.task == "classification" and not target.shape:
            return train.labels(name)
    return None
