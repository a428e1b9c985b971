"""Which spellings in an input column are one category: `data.category_map` and `data.case_sensitive`."""

import json
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from runner.data.columns.encoding import Feature
from runner.data.columns.request import TableRequest, named_column
from runner.errors import bad_setting
from runner.tables.cells.categories import (
    differ_only_in_case,
    distinct,
    look_alikes,
    other_cases,
    renamed,
    truth_spellings,
)
from runner.tables.cells.spelling import Spelling
from runner.tables.columns import Columns
from runner.tables.options import quote


def with_spellings(
    features: list[Feature], x: Mapping[str, pl.Series], columns: Columns, request: TableRequest
) -> list[Feature]:
    """Return the features with the user's other spellings, and point out categories that still look alike."""
    by_column = {each.column: each for each in features if each.kind == "category" and not each.currency_of}
    for name, spellings in request.category_map.items():
        path = ("data", "category_map", name)
        column = named_column(columns.table, name, path)
        if column not in by_column:
            raise bad_setting(path, f"{quote(column)} is not an input of categories. Set data.columns.{name}=category.")
        by_column[column] = replace(by_column[column], aliases={**by_column[column].aliases, **spellings})
    for name, feature in by_column.items():
        meanings = {(Spelling().fold(other), usual) for other, usual in feature.aliases.items()}
        maps_by_case = len(dict(meanings)) < len(meanings)  # as in {M: mega, m: milli}
        is_folded = not maps_by_case and folds_case(renamed(x[name], feature.aliases), columns, request)
        by_column[name] = replace(feature, folds_case=is_folded)
        _note_look_alikes(by_column[name], x[name], columns)
    return [by_column.get(each.column, each) for each in features]


def folds_case(values: pl.Series, columns: Columns, request: TableRequest) -> bool:
    """Whether a column's categories are the same in capitals. If that makes one of two, say so."""
    if not columns.options.rules.folds_case or request.is_case_sensitive(columns.table, values.name):
        return False
    if differ_only_in_case(values):
        return False
    for other, usual in list(other_cases(values).items())[:1]:
        fix = "If they differ, list the column in data.case_sensitive"
        columns.options.report.note(f"{values.name}: {quote(other)} is read as {quote(usual)}. {fix}.")
    return True


def _note_look_alikes(feature: Feature, values: pl.Series, columns: Columns) -> None:
    name, values = feature.column, feature.merged(values)
    found = distinct(values).to_list()
    is_truth = columns.options.rules.truth_values and truth_spellings(found)
    if not is_truth and (alike := look_alikes(found, feature.folds_case)):
        usual, other = sorted(alike, key=lambda category: -int((values == category).sum()))
        example = json.dumps({name: {other: usual}}, ensure_ascii=False)[:200]
        fix = f"If they are one, set data.category_map to {example}"
        columns.options.report.note(f"{name}: {quote(alike[0])} and {quote(alike[1])} count as two categories. {fix}")
