"""Turning what a source has given into splits, and taking their fingerprint."""

import sys
from pathlib import Path

import numpy as np

from runner.data.fingerprint import Decides, Fingerprint, hash_arrays
from runner.data.spec import Data
from runner.data.splits import SPLIT_NAMES, ArraySplit, Splits, StreamSplit, leaves
from runner.data.splits.arrays import array_split
from runner.errors import DataError

_SEED_ADVICE = (
    "Seed shuffle() and all else that is random, and keep the order of parallel stages. "
    "Keras's random layers repeat only inside the model, or under data.augment."
)


def is_stream(given: object) -> bool:
    """Whether a split was given as a function, a tf.data.Dataset or a PyDataset. This loads no library."""
    keras = sys.modules.get("keras")
    return callable(given) or hasattr(given, "element_spec") or bool(keras and isinstance(given, keras.utils.PyDataset))


def given_splits(data: Data) -> dict[str, object]:
    """Return the splits that a source has given, by name, as it gave them."""
    return {name: given for name in SPLIT_NAMES if (given := getattr(data, name)) is not None or name == "train"}


def make_splits(data: Data, batch_size: int, floats: str) -> Splits:
    """Return a source's splits, checked. `floats` is the precision in which the model gets them."""
    given = given_splits(data)
    streams = {}
    if any(map(is_stream, given.values())):
        from runner.data.streams.reading import StreamReader

        reader = StreamReader(None if data.batched else batch_size, floats)
        streams = {name: reader.split(each, name) for name, each in given.items() if is_stream(each)}
    elif data.batched:
        raise DataError("Data(batched=True) is for tf.data splits, but these are arrays.")
    return {name: streams.get(name) or array_split(each, name, floats) for name, each in given.items()}


def stream_notes(splits: Splits) -> list[str]:
    """Return what the user should know about how the streams are read."""
    return [note for split in splits.values() if isinstance(split, StreamSplit) for note in split.notes]


def inexact_causes(data: Data, splits: Splits) -> list[str]:
    """Return why a resume may not see the same batches, if it may not."""
    streams = {name: split for name, split in splits.items() if isinstance(split, StreamSplit)}
    causes = [
        f"The {name} split {each.unrepeatable}. {_SEED_ADVICE}" for name, each in streams.items() if each.unrepeatable
    ]
    if "train" in streams:
        from runner.data.streams.reading import shares_a_repeated_shuffle

        if shares_a_repeated_shuffle(data.train, [data.validation, data.test]):
            causes.append("The train split repeats a shuffle that another split reads too. Shuffle it alone.")
    return causes


def array_hashes(splits: Splits) -> dict[str, str]:
    """Return a hash of each split that is made of arrays."""
    arrays = {name: leaves(split.arrays) for name, split in splits.items() if isinstance(split, ArraySplit)}
    return {name: hash_arrays(each for each in found if isinstance(each, np.ndarray)) for name, found in arrays.items()}


def take_fingerprint(data: Data, splits: Splits, files: list[Path]) -> Fingerprint:
    """Return the fingerprint of the splits and of the files that they were read from."""
    streams = {name: split for name, split in splits.items() if isinstance(split, StreamSplit)}
    hashes = array_hashes(splits) | {name: split.content_hash for name, split in streams.items()}
    samples = {name: split.sample for name, split in streams.items() if split.sample}
    return Fingerprint.take(files, hashes, _what_decides(data, splits, files), samples)


def _what_decides(data: Data, splits: Splits, files: list[Path]) -> Decides:
    is_fitted = data.preprocessing or (data.preprocessor and data.preprocessor.learns and files)
    if is_fitted:  # the last bits of fitted features may differ between processors
        return "files"
    is_all_hashed = all(
        isinstance(split, ArraySplit) and all(isinstance(array, np.ndarray) for array in leaves(split.arrays))
        for split in splits.values()
    )
    return "splits" if is_all_hashed else "both"
