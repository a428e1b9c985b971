"""The columns to predict."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from runner.config.schema import Task
from runner.data.sources.table.columns import Columns, categories, without_na
from runner.errors import DataError, bad_setting, closest

_MOST_NUMBERED_CLASSES = 20
_TRUTH = {**dict.fromkeys(("1", "true", "yes", "y", "t"), 1.0), **dict.fromkeys(("0", "false", "no", "n", "f"), 0.0)}


@dataclass(frozen=True)
class Labels:
    names: list[str]
    task: Task
    label_map: Mapping[str, str]
    keeps_na: bool = False

    @classmethod
    def infer(cls, columns: Columns, names: list[str], task: Any, label_map: Mapping[str, str]) -> "Labels":
        cells = [categories(columns.table.cells[name]).replace(dict(label_map)) for name in names]
        if task is None and len(names) > 1:
            is_truth = all(each.drop_nulls().str.to_lowercase().is_in([*_TRUTH, "na"]).all() for each in cells)
            task = "multilabel" if is_truth else "regression"
        elif task is None:
            task = "regression" if not label_map and _is_quantity(columns, names[0]) else "classification"
        if isinstance(task, dict) or (task == "classification" and len(names) > 1):
            raise bad_setting(("data", "task"), "a table has one class column, or several of 0 and 1, or of numbers.")
        if label_map and task not in ("classification", "multilabel"):
            raise bad_setting(("data", "label_map"), f"renames classes, but the task is {task}.")
        return cls(names, task, label_map, bool((without_na(cells[0]) == "NA").any()))

    def read(self, columns: Columns) -> pl.DataFrame:
        """A column for each target, null where it is missing."""
        return pl.DataFrame({name: self._read_one(columns, columns.table.find(name) or name) for name in self.names})

    def _read_one(self, columns: Columns, name: str) -> pl.Series:
        if self.task in ("regression", "custom"):
            return columns.read(name, "number")
        labels = categories(columns.table.cells[name]).replace(dict(self.label_map))
        labels = labels if self.keeps_na else labels.replace("NA", None)
        if self.task == "classification":
            return labels
        values = labels.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)
        if (wrong := labels.is_not_null() & values.is_null()).any():
            row = wrong.arg_true()[0]
            raise DataError(f"{columns.table.place(row)}: {labels[row]!r} in the column {name!r} is neither 0 nor 1.")
        return values


def sorted_classes(labels: pl.Series, name: str) -> list[str]:
    distinct = labels.unique()
    if len(distinct) > max(_MOST_NUMBERED_CLASSES, len(labels) / 2):
        cause = (
            f"the column {name!r} has {len(distinct):,} different values in {len(labels):,} rows, too many for classes"
        )
        raise bad_setting(("data", "target"), f"{cause}.")
    numbers = distinct.cast(pl.Float64, strict=False)
    keys = distinct if numbers.has_nulls() else numbers
    return [label for _, label in sorted(zip(keys, distinct, strict=True))]


def class_indices(labels: pl.Series, classes: list[str], columns: Columns) -> Any:
    indices = labels.replace_strict(classes, range(len(classes)), default=-1).to_numpy()
    if (indices < 0).any():
        row = int(np.argmax(indices < 0))
        unknown = labels.filter(pl.Series(indices < 0)).unique(maintain_order=True).head(5)
        example = json.dumps({label: closest(label, classes) or "?" for label in unknown}, ensure_ascii=False)
        cause = f"the label {labels[row]!r} is not in the training data"
        raise DataError(
            f"{columns.table.place(row)}: {cause}. If it is another spelling, set data.label_map to {example}"
        )
    return indices


def _is_quantity(columns: Columns, name: str) -> bool:
    if columns.infer(name) != "number":
        return False
    if columns.table.cells[name].n_unique() <= _MOST_NUMBERED_CLASSES and _has_words(columns, name):
        return False  # classes such as 1, 2 and 3+
    values = columns.read(name, "number").drop_nulls()
    return bool((values % 1 != 0).any()) or values.n_unique() > min(_MOST_NUMBERED_CLASSES, max(2, len(values) / 2))


def _has_words(columns: Columns, name: str) -> bool:
    """Words that recur. One that stands alone is a slip, and is reported."""
    words = columns.words(name)
    return len(words) > 0 and bool((words.unique_counts() > 2).all())
