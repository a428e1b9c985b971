"""What a config asks of a series, and deciding what each column is for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.columns.request import TableRequest, named_column
from runner.data.columns.selection import InputColumns, select_columns
from runner.data.sources.series.settings import parse_frequency
from runner.data.sources.series.times.column import TimeColumn
from runner.errors import bad_setting
from runner.tables.columns import Columns
from runner.tables.options import quote

Aggregate = Literal["sum", "mean", "last", "count"]
Gaps = Literal["zero", "missing"]


@dataclass(frozen=True)
class SeriesRequest:
    """The settings of the `series` source."""

    table: TableRequest
    time: Sequence[str]  # none, if the dates are across the header
    ids: Sequence[str]
    known: Sequence[str]
    horizon: int
    lookback: int | None  # None for `auto`
    season: int | None
    frequency: str | None
    aggregate: Aggregate | None
    gaps: Gaps | None
    timezone: str | None
    refit: bool
    bounds: Mapping[str, str]  # those of `validation_from`, `test_from` and `test_until` that are set


@dataclass(frozen=True)
class Roles:
    """The columns that the config names, as the training file spells them, and how their rows become steps."""

    time: TimeColumn
    targets: list[str]
    ids: list[str]
    known: list[str]
    ignored: list[str]
    case_sensitive: list[str] = field(default_factory=list)
    frequency: str | None = None
    aggregate: Aggregate | None = None
    gaps: Gaps | None = None
    is_wide: bool = False  # whether the file has its dates across the header

    @classmethod
    def find(cls, columns: Columns, request: SeriesRequest) -> "Roles":
        """Look the columns up, and refuse one that has two roles."""
        asked = request.table
        given = {"time": request.time, "target": asked.targets, "id": request.ids, "known": request.known}
        roles: dict[str, str] = {}
        for key, names in (given | {"ignore": asked.ignore}).items():
            for name in (named_column(columns.table, each, ("data", key)) for each in names):
                if roles.setdefault(name, key) != key:
                    raise bad_setting(("data", key), f"{quote(name)} is already named in data.{roles[name]}.")
        times, targets, ids, known, ignored = (
            [name for name in roles if roles[name] == key] for key in (*given, "ignore")
        )
        declared = _declared(columns, request)
        for name, kind in declared.items():
            kinds = {"time": ("date", "number") if len(times) == 1 else (), "known": ("number", "category")}
            if kind not in kinds.get(roles.get(name, "known"), ()):
                cause = "an input of a series is a number or a category, and a time in one column is a date or a number"
                raise bad_setting(("data", "columns", name), f"{quote(name)} can't be set to {kind}: {cause}.")
        step = parse_frequency(request.frequency) if request.frequency else None
        time = TimeColumn.infer(columns, times, declared.get(times[0]), step, request.timezone)
        cased = [name for name in ids if asked.is_case_sensitive(columns.table, name)]
        return cls(time, targets, ids, known, ignored, cased, request.frequency, request.aggregate, request.gaps)

    @property
    def gaps_are_zeros(self) -> bool:
        """Whether a step without a row means 0, as by default it does where rows are added up."""
        return self.gaps == "zero" or (self.gaps is None and self.aggregate in ("sum", "count"))

    def read_targets(self, columns: Columns) -> Array:
        """Return [rows, targets], with NaN where one has no value. A column that is only counted may hold anything."""
        names = [columns.table.find(name) or name for name in self.targets]
        if self.aggregate == "count":
            return np.column_stack([np.where(columns.read(name, "category").is_null(), np.nan, 1) for name in names])
        return np.column_stack([columns.read_target(name).to_numpy() for name in names])


def select_inputs(columns: Columns, rows: Indices, roles: Roles, request: SeriesRequest) -> InputColumns:
    """Choose the further columns to learn from, by these rows alone."""
    columns = columns.on(columns.table.where(pl.Series(np.isin(np.arange(len(columns.table)), rows))))
    declared = {name: columns.infer(name) for name in roles.known} | _declared(columns, request)
    named = [*roles.time.columns, *roles.targets, *roles.ids, *roles.ignored]
    # What one order says of itself, such as its customer, says little of a step.
    single = (
        [name for name in columns.table.cells.columns if name not in {*named, *declared}] if roles.aggregate else []
    )
    selection = select_columns(columns, declared, [*named, *single])
    selection = replace(selection, left_out=selection.left_out | dict.fromkeys(single, "belongs to single rows"))
    for feature in [each for each in selection.features if each.cells == "date"]:
        if feature.column in roles.known:
            raise bad_setting(("data", "known"), f"{quote(feature.column)} holds dates, not numbers or categories.")
        selection.features.remove(feature)
        selection.left_out[feature.column] = "a further date"
    return selection


def _declared(columns: Columns, request: SeriesRequest) -> dict[str, str]:
    kinds = request.table.kinds.items()
    return {named_column(columns.table, name, ("data", "columns", name)): kind for name, kind in kinds}
