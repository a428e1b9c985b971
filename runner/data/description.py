"""Describing a source's splits to the model, and encoding their targets."""

from dataclasses import replace
from typing import get_args

import numpy as np

from runner.aliases import JsonObject
from runner.config.schema import Config, Task
from runner.config.values import to_plain
from runner.data.spec import UNNAMED, Data, DataSpec, Input, Target, for_target
from runner.data.splits import ArraySplit, Splits, StreamSplit
from runner.data.splits.arrays import describe_inputs, leaf_name, require_same_layout
from runner.data.targets.encoding import TargetRequest, encode_target
from runner.errors import DataError, bad_setting, suggest


def describe(data: Data, splits: Splits, config: Config) -> DataSpec:
    """Return what the model needs to know of the data. The targets of array splits are encoded in place."""
    inputs, targets = _inputs_and_targets(data, splits, config)
    if data.scale is not None:
        inputs = {name: replace(each, dtype="float32") for name, each in inputs.items()}
    name = data.preprocessor.name if data.preprocessor else None
    stored = to_plain(data.preprocessing) | ({name: data.preprocessor.to_json()} if data.preprocessor else {})
    targets = targets or {UNNAMED: Target("custom", (), 0)}
    return DataSpec(inputs, targets, _info(data), config.model.output, data.scale, stored, name)


def _inputs_and_targets(data: Data, splits: Splits, config: Config) -> tuple[dict[str, Input], dict[str, Target]]:
    train = splits["train"]
    if isinstance(train, StreamSplit):
        from runner.data.streams import description

        inputs = description.describe_inputs(train)
        requests = _requests(list(train.first_batches[0]["y"]), data, config)
        return inputs, {name: description.describe_target(train, name, each) for name, each in requests.items()}
    requests = _requests(list(train.arrays["y"]), data, config)
    if chooses_positive(splits, config):
        requests = {
            name: replace(each, chooses_positive=True, class_rows=data.class_rows) for name, each in requests.items()
        }
    return describe_inputs(train), _encode_targets(splits, train, requests)


def chooses_positive(splits: Splits, config: Config) -> bool:
    """Whether two classes may be put in the other order. A stream's labels can't be changed."""
    return config.data.default_positive == "rarer" and all(isinstance(each, ArraySplit) for each in splits.values())


def _encode_targets(splits: Splits, train: ArraySplit, requests: dict[str, TargetRequest]) -> dict[str, Target]:
    arrays = {name: split for name, split in splits.items() if isinstance(split, ArraySplit)}
    for name, split in arrays.items():
        require_same_layout(train, split, name)
    targets = {}
    for target, request in requests.items():
        given = {name: split.arrays["y"][target] for name, split in arrays.items()}
        targets[target], encoded = encode_target(given, request)
        is_renumbered = encoded["train"].dtype.kind == "i" and not np.array_equal(
            np.ravel(encoded["train"]), np.ravel(given["train"])
        )
        if len(arrays) < len(splits) and is_renumbered:
            raise DataError("Beside a tf.data split, arrays must give their classes as numbers from 0.")
        for name, split in arrays.items():
            split.arrays["y"][target] = encoded[name]
    return targets


def _requests(names: list[str], data: Data, config: Config) -> dict[str, TargetRequest]:
    """Return what the config and the source say about each target."""
    asked = config.data.task
    for name in asked if isinstance(asked, dict) else ():
        if name not in names:
            advice = suggest(name, filter(None, names))
            raise bad_setting(("data", "task", name), f"the data has no such target. {advice}")
    if not names and (asked or data.task or "custom") != "custom":
        raise DataError(f"The data has no targets, so its task can only be custom, not {asked or data.task}.")
    requests = {}
    for name in names:
        task = for_target(asked, name) or for_target(data.task, name)
        if task not in (None, *get_args(Task)):
            raise DataError(f"Data(task={task!r}) is unknown. {suggest(str(task), get_args(Task))}")
        requests[name] = TargetRequest(leaf_name("y", name), task, for_target(data.classes, name), config.data.positive)
    return requests


def _info(data: Data) -> JsonObject:
    try:
        return dict(to_plain(data.info))
    except TypeError as error:
        raise DataError(f"Data(info=...) is stored as JSON, but {error}.") from None
