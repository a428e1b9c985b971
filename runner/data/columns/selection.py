"""Deciding what each column is, and which to leave out."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.columns.encoding import Feature
from runner.data.columns.text import TextFeature
from runner.tables.cells.categories import distinct, without_na
from runner.tables.cells.prose import is_free_text
from runner.tables.cells.text import sample
from runner.tables.columns import Columns
from runner.tables.options import quote
from runner.tables.raw_table import RawTable, column_key, is_compound, natural_order
from runner.tables.settings import Kind, Rules

_ENOUGH_ROWS = 20
_ROWS_TO_SEE_A_COUNT = 50
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index|row)$|^unnamed)|[a-z]I[Dd]$")
# These two are matched against a name's key, which is in lower case and has no spaces or underscores.
_ROW_NUMBER_NAME = re.compile(
    r"(row|record|rec|line|serial|seq|sequence|obs|case|sr|sl|s)\.?(number|num|nr|no|names?|idx|index|id|#)\.?"
    r"|idx|nr\.?|no\.?|#|serial|\.\.\.1|level0"
)
_SAVED_INDEX_NAME = re.compile(r"unnamed:0(\.\d+)?|indexlevel\d+")
_DATE_NAME = re.compile(r"(?i)date|datum|time|(^|[\W_])(day|at|on)$")
_DAY_OF_1970, _DAY_OF_2000, _DAY_OF_2040 = 25_569, 36_526, 51_136  # as a spreadsheet counts
_FREE_TEXT = "free text"
_TITLES = {"number": "Numbers", "category": "Categories", "date": "Dates"}


@dataclass
class InputColumns:
    """The input columns, in the order of their names, so that the order in the file doesn't change the model."""

    features: list[Feature] = field(default_factory=list)  # not yet fitted
    texts: list[TextFeature] = field(default_factory=list)
    values: dict[str, pl.Series] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason

    def add_currency(self, columns: Columns, amounts: pl.Series) -> None:
        """Make an input of the currency in which each of a column's amounts is written."""
        name = f"{amounts.name}_currency"
        while columns.table.find(name):
            name += "_of_amount"
        self.features.append(Feature(name, "category", folds_case=True, currency_of=amounts.name))
        self.values[name] = columns.read_currency(amounts)

    def without(self, reasons: Mapping[str, str]) -> "InputColumns":
        """Return the selection with these of the file's columns left out."""
        features = [each for each in self.features if (each.currency_of or each.column) not in reasons]
        texts = [each for each in self.texts if each.column not in reasons]
        kept = {each.column for each in features} | {each.column for each in texts}
        values = {name: each for name, each in self.values.items() if name in kept}
        return InputColumns(features, texts, values, self.left_out | dict(reasons))

    def summary(self) -> list[str]:
        """Return a line for each kind of column, and one for those that are left out."""
        lists = {title: [each.column for each in self.features if each.kind == kind] for kind, title in _TITLES.items()}
        lists["Text"] = [each.column for each in self.texts]
        lists["Left out"] = [f"{name} ({reason})" for name, reason in self.left_out.items()]
        return [f"{title}: {', '.join(names)}" for title, names in lists.items() if names]

    def advice(self) -> list[str]:
        """Return how to use each column of free text that is left out."""
        names = (name for name, reason in self.left_out.items() if reason == _FREE_TEXT)
        return [f"To learn from {quote(name)}, set data.columns.{name}=text and model=tabular." for name in names]


def select_columns(
    columns: Columns, declared: Mapping[str, Kind], skipped: Collection[str], finds_text: bool = False
) -> InputColumns:
    """Read every column but the skipped ones. A declared one has the given kind, and is never left out.

    Free text is an input only if it is declared or `finds_text` is set, since not every model can take it.
    """
    selection, report = InputColumns(), columns.options.report
    for name in sorted(set(columns.table.cells.columns) - set(skipped), key=natural_order):
        if name not in declared and is_compound(columns.table.cells[name]):
            selection.left_out[name] = "holds lists, records or bytes"
            continue
        kind = declared.get(name) or columns.infer(name)
        signs = columns.signs(name) if kind == "category" else ()
        values = columns.read(name, kind, signs)
        values = without_na(values, columns.options.rules.folds_case) if kind == "category" else values
        if kind == "text" or (finds_text and name not in declared and kind == "category" and is_free_text(values)):
            selection.texts.append(TextFeature(name))
            selection.values[name] = values if kind == "text" else columns.read(name, "text")
            continue
        has_currencies = kind == "number" and len(columns.currencies_of(name)) > 1
        identity = None if has_currencies else _identity(columns, name, kind, values)
        if identity and name in declared:
            report.warn(f"The input {quote(name)} looks {identity}. If it is one, move it to data.ignore.")
        elif identity:
            fix = "To confirm that, list it in data.ignore; to use it, in data.columns"
            report.warn(f"The column {quote(name)} looks {identity}, and is left out. {fix}.")
        if name not in declared and (reason := identity or _reason_to_leave_out(kind, values, columns.options.rules)):
            selection.left_out[name] = reason
            continue
        selection.features.append(Feature(name, kind, signs=signs))
        selection.values[name] = values
        if has_currencies:
            selection.add_currency(columns, values)
        elif name not in declared:
            _note_doubts(columns, name, kind, values)
    return selection


