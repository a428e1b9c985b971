"""What a run keeps of its table, to read further files just as it read the first."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.config.checking import Checker
from runner.config.compose import compose
from runner.data.preprocessor import NewData, Preprocessor, ReadRequest, ServingInputs, Tensors
from runner.data.sources.table.columns import Columns
from runner.data.sources.table.dialect import Dialect
from runner.data.sources.table.features import Encoder
from runner.data.sources.table.labels import Labels, class_indices
from runner.data.sources.table.reading import Table, read_table
from runner.data.spec import DataSpec
from runner.errors import DataError, UsageError, closest, suggest
from runner.plugins.signatures import read_signature


@dataclass(frozen=True)
class TablePreprocessor(Preprocessor[pl.DataFrame]):
    """Encodes typed columns as one vector a row, and reads further files just as the training file was read."""

    name = "table"
    takes_options = True

    encoder: Encoder
    labels: Labels
    columns: list[str]  # all of the training file's, in its order
    dialect: Dialect
    left_out: dict[str, str]

    def fit(self, x: pl.DataFrame) -> Self:
        kinds = {feature.column: feature.kind for feature in self.encoder.features}
        return replace(self, encoder=Encoder.fit(kinds, x.to_dict()))

    def transform(self, x: pl.DataFrame) -> Array:
        return np.asarray(self.encoder.encode(x.to_dict()))

    def read(self, request: ReadRequest) -> NewData[pl.DataFrame]:
        columns = self.open(request.path, _dialect(request.overrides))
        table = columns.table
        if request.with_targets:
            classes = request.spec.classes if request.spec.task == "classification" else None
            return NewData(*self.examples(columns, classes), notes=table.notes)
        kept = {}
        for name in request.keep:
            found = table.find(name)
            if found is None:
                raise UsageError(
                    f"--keep {name}: {table.path} has no such column. {suggest(name, table.cells.columns)}"
                )
            kept[found] = table.cells[found].to_list()
        return NewData(self.inputs(columns), None, kept, [*table.notes, *self.unseen(columns)])

    def export(self, spec: DataSpec) -> tuple[Tensors, Tensors]:
        from runner.data.sources.table.layers import encoding_layers

        return encoding_layers(self.encoder)

    def serving_inputs(self, spec: DataSpec) -> ServingInputs:
        """Take dates as text, and tidy categories as the reader does."""
        from runner.data.sources.table.layers import serving_inputs

        return serving_inputs(self.encoder)

    def input_layout(self) -> object:
        features = self.encoder.features
        return [
            (each.column, each.categories, each.cycles, each.scaler and each.scaler.marks_missing) for each in features
        ]

    def open(self, path: Path, dialect: Dialect) -> Columns:
        table = read_table(path, dialect, self.columns)
        if not self.dialect.header:
            table = self._named_by_position(table, dialect)
        self.require(table, [feature.column for feature in self.encoder.features])
        return Columns(table, self.dialect)

    def inputs(self, columns: Columns) -> pl.DataFrame:
        """Return the input columns, typed, under the names that they had in training."""
        features, find = self.encoder.features, columns.table.find
        return pl.DataFrame(
            {each.column: columns.read(find(each.column) or each.column, each.kind) for each in features}
        )

    def unseen(self, columns: Columns) -> list[str]:
        """A note for each column with categories that the model has no input for."""
        notes = []
        for feature in (each for each in self.encoder.features if each.kind == "category"):
            values = columns.read(columns.table.find(feature.column) or feature.column, "category")
            if len(unknown := values.filter(pl.Series(feature.to_array(values) < 0)).drop_nulls()):
                rows = f"{len(unknown):,} of {len(values):,} rows"
                notes.append(f"{feature.column}: {rows} have a category that is rare or new, such as {unknown[0]!r}.")
        return notes

    def examples(self, columns: Columns, classes: list[str] | None) -> tuple[Any, Any]:
        """The inputs and the targets of the rows that have a target."""
        self.require(columns.table, self.labels.names)
        columns, targets = with_targets(columns, self.labels)
        return self.inputs(columns), class_indices(targets[:, 0], classes, columns) if classes else targets.to_numpy()

    def require(self, table: Table, names: list[str]) -> None:
        for name in names:
            if table.find(name) is None:
                match = closest(name, set(table.cells.columns) - set(self.columns))
                found = f" Is it the one called {match!r}?" if match else f" It has: {', '.join(table.cells.columns)}."
                raise DataError(f"{table.path} has no column {name!r}, which the run needs.{found}")

    def _named_by_position(self, table: Table, dialect: Dialect) -> Table:
        """Like the training file, this one has no header, unless it says column_1 and so on. It may lack the target."""
        if table.dialect.header and any(map(table.find, self.columns)):
            return table
        table = read_table(table.path, replace(dialect, header=False), ())
        inputs = [name for name in self.columns if name not in self.labels.names]
        if table.cells.width not in (len(inputs), len(self.columns)):
            raise DataError(
                f"{table.path} has {table.cells.width} columns, but the run's table had {len(self.columns)}."
            )
        names = inputs if table.cells.width == len(inputs) else self.columns
        return replace(table, cells=table.cells.rename(dict(zip(table.cells.columns, names, strict=True))))


def with_targets(columns: Columns, labels: Labels) -> tuple[Columns, pl.DataFrame]:
    """The rows that have a target, and those targets."""
    table, targets = columns.table, labels.read(columns)
    known = targets.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    if not known.any():
        raise DataError(f"{table.path} has no row with a value in {', '.join(map(repr, labels.names))}.")
    if known.all():
        return columns, targets
    dropped = len(known) - int(known.sum())
    table.notes.append(f"{table.path.name}: dropped {dropped:,} of {len(known):,} rows, which have no target.")
    return Columns(table.where(known), columns.usual), targets.filter(known)


def _dialect(overrides: Sequence[str]) -> Dialect:
    document = compose({}, overrides)
    if set(document.values) - {"data"}:
        raise UsageError(
            f"Only these can be set for new input: {', '.join(f'data.{f.name}' for f in fields(Dialect))}."
        )
    with document.placing_errors():
        given = document.values.get("data") or {}
        return Dialect(**Checker(document, print).section(read_signature(Dialect), given, ("data",)))
