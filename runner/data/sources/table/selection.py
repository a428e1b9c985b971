"""Deciding what each column is, and which to leave out."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import polars as pl

from runner.data.sources.table.cells.categories import truth_spellings, without_na
from runner.data.sources.table.cells.columns import Columns
from runner.data.sources.table.cells.text import sample
from runner.data.sources.table.features import Feature
from runner.data.sources.table.files.raw_table import column_key, is_compound, natural_order
from runner.data.sources.table.options import quote
from runner.data.sources.table.settings import Kind

_ENOUGH_ROWS = 20
_MOST_COMPARED_CATEGORIES = 1000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|index|row)$|^unnamed)|[a-z]I[Dd]$")
# These two are matched against a name's key, which is in lower case and has no spaces or underscores.
_ROW_NUMBER_NAME = re.compile(
    r"(row|record|rec|line|serial|seq|sequence|obs|case|sr|sl|s)\.?(number|num|nr|no|names?|idx|index|id|#)\.?"
    r"|idx|nr\.?|no\.?|#|serial|\.\.\.1|level0"
)
_SAVED_INDEX_NAME = re.compile(r"unnamed:0(\.\d+)?|indexlevel\d+")
_DATE_NAME = re.compile(r"(?i)date|datum|time|(^|[\W_])(day|at|on)$")
_DAY_NUMBERS = (25_569, 51_136)  # 1970 to 2040, as a spreadsheet counts
_TITLES = {"number": "Numbers", "category": "Categories", "date": "Dates"}


@dataclass
class Selection:
    """The input columns, in the order of their names, so that the order in the file doesn't change the model."""

    features: list[Feature] = field(default_factory=list)  # not yet fitted
    values: dict[str, pl.Series] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason

    def summary(self) -> list[str]:
        """Return a line for each kind of column, and one for those that are left out."""
        lists = {title: [each.column for each in self.features if each.kind == kind] for kind, title in _TITLES.items()}
        lists["Left out"] = [f"{name} ({reason})" for name, reason in self.left_out.items()]
        return [f"{title}: {', '.join(names)}" for title, names in lists.items() if names]


def select_columns(columns: Columns, declared: Mapping[str, Kind], skipped: Collection[str]) -> Selection:
    """Read every column but the skipped ones. A declared one has the given kind, and is never left out."""
    selection, report = Selection(), columns.options.report
    for name in sorted(set(columns.table.cells.columns) - set(skipped), key=natural_order):
        if name not in declared and is_compound(columns.table.cells[name]):
            selection.left_out[name] = "holds lists, records or bytes"
            continue
        kind = declared.get(name) or columns.infer(name)
        signs = columns.signs(name) if kind == "category" else ()
        values = columns.read(name, kind, signs)
        values = without_na(values) if kind == "category" else values
        identity = _identity(columns, name, kind, values)
        if identity and name in declared:
            report.warn(f"The input {quote(name)} looks {identity}. If it is one, move it to data.ignore.")
        elif identity:
            fix = "To confirm that, list it in data.ignore; to use it, in data.columns"
            report.warn(f"The column {quote(name)} looks {identity}, and is left out. {fix}.")
        if name not in declared and (reason := identity or _reason_to_leave_out(kind, values)):
            selection.left_out[name] = reason
            continue
        selection.features.append(Feature(name, kind, signs=signs))
        selection.values[name] = values
        if name not in declared:
            _note_doubtful_kind(columns, name, kind, values)
        if kind == "category":
            _note_look_alikes(columns, name, values)
    return selection


def _reason_to_leave_out(kind: Kind, values: pl.Series) -> str | None:
    if values.head(100).n_unique() == 1 and values.n_unique() == 1:
        return "the same in every row" if values.count() else "empty"
    return "free text" if kind == "category" and _is_mostly_distinct(values) else None


def _is_mostly_distinct(values: pl.Series) -> bool:
    known = values.drop_nulls()
    return known.n_unique() > max(_ENOUGH_ROWS, len(known) / 2)


def _identity(columns: Columns, name: str, kind: Kind, values: pl.Series) -> str | None:
    """Return what a column looks like, if it only tells the rows apart."""
    known, few = values.drop_nulls(), sample(values)
    if kind == "category":
        is_prose = few.str.contains(r"\S+ \S+ \S+").sum() > len(few) / 2
        return "like an ID" if not is_prose and _is_mostly_distinct(known) else None
    if kind == "date" or not (few % 1 == 0).all():
        return None
    is_strict = columns.options.rules.strict_layout
    is_first_unnamed = name in columns.table.unnamed and name == columns.table.cells.columns[0]
    if is_strict and len(known) and (is_first_unnamed or _SAVED_INDEX_NAME.fullmatch(column_key(name))):
        return "like a saved index" if 2 * few.n_unique() > len(few) or not is_first_unnamed else None
    if (
        len(known) < _ENOUGH_ROWS
        or not few.is_unique().all()
        or known.n_unique() < len(known)
        or (known % 1 != 0).any()
    ):
        return None
    if _ID_NAME.search(name) or (known.sort().diff() == 1).sum() >= 0.9 * (len(known) - 1):
        return "like an ID"
    return "like a row number" if is_strict and _ROW_NUMBER_NAME.fullmatch(column_key(name)) else None


def _note_doubtful_kind(columns: Columns, name: str, kind: Kind, values: pl.Series) -> None:
    report = columns.options.report
    if kind == "category":
        words, numbers = columns.words(name)
        if 0 < len(words) < numbers:
            report.note(
                f"The column {quote(name)} mixes numbers with text such as {quote(words[0])}: read as categories."
            )
    elif kind == "number" and _DATE_NAME.search(name) and values.is_between(*_DAY_NUMBERS).all():
        report.note(f"If {quote(name)} holds a spreadsheet's day numbers, set data.columns.{name}=date.")


def _note_look_alikes(columns: Columns, name: str, values: pl.Series) -> None:
    """Point out categories that differ only in case or spacing. They stay apart, since `M` and `m` may well be two."""
    distinct = values.drop_nulls().unique(maintain_order=True).head(_MOST_COMPARED_CATEGORIES).to_list()
    if columns.options.rules.truth_values and truth_spellings(distinct):
        return
    spellings: dict[str, list[str]] = {}
    for value in filter(lambda each: any(map(str.isalpha, each)), distinct):
        spellings.setdefault(column_key(value).rstrip("."), []).append(value)
    if alike := next((found for found in spellings.values() if len(found) > 1), None):
        pair = f"{quote(alike[0])} and {quote(alike[1])}"
        columns.options.report.note(f"{name}: {pair} count as two categories. If they are one, spell them alike.")
