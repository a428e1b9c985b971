"""Deciding what each column is, and which to leave out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import get_args

import polars as pl

from runner.data.columns.base import ColumnEncoder
from runner.data.columns.category import FREE_TEXT
from runner.data.columns.encoding import encoder_class, encoder_classes
from runner.tables.columns import Columns
from runner.tables.options import quote
from runner.tables.raw_table import is_compound, natural_order
from runner.tables.settings import CellType


@dataclass
class InputColumns:
    """The input columns, in the order of their names, so that the order in the file doesn't change the model."""

    features: list[ColumnEncoder] = field(default_factory=list)  # not yet fitted
    values: dict[str, pl.Series] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason

    def without(self, reasons: Mapping[str, str]) -> "InputColumns":
        """Return the selection with these of the file's columns left out."""
        features = [each for each in self.features if each.source not in reasons]
        values = {each.column: self.values[each.column] for each in features}
        return InputColumns(features, values, self.left_out | dict(reasons))

    def summary(self) -> list[str]:
        """Return a line for each kind of column, and one for those that are left out."""
        lists: dict[str, list[str]] = {}
        for each in sorted(self.features, key=lambda each: get_args(CellType).index(each.cells)):
            lists.setdefault(each.title or each.kind.capitalize(), []).append(each.column)
        lists["Left out"] = [f"{name} ({reason})" for name, reason in self.left_out.items()]
        return [f"{title}: {', '.join(names)}" for title, names in lists.items() if names]

    def advice(self) -> list[str]:
        """Return how to use each column of free text that is left out."""
        names = (name for name, reason in self.left_out.items() if reason == FREE_TEXT)
        return [f"To learn from {quote(name)}, set data.columns.{name}=text and model=tabular." for name in names]


def select_columns(
    columns: Columns, declared: Mapping[str, str], skipped: Collection[str], finds_own_inputs: bool = False
) -> InputColumns:
    """Read every column but the skipped ones. A declared one has the given kind, and is never left out.

    Not every model takes a kind such as text, which is an input of its own. So that is detected only if asked for.
    """
    selection = InputColumns()
    candidates = [each for each in encoder_classes() if finds_own_inputs or not each.is_own_input]
    for name in sorted(set(columns.table.cells.columns) - set(skipped), key=natural_order):
        if name in declared:
            encoder, values = encoder_class(declared[name]).start(name, columns)
            if identity := encoder.looks_like_id(values, columns):
                fix = "If it is one, move it to data.ignore"
                columns.options.report.warn(f"The input {quote(name)} looks {identity}. {fix}.")
        elif is_compound(columns.table.cells[name]):
            selection.left_out[name] = "holds lists, records or bytes"
            continue
        else:
            encoder, values = _detect(name, columns, candidates)
            reason = _reason_to_leave_out(encoder, values, columns)
            if not reason and encoder.needs_declaring and not finds_own_inputs:
                reason = f"to use it, set data.columns.{name}={encoder.kind}"
            if reason:
                selection.left_out[name] = reason
                continue
        derived = encoder.derived(columns)
        selection.features += [encoder, *derived]
        selection.values |= {name: values} | {each.column: each.read(columns) for each in derived}
        if name not in declared and not derived:
            encoder.note_doubts(values, columns)
    selection.features.sort(key=lambda each: each.is_own_input)
    return selection


def _detect(name: str, columns: Columns, candidates: list[type[ColumnEncoder]]) -> tuple[ColumnEncoder, pl.Series]:
    cells = columns.infer(name)
    encoder, values = encoder_class(cells).start(name, columns)
    claimant = next((each for each in candidates if each.detect(values, cells)), None)
    return claimant.start(name, columns) if claimant else (encoder, values)


def _reason_to_leave_out(encoder: ColumnEncoder, values: pl.Series, columns: Columns) -> str | None:
    if identity := encoder.looks_like_id(values, columns):
        fix = "To confirm that, list it in data.ignore; to use it, in data.columns"
        columns.options.report.warn(f"The column {quote(encoder.column)} looks {identity}, and is left out. {fix}.")
    return identity or encoder.reason_to_leave_out(values, columns.options.rules)
