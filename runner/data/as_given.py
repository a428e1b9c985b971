"""Preparing data as `keras.Model.fit` takes it: nothing is held out, encoded or inferred."""

from dataclasses import replace

import keras
import numpy as np

from runner.aliases import Array
from runner.config.schema import DataSettings
from runner.data.fingerprint import Fingerprint
from runner.data.generators import restoring
from runner.data.prepare import PreparedData
from runner.data.spec import UNNAMED, Data, DataSpec, Target
from runner.data.splits import ArraySplit, Splits, StreamSplit
from runner.data.splits.arrays import array_split, describe_inputs
from runner.data.splits.given import given_splits, inexact_causes, is_stream, stream_notes, take_fingerprint
from runner.data.streams import description
from runner.data.streams.reading import StreamReader
from runner.data.targets.encoding import TargetRequest, describe_numbers

_CUSTOM = TargetRequest("y", "custom", None, None)


def prepare_as_given(
    data: Data,
    batch_size: int,
    shuffle: bool,
    *,
    validation_steps: int | None = None,
    floats: str = "float32",
    skipped_passes: int = 0,
) -> PreparedData:
    """Return the splits as they are, with their description and fingerprint.

    Args:
        data: Its splits are tuples of arrays or of flat dicts of arrays, batched tf.data datasets, or PyDatasets.
        batch_size: The rows in a validation step, if the validation split is made of arrays.
        shuffle: Whether arrays' rows and a PyDataset's batches come in a new order in each epoch.
        validation_steps: Validate on this many batches alone.
        floats: The precision in which the model gets floating-point data.
        skipped_passes: Start a training dataset as if it had been read so often.
    """
    reader, splits = StreamReader(None, floats, skipped_passes), Splits()
    with restoring():
        for name, given in given_splits(data).items():
            steps = validation_steps if name == "validation" else None
            if is_stream(given):
                splits[name] = reader.split(given, name, steps)
            else:
                split = array_split(given, name, floats, check_values=False)
                splits[name] = replace(split, rows=split.rows[: steps and steps * batch_size])
        spec = _describe(splits["train"])
    return PreparedData(
        splits,
        spec,
        replace(data, train=(), validation=None, test=None),
        DataSettings(task=spec.task, validation_fraction=0.0, test_fraction=0.0),
        take_fingerprint(data, splits, []),
        [*data.notes, *stream_notes(splits)],
        inexact_causes(data, splits),
        shuffle=shuffle,
        passes_before=skipped_passes if isinstance(splits["train"], ArraySplit) else 0,
    )


def prepare_unread(model: keras.Model | None, is_validated: bool) -> PreparedData:
    """Return data that stands for what other code reads. It has the inputs that the model declares, if it does."""
    declared = model.input if isinstance(model, keras.Function) else getattr(model, "inputs", None)
    is_dense = declared is not None and all(None not in each.shape[1:] for each in keras.tree.flatten(declared))
    examples = keras.tree.map_structure(_example, declared) if is_dense else np.zeros((1, 1))
    if isinstance(examples, list):
        examples = tuple(examples) if len(examples) > 1 else examples[0]
    unread = StreamSplit(lambda seed: None, None, None, False, ())
    splits = Splits(dict.fromkeys(("train", "validation")[: 1 + is_validated], unread))
    return replace(prepare_as_given(Data((examples, None, None)), 1, False), splits=splits, fingerprint=Fingerprint())


def _example(declared: keras.KerasTensor) -> Array:
    return np.zeros((1, *declared.shape[1:]), str if declared.dtype == "string" else declared.dtype)


def _describe(train: ArraySplit | StreamSplit) -> DataSpec:
    if isinstance(train, StreamSplit):
        inputs = description.describe_inputs(train)
        targets = {name: description.describe_target(train, name, _CUSTOM) for name in train.first_batches[0]["y"]}
    else:
        inputs = describe_inputs(train)
        targets = {name: describe_numbers(np.shape(y)[1:], "custom", _CUSTOM) for name, y in train.arrays["y"].items()}
    return DataSpec(inputs, targets or {UNNAMED: Target("custom", (), 0)})
