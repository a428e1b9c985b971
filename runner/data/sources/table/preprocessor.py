"""The preprocessor of a table: from files and frames to the model's inputs, and the same for an export."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.columns.base import Drift
from runner.data.columns.drift import count_drift, report_drift
from runner.data.columns.effects import learn_effects
from runner.data.columns.labels import target_array
from runner.data.columns.schema import TableSchema, kept_columns, settings_for_new_rows
from runner.data.preprocessor import Arrays, NewData, Preprocessor, ReadRequest, ServingInputs, Tensors
from runner.data.raw import Cells, Column, RowOrigin
from runner.data.spec import DataSpec
from runner.errors import DataError
from runner.tables.columns import Columns
from runner.tables.files.reader import Source
from runner.tables.frames import as_frame
from runner.tables.options import ReadOptions, Report, quote
from runner.tables.raw_table import as_text
from runner.tables.settings import Dialect

if TYPE_CHECKING:
    from runner.data.columns.export import ExportedColumns


_CHECKED_ROWS = 32  # of an export


@dataclass(frozen=True)
class TablePreprocessor(TableSchema, Preprocessor[pl.DataFrame]):
    """Encodes typed columns, and reads further files as the first was read."""

    name = "table"
    takes_options = True

    time_column: str | None = None  # by which the rows were found to be a time series
    group_by: str | None = None
    weight: str | None = None

    def transform(self, x: pl.DataFrame) -> Arrays:
        arrays: Arrays = self.encoder.transform(x)
        return arrays

    def with_targets(self, x: pl.DataFrame, y: Array, weights: Array | None) -> tuple[Self, Arrays]:
        if not self.encoder.with_effects:
            return self, self.transform(x)
        encoder, inputs = learn_effects(self.encoder, x, y, weights, self.labels.task == "classification")
        return replace(self, encoder=encoder), inputs

    def weights(self, columns: Columns) -> Array | None:
        """Return each row's weight, if the run has any."""
        if self.weight is None:
            return None
        self.require(columns.table, [self.weight])
        weights = columns.read(columns.table.find(self.weight) or self.weight, "number")
        if len(wrong := (weights < 0).fill_null(True).arg_true()):
            found = "is empty" if weights[wrong[0]] is None else f"is {weights[wrong[0]]:g}"
            cause = f"{columns.table.place(wrong[0])}: {quote(self.weight)} {found}"
            raise DataError(f"{cause}, and data.weight needs a number from 0 in every row.")
        if not weights.max():
            raise DataError(f"{columns.table.path}: every row has the weight 0 in {quote(self.weight)}.")
        return weights.to_numpy()

    def read(self, request: ReadRequest) -> NewData[pl.DataFrame]:
        return next(self.read_source(request.path, request, is_whole=True))

    def read_blocks(self, request: ReadRequest) -> Iterator[NewData[pl.DataFrame]]:
        return self.read_source(request.path, request, is_whole=False)

    def read_rows(self, rows: object, request: ReadRequest) -> NewData[pl.DataFrame]:
        return next(self.read_source(self.as_frame(rows, request), request, is_whole=True))

    def as_frame(self, rows: object, request: ReadRequest) -> pl.DataFrame:
        """Return rows from Python as a frame. An array's columns are the training file's, or just its inputs."""
        if not isinstance(rows, np.ndarray):
            return as_frame(rows, self.columns)
        if rows.dtype.names:
            return as_frame({name: rows[name] for name in rows.dtype.names})
        targets = self.labels.names if request.with_targets else ()
        needed = [name for name in self.columns if name in self.kinds or name in targets]
        layouts = (needed, self.columns, [name for name in self.columns if name not in self.labels.names])
        rows = np.atleast_2d(rows)
        names = next((each for each in layouts if (len(each),) == rows.shape[1:]), None)
        if names is None:
            raise DataError(f"The array has the shape {rows.shape}. It needs these columns: {', '.join(needed)}.")
        return as_frame(dict(zip(names, rows.T, strict=True)))

    def read_source(self, source: Source, request: ReadRequest, *, is_whole: bool) -> Iterator[NewData[pl.DataFrame]]:
        """Read a file or a data frame, as one block or as several. The last brings the notes and the warnings."""
        dialect, category_map = settings_for_new_rows(request.overrides)
        options, drifts = self.options(dialect, request.progress), [Drift() for _ in self.encoder.features]
        classes = request.spec.classes if request.spec.task == "classification" else None
        for columns in self.open(source, options, is_whole=is_whole or request.with_targets):
            new = self._examples(columns, classes) if request.with_targets else NewData(self.inputs(columns))
            x = self.respelled(new.x, category_map)
            count_drift(self.encoder.features, drifts, x)
            report = options.report if columns.table.is_last else Report()
            if columns.table.is_last:
                columns.report_infinite()
                report_drift(self.encoder.features, drifts, report)
            kept = kept_columns(columns.table, request.keep)
            yield replace(new, x=x, kept=kept, notes=report.notes, warnings=report.warnings)

    def export(self, spec: DataSpec) -> tuple[Tensors, Tensors]:
        return self._exported().layers()

    def serving_inputs(self, spec: DataSpec) -> ServingInputs:
        return self._exported().served()

    def export_examples(self) -> tuple[pl.DataFrame, Arrays]:
        from runner.data.columns.export import as_read, made_up

        exported, features = self._exported(), self.encoder.features
        cells = pl.DataFrame(made_up(features, _CHECKED_ROWS))
        inputs = {name: each.as_input(cells[each.column], exported.options) for name, each in exported.features.items()}
        return as_read(cells, features, exported.options), inputs

    def column_names(self) -> Mapping[str, str]:
        return {name: feature.column for name, feature in self._exported().features.items()}

    def _exported(self) -> "ExportedColumns":
        from runner.data.columns.export import ExportedColumns, by_input_name

        return ExportedColumns(by_input_name(self.encoder.features), self.options(Dialect()), self.encoder.layers)

    def input_columns(self, x: pl.DataFrame) -> Mapping[str, Column]:
        return {each.column: each.as_column(x[each.column]) for each in self.encoder.features}

    def permute(self, x: pl.DataFrame, column: str, order: Indices) -> pl.DataFrame:
        return x.with_columns(x[column].gather(order))

    def examples(self, source: Source, options: ReadOptions, classes: list[str] | None) -> NewData[pl.DataFrame]:
        """Return those rows of a further file that have a target."""
        columns = next(self.open(source, options, is_whole=True))
        examples = self._examples(columns, classes)
        columns.report_infinite()
        return examples

    def _examples(self, columns: Columns, classes: list[str] | None) -> NewData[pl.DataFrame]:
        self.require(columns.table, [*self.kinds, *self.labels.names])
        columns, targets = self.labels.read(columns)
        x, y = self.inputs(columns), target_array(targets, classes, columns.table)
        return NewData(x, y, origin=origin_of(columns, self.group_by), weights=self.weights(columns))


def origin_of(columns: Columns, group_by: str | None) -> RowOrigin:
    """Return each row's line, its cells as they stand in the file, and its group if the file has that column."""
    table = columns.table

    def cells(rows: Indices) -> Cells:
        return {each.name: as_text(each).to_list() for each in table.cells[rows]}

    name = group_by and table.find(group_by)
    groups = columns.read(name, "category", columns.signs(name)).to_physical().to_numpy() if name else None
    return RowOrigin(f"{table.unit} of {table.path.name}", table.lines.to_numpy(), cells, groups)