def _reason_to_leave_out(kind: Kind, values: pl.Series, rules: Rules) -> str | None:
    if values.head(100).n_unique() == 1 and values.n_unique() == 1:
        return "the same in every row" if values.count() else "empty"
    if rules.strict_layout and values.count() == 1 and len(values) >= _ENOUGH_ROWS:
        return "empty but for one row"
    if kind == "category" and len(distinct(values)) > max(_ENOUGH_ROWS, values.count() / 2):
        return _FREE_TEXT if is_free_text(values) else "too many different values"
    return None


def _identity(columns: Columns, name: str, kind: Kind, values: pl.Series) -> str | None:
    """Return what a column looks like, if it only tells the rows apart."""
    if kind == "category":
        is_unique = len(distinct(values)) > max(_ENOUGH_ROWS, 0.95 * values.count())
        return "like an ID" if is_unique and not is_free_text(values) else None
    few = sample(values)
    if kind == "date" or not len(few) or not (few % 1 == 0).all():
        return None
    is_strict = columns.options.rules.strict_layout
    if is_strict and _is_saved_index(columns.table, name, few):
        return "like a saved index"
    if len(few) < _ENOUGH_ROWS or not few.is_unique().all():
        return None
    steps = values.drop_nulls().sort().diff().drop_nulls()
    if not ((steps >= 1) & (steps == steps.floor())).all():
        return None
    if _ID_NAME.search(name) or (steps == 1).sum() >= 0.9 * len(steps):
        return "like an ID"
    return "like a row number" if is_strict and _ROW_NUMBER_NAME.fullmatch(column_key(name)) else None


def _is_saved_index(table: RawTable, name: str, numbers: pl.Series) -> bool:
    """Whether whole numbers are a data frame's index. Frames that were joined repeat theirs, so few may be distinct."""
    is_first_unnamed = name in table.unnamed and name == table.cells.columns[0]
    counts_up = (numbers.diff() > 0).sum() > 0.9 * (len(numbers) - 1) or 2 * numbers.n_unique() > len(numbers)
    return bool(_SAVED_INDEX_NAME.fullmatch(column_key(name)) or (is_first_unnamed and counts_up))


def _note_doubts(columns: Columns, name: str, kind: Kind, values: pl.Series) -> None:
    """Point out an inferred kind that may be wrong, and numbers that merely count the rows."""
    report = columns.options.report
    if kind == "category":
        words, number_count = columns.words(name)
        if 0 < len(words) < number_count:
            mixture = f"mixes numbers with text such as {quote(words[0])}"
            report.note(f"The column {quote(name)} {mixture}: read as categories.")
    elif kind == "number":
        first_day, numbers = _DAY_OF_1970 if _DATE_NAME.search(name) else _DAY_OF_2000, sample(values).to_numpy()
        if first_day <= numbers.min() and numbers.max() <= _DAY_OF_2040:
            report.note(f"If {quote(name)} holds a spreadsheet's day numbers, set data.columns.{name}=date.")
        elif len(values) >= _ROWS_TO_SEE_A_COUNT and _counts_rows(values.head(1000).to_numpy()):
            fix = "If it is one, list it in data.ignore"
            report.warn(f"The input {quote(name)} grows with every row, like a row number or an ID. {fix}.")


def _counts_rows(numbers: Array) -> bool:
    """Whether whole numbers rise from row to row in small steps, as an index does once some rows are dropped."""
    steps = np.diff(numbers)
    return bool(((steps >= 1) & (steps % 1 == 0)).all() and (steps <= 10).sum() > len(steps) / 2)
