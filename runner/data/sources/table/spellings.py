"""`data.category_map`: several spellings of one category in an input column."""

import json
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from runner.data.sources.table.cells.categories import distinct, look_alikes, renamed, truth_spellings
from runner.data.sources.table.cells.columns import Columns
from runner.data.sources.table.features import Feature
from runner.data.sources.table.options import quote
from runner.data.sources.table.request import named_column
from runner.data.sources.table.selection import Selection
from runner.errors import bad_setting


def with_spellings(selection: Selection, columns: Columns, maps: Mapping[str, Mapping[str, str]]) -> list[Feature]:
    """Return the features with the user's other spellings, and point out categories that still look alike."""
    aliases = {feature.column: dict[str, str]() for feature in selection.features if feature.kind == "category"}
    for name, spellings in maps.items():
        path = ("data", "category_map", name)
        column = named_column(columns.table, name, path)
        if column not in aliases:
            raise bad_setting(path, f"{quote(column)} is not an input of categories. Set data.columns.{name}=category.")
        aliases[column] |= spellings
    for column, spellings in aliases.items():
        _note_look_alikes(column, renamed(selection.values[column], spellings), columns)
    return [replace(each, aliases=aliases.get(each.column, {})) for each in selection.features]


def _note_look_alikes(name: str, values: pl.Series, columns: Columns) -> None:
    found = distinct(values).to_list()
    if not (columns.options.rules.truth_values and truth_spellings(found)) and (alike := look_alikes(found)):
        usual, other = sorted(alike, key=lambda category: -int((values == category).sum()))
        example = json.dumps({name: {other: usual}}, ensure_ascii=False)[:200]
        fix = f"If they are one, set data.category_map to {example}"
        columns.options.report.note(f"{name}: {quote(alike[0])} and {quote(alike[1])} count as two categories. {fix}")
