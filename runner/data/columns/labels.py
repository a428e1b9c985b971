"""The columns to predict."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.config.schema import Task
from runner.data.columns.category import folds_case
from runner.data.columns.request import TableRequest
from runner.data.targets.counts import looks_like_counts
from runner.errors import DataError, bad_setting, closest
from runner.tables.cells.categories import (
    distinct,
    look_alikes,
    other_cases,
    renamed,
    respelled,
    truth_spellings,
    without_na,
)
from runner.tables.cells.numbers import read_currencies
from runner.tables.cells.spelling import Spelling
from runner.tables.cells.text import by_distinct, sample
from runner.tables.columns import Columns
from runner.tables.options import quote
from runner.tables.raw_table import RawTable, is_compound

_MOST_NUMBERED_CLASSES = 20
_TRUTH = {**dict.fromkeys(("1", "true", "yes", "y", "t"), 1.0), **dict.fromkeys(("0", "false", "no", "n", "f"), 0.0)}


@dataclass(frozen=True)
class Labels:
    """How the target columns are read."""

    names: list[str]
    task: Task
    label_map: Mapping[str, str]
    keeps_na: bool = False  # "NA" is a class
    signs: tuple[str, ...] = ()  # marks such as `-` that are classes
    aliases: dict[str, str] = field(default_factory=dict)  # other spellings of classes, such as 1 for True
    classes: dict[str, str] = field(default_factory=dict)  # by their keys, if a label is the same in capitals

    @classmethod
    def infer(
        cls, columns: Columns, names: list[str], task: Task | dict[str, Task] | None, request: TableRequest
    ) -> "Labels":
        """Work out the task, unless it is given, and the spellings of the classes."""
        if compound := next((name for name in names if is_compound(columns.table.cells[name])), None):
            raise bad_setting(("data", "target"), f"each cell of {compound!r} holds a list or a record, not one value.")
        task = task or _infer_task(columns, names, request)
        if isinstance(task, dict) or (task == "classification" and len(names) > 1):
            raise bad_setting(("data", "task"), "a table has one class column, or several of 0 and 1, or of numbers.")
        labels = cls(names, task, request.label_map)
        if task == "classification":
            return labels._with_classes(columns, request)
        if task == "multilabel":
            return replace(labels, keeps_na="NA" in distinct(without_na(labels.spelled(columns, names[0]), False)))
        if request.label_map:
            raise bad_setting(("data", "label_map"), f"renames classes, but the task is {task}.")
        return labels

    def _with_classes(self, columns: Columns, request: TableRequest) -> "Labels":
        labels = replace(self, signs=_signs(columns, self.names[0], self.label_map))
        spelled = labels.spelled(columns, self.names[0])
        is_folded = folds_case(spelled, columns, request)
        spelled = without_na(spelled, is_folded)
        spelled = renamed(spelled, other_cases(spelled)) if is_folded else spelled
        classes = distinct(spelled)
        aliases = _aliases(classes, columns) if columns.options.rules.truth_values else {}
        if is_folded and not aliases:
            _refuse_look_alikes(spelled, self.label_map)
        by_key = dict(zip(Spelling().fold_all(classes), classes, strict=True)) if is_folded else {}
        return replace(labels, keeps_na="NA" in classes, aliases=aliases, classes=by_key)

    def read(self, columns: Columns) -> tuple[Columns, pl.DataFrame]:
        """Return the rows that have a target, and a column for each target."""
        table = columns.table
        targets = pl.DataFrame({name: self._read_one(columns, table.find(name) or name) for name in self.names})
        known = targets.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        if not known.any():
            raise DataError(f"{table.path} has no row with a value in {', '.join(map(repr, self.names))}.")
        if known.all():
            return columns, targets
        dropped = f"{len(known) - int(known.sum()):,} of {len(known):,}"
        columns.options.report.note(f"{table.path.name}: dropped {dropped} rows, which have no target.")
        return columns.on(table.where(known)), targets.filter(known)

    def spelled(self, columns: Columns, name: str) -> pl.Series:
        """Return a column's labels, renamed and with one spelling for each class."""
        labels = renamed(columns.read(name, "category", self.signs), self.label_map)
        return renamed(respelled(labels, self.classes, folds_case=True), self.aliases)

    def _read_one(self, columns: Columns, name: str) -> pl.Series:
        if self.task == "count":
            return _read_counts(columns, name)
        if self.task in ("regression", "custom"):
            return columns.read_target(name)
        labels = self.spelled(columns, name)
        labels = labels if self.keeps_na else renamed(labels, {"NA": None})
        if self.task == "classification":
            return labels
        values = by_distinct(labels, _as_truth)
        if (wrong := labels.is_not_null() & values.is_null()).any():
            row = wrong.arg_true()[0]
            cell = f"{quote(labels[row])} in the column {name!r}"
            raise DataError(f"{columns.table.place(row)}: {cell} is neither 0 nor 1.")
        return values


def sorted_classes(labels: pl.Series, name: str) -> list[str]:
    """Return the distinct labels, in the order of their values if all are numbers."""
    found = distinct(labels)
    if len(found) > max(_MOST_NUMBERED_CLASSES, len(labels) / 2):
        counts = f"{len(found):,} different values in {len(labels):,} rows"
        raise bad_setting(("data", "target"), f"the column {name!r} has {counts}, too many for classes.")
    numbers = found.cast(pl.Float64, strict=False)
    keys = found if numbers.has_nulls() else numbers
    return [label for _, label in sorted(zip(keys, found, strict=True))]


