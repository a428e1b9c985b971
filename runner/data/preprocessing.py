"""Applying a source's preprocessor: fit it on the training rows, and transform every split."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from runner.aliases import Array
from runner.data.preprocessor import Preprocessor
from runner.data.raw import RowOrigin, take_rows
from runner.data.spec import Data, RowLabels
from runner.data.splits import SPLIT_NAMES, Indices
from runner.data.splits.copies import copies_in_arrays
from runner.data.splits.splitter import Splitter
from runner.data.targets.encoding import infer_task
from runner.errors import DataError

Examples = tuple[object, ...]  # (x,), (x, y) or (x, y, weights)


def preprocess(data: Data, splitter: Splitter, keeps_raw: bool = False) -> Data:
    """Return the data with the model's inputs in place of the raw ones, and with its preprocessor fitted."""
    preprocessor = data.preprocessor
    if preprocessor is None:
        return data
    if not isinstance(preprocessor, Preprocessor) or not hasattr(preprocessor, "name"):
        raise DataError("Data(preprocessor=...) takes an instance of a runner.Preprocessor subclass with a `name`.")
    splits = {name: _examples(given, name) for name in SPLIT_NAMES if (given := getattr(data, name)) is not None}
    if preprocessor.learns and not data.is_fitted:
        if not splitter.used:
            parts, labels = _hold_out(splits, data, splitter), data.row_labels or RowLabels()
            train, kept = (
                splits["train"],
                parts["train"] if labels.labels is None else take_rows(labels.labels, parts["train"]),
            )
            splits |= {name: tuple(take_rows(part, rows) for part in train) for name, rows in parts.items()}
            origin = data.origins.get("train") or RowOrigin.by_position(_row_count(train[0]))
            origins = {**data.origins, **{name: origin.subset(rows) for name, rows in parts.items()}}
            data = replace(data, row_labels=replace(labels, labels=np.asarray(kept)), origins=origins)
        preprocessor = preprocessor.fit(splits["train"][0])
        if not isinstance(preprocessor, Preprocessor):
            raise DataError(f"{type(data.preprocessor).__name__}.fit must return the fitted preprocessor.")
    x, y, weights, *_ = (*splits["train"], None, None)
    preprocessor, learned = preprocessor.with_targets(x, y, weights)  # type: ignore[arg-type]
    transformed = {
        name: (learned if name == "train" else preprocessor.transform(x), *rest) for name, (x, *rest) in splits.items()
    }
    raw = {name: x for name, (x, *_) in splits.items() if keeps_raw}
    return replace(data, preprocessor=preprocessor, raw=raw, **transformed)  # type: ignore[arg-type]


def _examples(given: object, split: str) -> Examples:
    if not isinstance(given, tuple) or not given:
        raise DataError(f"With a preprocessor, the {split} split should be (x, y) or (x, y, weights).")
    return given


def _hold_out(splits: dict[str, Examples], data: Data, splitter: Splitter) -> dict[str, Indices]:
    train = splits["train"]
    counts = {_row_count(part) for part in train if part is not None}
    if len(counts) > 1:
        raise DataError(f"The train split has parts with different numbers of rows: {sorted(counts)}.")
    strata, arrays = _strata(train, data, splitter), _as_arrays(train[0])
    originals = copies_in_arrays([arrays], strata) if arrays and splitter.settings.group_copies else None
    return splitter.divide(counts.pop(), splits, strata=strata, originals=originals)


def _as_arrays(x: object) -> list[Array]:
    """Return raw inputs as arrays, or none if they hold objects whose equality only the preprocessor knows."""
    parts = x.values() if isinstance(x, Mapping) else [x]
    arrays = [np.fromiter(each, object) if isinstance(each, list | tuple) else np.asarray(each) for each in parts]
    objects = (item for each in arrays if each.dtype == object for item in each.flat)
    return arrays if all(item is None or np.isscalar(item) for item in objects) else []


def _strata(train: Examples, data: Data, splitter: Splitter) -> Array | None:
    """Return each row's class, if the data has a single target and that is a class."""
    if len(train) < 2 or train[1] is None or isinstance(train[1], Mapping):
        return None
    y = np.asarray(train[1])
    task = splitter.settings.task or data.task or infer_task(y, data.classes is not None)
    return y if task == "classification" and y.ndim == 1 else None


def _row_count(part: object) -> int:
    return _row_count(next(iter(part.values()))) if isinstance(part, Mapping) else len(part)  # type: ignore[arg-type]
