"""What a config asks of a series, and deciding what each column is for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from runner.aliases import Indices
from runner.data.columns.request import TableRequest, named_column
from runner.data.columns.selection import InputColumns, select_columns
from runner.data.sources.series.time_column import TimeColumn
from runner.errors import bad_setting
from runner.tables.columns import Columns
from runner.tables.options import quote


@dataclass(frozen=True)
class SeriesRequest:
    """The settings of the `series` source."""

    table: TableRequest
    time: str
    ids: Sequence[str]
    known: Sequence[str]
    horizon: int
    lookback: int | None  # None for `auto`
    season: int | None
    bounds: Mapping[str, str]  # those of `validation_from`, `test_from` and `test_until` that are set


@dataclass(frozen=True)
class Roles:
    """The columns that the config names, as the training file spells them."""

    time: TimeColumn
    targets: list[str]
    ids: list[str]
    known: list[str]
    ignored: list[str]

    @classmethod
    def find(cls, columns: Columns, request: SeriesRequest) -> "Roles":
        """Look the columns up, and refuse one that has two roles."""
        asked = request.table
        given = {"time": [request.time], "target": asked.targets, "id": request.ids, "known": request.known}
        roles: dict[str, str] = {}
        for key, names in (given | {"ignore": asked.ignore}).items():
            for name in (named_column(columns.table, each, ("data", key)) for each in names):
                if roles.setdefault(name, key) != key:
                    raise bad_setting(("data", key), f"{quote(name)} is already named in data.{roles[name]}.")
        (time,), *others = ([name for name in roles if roles[name] == key] for key in (*given, "ignore"))
        for name, kind in _declared(columns, request).items():
            role = roles.get(name, "known")
            if kind not in {"time": ("date", "number"), "known": ("number", "category")}.get(role, ()):
                cause = "an input of a series is a number or a category, and its time is a date or a number"
                raise bad_setting(("data", "columns", name), f"{quote(name)} can't be set to {kind}: {cause}.")
        return cls(TimeColumn.infer(columns, time, _declared(columns, request).get(time)), *others)

    def read_targets(self, columns: Columns) -> pl.DataFrame:
        """Return the targets' columns, with null where one has no value."""
        return pl.DataFrame({name: columns.read_target(columns.table.find(name) or name) for name in self.targets})


def select_inputs(columns: Columns, rows: Indices, roles: Roles, request: SeriesRequest) -> InputColumns:
    """Choose the further columns to learn from, by these rows alone."""
    columns = columns.on(columns.table.where(pl.Series(np.isin(np.arange(len(columns.table)), rows))))
    declared = {name: columns.infer(name) for name in roles.known} | _declared(columns, request)
    selection = select_columns(columns, declared, [roles.time.name, *roles.targets, *roles.ids, *roles.ignored])
    for feature in [each for each in selection.features if each.cells == "date"]:
        if feature.column in roles.known:
            raise bad_setting(("data", "known"), f"{quote(feature.column)} holds dates, not numbers or categories.")
        selection.features.remove(feature)
        selection.left_out[feature.column] = "a further date"
    return selection


def _declared(columns: Columns, request: SeriesRequest) -> dict[str, str]:
    kinds = request.table.kinds.items()
    return {named_column(columns.table, name, ("data", "columns", name)): kind for name, kind in kinds}