def target_array(targets: pl.DataFrame, classes: list[str] | None, table: RawTable) -> Array:
    """Return each row's index among the classes, or else its values."""
    if not classes:
        return targets.to_numpy()
    labels = targets.to_series()
    indices = by_distinct(labels, lambda each: each.cast(pl.Enum(classes), strict=False).to_physical())
    if indices.has_nulls():
        row = indices.is_null().arg_true()[0]
        unknown = distinct(labels.filter(indices.is_null())).head(5).str.head(60)
        example = json.dumps({label: closest(label, classes) or "?" for label in unknown}, ensure_ascii=False)
        cause = f"{table.place(row)}: the label {quote(labels[row])} is not in the training data"
        raise DataError(f"{cause}. If it is another spelling, set data.label_map to {example}")
    return indices.to_numpy().astype(np.int64)


def _refuse_look_alikes(labels: pl.Series, label_map: Mapping[str, str]) -> None:
    """Stop at two classes that may be one, such as "yes" and "yes.", unless `label_map` has spoken of them."""
    found = [label for label in distinct(labels) if label_map.get(label) != label]
    if alike := look_alikes(found, folds_case=True):
        usual, other = sorted(alike, key=lambda label: -int((labels == label).sum()))
        one, two = (json.dumps({other: name}, ensure_ascii=False)[:200] for name in (usual, other))
        cause = f"The target {quote(labels.name)} has the labels {quote(usual)} and {quote(other)}"
        raise DataError(f"{cause}. If they are one class, set data.label_map to {one}; if two, to {two}")


def _as_truth(labels: pl.Series) -> pl.Series:
    return labels.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Float64)


def _read_counts(columns: Columns, name: str) -> pl.Series:
    values = columns.read_target(name)
    if len(wrong := ((values < 0) | (values % 1 != 0)).arg_true()):
        cause = f"{columns.table.place(wrong[0])}: {quote(name)} is {values[wrong[0]]:g}"
        raise DataError(f"{cause}, and a count is a whole number from 0. For other numbers, set data.task=regression.")
    return values


def _infer_task(columns: Columns, names: list[str], request: TableRequest) -> Task:
    label_map = request.label_map
    if len(names) == 1 and request.finds_counts and not label_map and _holds_counts(columns, names[0]):
        return "count"
    if len(names) == 1:
        return "regression" if not label_map and _is_quantity(columns, names[0]) else "classification"
    labels = (distinct(renamed(columns.read(name, "category"), label_map)) for name in names)
    is_truth = all(each.str.to_lowercase().is_in([*_TRUTH, "na"]).all() for each in labels)
    return "multilabel" if is_truth else "regression"


def _holds_counts(columns: Columns, name: str) -> bool:
    is_plain = columns.infer(name) == "number" and not len(columns.words(name)[0])
    return is_plain and looks_like_counts(columns.read(name, "number").drop_nulls().to_numpy(), name)


def _is_quantity(columns: Columns, name: str) -> bool:
    if columns.infer(name) != "number":
        return False
    words, _ = columns.words(name)
    # Words that recur are classes, as in 1, 2 and 3+. One that stands alone is a slip, and is reported.
    is_few = (
        sample(columns.table.cells[name]).n_unique() + columns.table.cells[name].has_nulls() <= _MOST_NUMBERED_CLASSES
    )
    if is_few and len(words) and (words.unique_counts() > 2).all():
        return False
    values = columns.read(name, "number").drop_nulls()
    is_measured = (values % 1 != 0) | (values.abs() > 1e30)  # a float that large is whole, and no code is so long
    return bool(is_measured.any()) or values.n_unique() > min(_MOST_NUMBERED_CLASSES, max(2, len(values) / 2))


def _signs(columns: Columns, name: str, label_map: Mapping[str, str]) -> tuple[str, ...]:
    """Return the marks that are classes: as in any column, or because they are renamed, or are the only other class."""
    if not columns.options.rules.signs_as_categories:
        return ()
    is_alone = len(distinct(columns.read(name, "category"))) == 1
    return tuple(dict.fromkeys([*columns.signs(name), *label_map, *["-"] * is_alone]))


def _aliases(classes: pl.Series, columns: Columns) -> dict[str, str]:
    """Map the spellings of a truth value to the first in the file, and those of a number to the shortest."""
    if spellings := truth_spellings(classes.to_list()):
        return spellings
    numbers = columns.notation.read(classes, "number", True)
    if numbers.has_nulls() or classes.str.contains(r"^0\d|\.\d*0$|\d{16}").any():  # codes: 007 isn't 7, nor 1.10 1.1
        return {}
    if columns.options.rules.reads_currencies and read_currencies(classes).drop_nulls().n_unique() > 1:
        return {}  # 10 USD isn't 10 JPY
    shortest: dict[float, str] = {}
    pairs = sorted(zip(classes, numbers, strict=True), key=lambda each: len(each[0]))
    return {label: same for label, number in pairs if (same := shortest.setdefault(number, label)) != label}
