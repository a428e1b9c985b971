"""Checking the arrays that a source returned."""

from collections.abc import Iterator, Mapping

import numpy as np

from runner.aliases import Array
from runner.data.spec import UNNAMED, Input, named
from runner.data.splits import ArraySplit, Batch, leaves
from runner.data.splits.lazy_rows import LazyRows, MappedFile
from runner.data.targets.soft_labels import is_distribution
from runner.errors import DataError

_CHUNK_BYTES = 2**24
_SAMPLED_ROWS = 256
_PART_NAMES = {"x": "x", "y": "y", "w": "weights"}


def as_batch(example: object, subject: str) -> Batch:
    """Return (x,), (x, y) or (x, y, weights) as a batch. Weights given once apply to every target."""
    if not isinstance(example, tuple | list) or not 1 <= len(example) <= 3:
        raise DataError(f"{subject} should be (x, y) or (x, y, weights), not {_kind_of(example)}.")
    x, y, weights = (*example, None, None)[:3]
    batch: Batch = {"x": named(x), "y": {} if y is None else named(y), "w": {}}
    if isinstance(weights, Mapping | tuple):
        batch["w"] = named(weights)
        if unknown := set(batch["w"]) - set(batch["y"]):
            raise DataError(f"{subject} has weights for {unknown.pop()!r}, which is not one of its targets.")
    elif weights is not None:
        batch["w"] = dict.fromkeys(batch["y"] or [UNNAMED], weights)
    for part, each in batch.items():
        if any(isinstance(leaf, tuple | Mapping) for leaf in each.values()):
            raise DataError(f"{subject}: give several arrays in {_PART_NAMES[part]} as one flat dict, by name.")
    return batch


def array_split(example: object, split: str, floats: str = "float32", *, check_values: bool = True) -> ArraySplit:
    """Return a tuple of arrays as a split. `check_values` refuses NaN, numbers beyond `floats` and negative weights."""
    subject = f"The {split} split"
    batch = as_batch(example, subject)
    lengths = {}
    for part, arrays in batch.items():
        for name in arrays:
            label = leaf_name(part, name)
            arrays[name] = _as_array(arrays[name], f"{subject}: {label}")
            if check_values and not isinstance(arrays[name], LazyRows):
                _check_values(arrays[name], part, f"{subject}: {label}", floats)
            lengths[label] = len(arrays[name])
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{label} has {length}" for label, length in lengths.items())
        advice = " Give several inputs as a dict, not as a list." * (
            isinstance(example, tuple | list) and isinstance(example[0], list)
        )
        raise DataError(f"{subject} has arrays with different numbers of rows: {counts}.{advice}")
    rows = max(lengths.values())
    if not rows:
        raise DataError(f"{subject} has no rows.")
    files = {id(array): file for array in leaves(batch) if (file := MappedFile.behind(array))}
    return ArraySplit(batch, np.arange(rows), floats, files)


def describe_inputs(split: ArraySplit) -> dict[str, Input]:
    """Return each input's shape and type."""
    return {
        name: Input(x.shape[1:], "string" if x.dtype.kind in "USO" else x.dtype.name, x.shape[1:])
        for name, x in split.take(slice(1))["x"].items()
    }


def require_same_layout(train: ArraySplit, other: ArraySplit, split: str) -> None:
    """Refuse a split whose rows have another shape than in training. Soft labels may stand beside class indices."""
    for part in ("x", "y"):
        expected, found = ({n: a.shape[1:] for n, a in each.arrays[part].items()} for each in (train, other))
        for name in expected.keys() & found.keys() if part == "y" else ():
            if found[name] == expected[name][:-1] and is_distribution(train.arrays[part][name][:_SAMPLED_ROWS]):
                found[name] = expected[name] if other.arrays[part][name].dtype.kind != "f" else found[name]
        if expected != found:
            shapes = [shapes.get(UNNAMED, shapes) for shapes in (found, expected)]
            raise DataError(
                f"The rows of {part} have the shape {shapes[0]} in the {split} split, but {shapes[1]} in train."
            )


def leaf_name(part: str, name: str) -> str:
    """Return an array's name for a message, such as y['price']."""
    return _PART_NAMES[part] + (f"[{name!r}]" if name != UNNAMED else "")


def chunks(array: Array) -> Iterator[tuple[int, Array]]:
    """Yield a bounded number of rows at a time, each chunk with the number of its first row."""
    rows = max(1, _CHUNK_BYTES // max(1, array[:1].nbytes))
    return ((start, array[start : start + rows]) for start in range(0, len(array), rows))


def _kind_of(value: object) -> str:
    return f"a {type(value).__name__}" + (f" of {len(value)}" if isinstance(value, tuple | list) else "")


def _as_array(value: object, subject: str) -> Array | LazyRows:
    if isinstance(value, np.memmap | LazyRows):
        return value
    try:
        array = np.asarray(value)
    except ValueError:
        raise DataError(
            f"{subject} has rows of different lengths. Pad them, or use tf.data with batched=True."
        ) from None
    if array.ndim == 0:
        raise DataError(f"{subject} should be an array with a row for each example, not {_kind_of(value)}.")
    if array.dtype.kind == "O":  # as from pandas
        array = np.array(array.tolist()) if all(np.isscalar(item) for item in array.flat) else array
    if array.dtype.kind not in "biufUST":
        raise DataError(f"{subject} holds values of type {array.dtype}, but training needs numbers or text.")
    return array


def _check_values(array: Array, part: str, subject: str, floats: str) -> None:
    if part == "w" and array.dtype.kind not in "biuf":
        raise DataError(f"{subject} should be numbers.")
    if array.dtype.kind != "f" and part != "w":
        return
    high = np.finfo(floats).max
    low = 0 if part == "w" else -high
    for start, chunk in chunks(array):
        if chunk.size and not (low <= chunk.min() and chunk.max() <= high):  # NaN fails both
            where = tuple(np.argwhere(~((low <= chunk) & (chunk <= high)))[0])
            is_huge = high < abs(chunk[where]) < np.inf
            advice = f" That is too large for {floats}: use another unit." if is_huge else ""
            raise DataError(f"{subject} holds {chunk[where]} in row {start + where[0]}, counting from 0.{advice}")
