"""From table files to splits. Everything that is fitted is fitted on the training split alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from runner.data.sources.table import Kind
from runner.data.sources.table.columns import Columns, categories
from runner.data.sources.table.dialect import Dialect
from runner.data.sources.table.features import Encoder, Feature
from runner.data.sources.table.labels import Labels, class_indices, sorted_classes
from runner.data.sources.table.preprocessor import TablePreprocessor, with_targets
from runner.data.sources.table.reading import Table, column_key, read_table
from runner.data.sources.table.selection import Selection, select_columns
from runner.data.spec import Data
from runner.data.splitter import Splitter
from runner.errors import DataError, KeyPath, bad_setting, suggest


@dataclass(frozen=True)
class Request:
    paths: dict[str, Path]
    targets: list[str]
    ignore: Sequence[str]
    kinds: Mapping[str, Kind]
    label_map: Mapping[str, str]
    group_by: str | None
    order_by: str | None
    dialect: Dialect


def load_table(request: Request, splitter: Splitter) -> Data:
    table = _read_training_file(request)
    names = [_column(table, name, ("data", "target")) for name in request.targets]
    labels = Labels.infer(Columns(table), names, splitter.settings.task, request.label_map)
    columns, targets = with_targets(Columns(table), labels)
    selection = _select(columns, request, names)
    classes = sorted_classes(targets[:, 0], names[0]) if labels.task == "classification" else None
    y = class_indices(targets[:, 0], classes, columns) if classes else targets.to_numpy()
    parts = _divide(columns, request, splitter, y if classes else None)
    encoder = Encoder([Feature(name, kind) for name, kind in selection.kinds.items()])
    dialect = replace(table.dialect, decimal=columns.decimal, day_first=columns.day_first)
    stored = TablePreprocessor(encoder, labels, table.cells.columns, dialect, selection.left_out)
    x = pl.DataFrame(selection.values)
    splits: dict[str, Any] = {name: (x[rows], y[rows]) for name, rows in parts.items()}
    notes = [*table.notes, *selection.notes, *_decisions(selection), *_look_alikes(selection)]
    for name, path in list(request.paths.items())[1:]:
        other = stored.open(path, replace(request.dialect, sheet=None))
        splits[name] = stored.examples(other, classes)
        notes += other.table.notes
    return Data(
        **splits,
        task=labels.task,
        classes=classes or (names if len(names) > 1 else None),
        files=list(request.paths.values()),
        scale_targets=labels.task == "regression",
        preprocessor=stored,
        notes=notes,
    )


def _read_training_file(request: Request) -> Table:
    for split, path in request.paths.items():
        if not path.is_file():
            raise bad_setting(("data", "path" if split == "train" else f"{split}_path"), f"there is no file {path}.")
    if not request.targets:
        raise bad_setting(("data", "target"), "name at least one column.")
    return read_table(request.paths["train"], request.dialect, [*request.targets, *request.kinds])


def _column(table: Table, name: str, path: KeyPath) -> str:
    found = table.find(name)
    if found is None:
        advice = suggest(name, table.cells.columns)
        if table.cells.width == 1:
            advice = "It was read as one column: set data.delimiter."
        raise bad_setting(path, f"{table.path.name} has no column {name!r}. {advice}")
    return found


def _select(columns: Columns, request: Request, targets: list[str]) -> Selection:
    table = columns.table
    declared = {_column(table, name, ("data", "columns", name)): kind for name, kind in request.kinds.items()}
    ignored = [_column(table, name, ("data", "ignore", index)) for index, name in enumerate(request.ignore)]
    if target := next((name for name in (*declared, *ignored) if name in targets), None):
        where = "columns" if target in declared else "ignore"
        raise bad_setting(("data", where), f"{target!r} is the target. To say what it is, set data.task.")
    # The groups of the other splits never occur in training, so the column could teach nothing.
    groups = [_column(table, request.group_by, ("data", "group_by"))] if request.group_by else []
    selection = select_columns(columns, declared, [*targets, *ignored, *groups])
    if not selection.kinds:
        left_out = "".join(f" {name!r} is {reason}." for name, reason in selection.left_out.items())
        raise DataError(f"{table.path} has no column to learn from.{left_out} Naming one in data.columns keeps it.")
    return selection


def _divide(columns: Columns, request: Request, splitter: Splitter, strata: Any) -> dict[str, Any]:
    table, brought = columns.table, list(request.paths)
    if request.group_by and request.order_by:
        raise bad_setting(("data", "order_by"), "give group_by or order_by, not both.")
    if request.group_by:
        name = _column(table, request.group_by, ("data", "group_by"))
        groups = _complete(categories(table.cells[name]), table, "group_by").rank("dense").to_numpy()
        return splitter.divide(len(table), brought, groups=groups)
    if request.order_by:
        name = _column(table, request.order_by, ("data", "order_by"))
        order = _complete(columns.read(name, columns.infer(name)), table, "order_by").rank("dense").to_numpy()
        return splitter.divide(len(table), brought, order=order)
    return splitter.divide(len(table), brought, strata=strata)


def _complete(values: pl.Series, table: Table, setting: str) -> pl.Series:
    if values.has_nulls():
        row = int(np.argmax(values.is_null().to_numpy()))
        raise DataError(
            f"{table.place(row)}: the column {values.name!r} is empty, but {setting} needs it in every row."
        )
    return values


def _decisions(selection: Selection) -> list[str]:
    titles = {"number": "Numbers", "category": "Categories", "date": "Dates"}
    lists = {
        title: [name for name, found in selection.kinds.items() if found == kind] for kind, title in titles.items()
    }
    lists["Left out"] = [f"{name} ({reason})" for name, reason in selection.left_out.items()]
    return [f"{title}: {', '.join(names)}" for title, names in lists.items() if names]


def _look_alikes(selection: Selection) -> list[str]:
    """Categories are taken as typed, since `M` and `m` may well be two. Mostly they are one, so say it."""
    notes = []
    for name in (name for name, kind in selection.kinds.items() if kind == "category"):
        spellings: dict[str, list[str]] = {}
        for value in selection.values[name].drop_nulls().unique(maintain_order=True):
            spellings.setdefault(column_key(value).rstrip("."), []).append(value)
        if alike := next((found for found in spellings.values() if len(found) > 1), None):
            notes.append(
                f"{name}: {alike[0]!r} and {alike[1]!r} count as two categories. If they are one, spell them alike."
            )
    return notes
