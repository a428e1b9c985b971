"""What a config asks of a table, and finding the columns that it names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from runner.errors import KeyPath, bad_setting, suggest
from runner.hub import FOR_IMAGES
from runner.tables.files.reader import Source
from runner.tables.options import quote
from runner.tables.raw_table import RawTable
from runner.tables.settings import Dialect


@dataclass(frozen=True)
class TableRequest:
    """The settings that say which files to read, and what their columns are."""

    sources: dict[str, Source]  # by split, with "train" first
    targets: list[str]
    ignore: Sequence[str] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    label_map: Mapping[str, str] = field(default_factory=dict)
    group_by: str | None = None
    order_by: str | Literal[False] | None = None  # False: at random, even if the rows are a time series
    dialect: Dialect = field(default_factory=Dialect)
    category_map: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    case_sensitive: Sequence[str] = ()
    counts_terms: bool = False  # whether texts need vocabularies
    weight: str | None = None
    finds_counts: bool = False  # as a task
    learns_effects: bool = False  # of categories with many values
    image_preset: str | Path = FOR_IMAGES

    def spellings(self, table: RawTable, column: str) -> dict[str, str]:
        """Return the other spellings that `category_map` gives for one of the table's columns."""
        maps = (each for name, each in self.category_map.items() if table.find(name) == column)
        return {other: usual for each in maps for other, usual in each.items()}

    def refuse_category_map(self, table: RawTable, column: str) -> None:
        """Refuse `category_map` for a column that is not an input of categories."""
        for name in (name for name in self.category_map if table.find(name) == column):
            fix = f"Set data.columns.{name}=category"
            raise bad_setting(("data", "category_map", name), f"{quote(column)} is not an input of categories. {fix}.")

    def is_case_sensitive(self, table: RawTable, column: str) -> bool:
        """Whether `case_sensitive` names this one of the table's columns."""
        return column in map(table.find, self.case_sensitive)


def named_column(table: RawTable, name: str, setting: KeyPath) -> str:
    """Return the table's column that a setting names, or refuse the setting."""
    found = table.find(name)
    if found is None:
        advice = suggest(name, table.cells.columns)
        if table.cells.width == 1:
            advice = "It was read as one column: set data.delimiter."
        elif not table.dialect.header:
            advice += " If its first row is a header after all, set data.header=true."
        raise bad_setting(setting, f"{table.path.name} has no column {name!r}. {advice}")
    return found
