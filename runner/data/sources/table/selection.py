"""Deciding what each column is, and which to leave out."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import polars as pl

from runner.data.sources.table import Kind
from runner.data.sources.table.columns import Columns, without_na
from runner.data.sources.table.reading import column_key

_ENOUGH_ROWS = 20
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index|row)$|^unnamed)|[a-z]I[Dd]$")


@dataclass
class Selection:
    kinds: dict[str, Kind] = field(default_factory=dict)
    values: dict[str, pl.Series] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    notes: list[str] = field(default_factory=list)


def select_columns(columns: Columns, declared: Mapping[str, Kind], skipped: Collection[str]) -> Selection:
    """In the order of their names, so that the order in the file doesn't change the model."""
    selection = Selection()
    for name in sorted(set(columns.table.cells.columns) - set(skipped), key=_natural_order):
        kind = declared.get(name) or columns.infer(name)
        values = columns.read(name, kind)
        values = without_na(values) if kind == "category" else values
        if name not in declared and (reason := _reason_to_leave_out(name, kind, values)):
            selection.left_out[name] = reason
            continue
        selection.kinds[name], selection.values[name] = kind, values
        if name not in declared and kind == "category" and 0 < len(words := columns.words(name)) < values.count() / 2:
            selection.notes.append(
                f"The column {name!r} mixes numbers with text such as {words[0]!r}: read as categories."
            )
    return selection


def _natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), column_key(name)), name


def _reason_to_leave_out(name: str, kind: Kind, values: pl.Series) -> str | None:
    known = values.drop_nulls()
    distinct = known.n_unique()
    if values.n_unique() == 1:
        return "the same in every row" if distinct else "empty"
    if len(known) < _ENOUGH_ROWS:
        return None
    if kind == "category" and distinct > max(_ENOUGH_ROWS, len(known) / 2):
        return "free text" if known.str.contains(r"\S+ \S+ \S+").sum() > len(known) / 2 else "like an ID"
    if kind == "number" and distinct == len(known) and (known % 1 == 0).all():
        is_counter = (known.sort().diff().drop_nulls() == 1).sum() >= 0.9 * (len(known) - 1)
        return "like an ID" if is_counter or _ID_NAME.search(name) else None
    return None
