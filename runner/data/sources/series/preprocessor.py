"""What a run keeps of its series, to read a history and forecast from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from runner.aliases import Indices
from runner.data.columns.schema import TableSchema, dialect_of
from runner.data.preprocessor import Arrays, NewData, Preprocessor, ReadRequest, ServingInputs, Tensors
from runner.data.raw import Column
from runner.data.sources.series import reporting
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.series.examples import Grid, SeriesExamples, list_windows
from runner.data.sources.series.future import forecast_rows, last_windows
from runner.data.sources.series.roles import Roles
from runner.data.sources.series.timeline import describe_gaps, read_timeline
from runner.data.spec import DataSpec
from runner.errors import DataError
from runner.tables.columns import Columns
from runner.tables.files.reader import Source
from runner.tables.frames import as_frame
from runner.tables.raw_table import RawTable

if TYPE_CHECKING:
    from runner.data.columns.export import ExportedColumns
    from runner.display.plots.canvas import Drawing


@dataclass(frozen=True)
class SeriesPreprocessor(Preprocessor[SeriesExamples]):
    """Encodes windows of a series, and reads further files just as the training file was read."""

    name = "series"
    takes_options = True

    table: TableSchema  # reads the files, and the columns beside the targets
    roles: Roles
    encoder: SeriesEncoder

    @property
    def learns(self) -> bool:
        """True, though the source does the fitting: it needs the result to list the windows."""
        return True

    def transform(self, x: SeriesExamples) -> Arrays:
        return self.encoder.encode(x)  # type: ignore[return-value]  # a split takes lazy rows as it does an array

    def read(self, request: ReadRequest) -> NewData[SeriesExamples]:
        return self._read(request.path, request)

    def read_rows(self, rows: object, request: ReadRequest) -> NewData[SeriesExamples]:
        return self._read(as_frame(rows, self.table.columns), request)

    def _read(self, source: Source, request: ReadRequest) -> NewData[SeriesExamples]:
        """Return the last window of each series or, to be scored, every window."""
        options = self.table.options(dialect_of(request.overrides), request.progress)
        columns = next(self.table.open(source, options, is_whole=True))
        table, report, encoder, window = columns.table, options.report, self.encoder, self.encoder.window
        self.require_columns(table)
        targets, timeline = self.roles.read_targets(columns), read_timeline(columns, self.roles, encoder.frequency)
        if gaps := describe_gaps(timeline.with_targets(targets, table)):
            report.note(gaps)
        grid = Grid.of(timeline, self.values(columns, targets), window.lookback, window.horizon)
        columns.report_infinite()
        if not request.with_targets:
            examples = last_windows(grid, encoder, table, report)
            kept = forecast_rows(examples, window.horizon, table, request.keep)
            return NewData(examples, None, kept, report.notes, report.warnings, rows_each=window.horizon)
        # A full lookback before each window, as in the run's own test, if the file is long enough for that.
        for least in (window.lookback, window.least_history):
            examples = list_windows(grid, encoder.targets, replace(window, least_history=least), -np.inf, False)
            if len(examples):
                y, weights = map(np.asarray, encoder.labels(examples))
                y_in_units, origin = (
                    encoder.target.in_units(y.astype(float)),
                    reporting.origin_of(examples, window),
                )
                return NewData(examples, y_in_units, {}, report.notes, report.warnings, origin, weights)
        raise DataError(f"{table.path} is too short to score: it needs more than {window.least_history:,} steps.")

    def require_columns(self, table: RawTable) -> None:
        """Refuse a table that lacks the time, an ID or a target."""
        self.table.require(table, [self.roles.time.name, *self.roles.ids, *self.roles.targets])

    def values(self, columns: Columns, targets: pl.DataFrame) -> pl.DataFrame:
        """Return the targets and the further inputs, with a row for each of the table's."""
        return targets.with_columns(self.table.inputs(columns))

    def export(self, spec: DataSpec) -> tuple[Tensors, Tensors]:
        return self._exported().layers()

    def serving_inputs(self, spec: DataSpec) -> ServingInputs:
        return self._exported().served()

    def export_examples(self) -> tuple[SeriesExamples, Arrays]:
        from runner.data.sources.series.export import made_up_windows

        return made_up_windows(self)

    def column_names(self) -> Mapping[str, str]:
        return {name: feature.column for name, feature in self._exported().features.items()}

    def _exported(self) -> ExportedColumns:
        from runner.data.sources.series.export import exported_columns

        return exported_columns(self)

    def input_columns(self, x: SeriesExamples) -> Mapping[str, Column]:
        return reporting.input_columns(x, self.encoder)

    def permute(self, x: SeriesExamples, column: str, order: Indices) -> SeriesExamples:
        return replace(x, swapped=(column, x.starts[order]))

    def baselines(self, x: SeriesExamples) -> Mapping[str, Arrays]:
        return {"seasonal_naive": reporting.seasonal_naive(x, self.encoder)}

    def plots(self, x: SeriesExamples, actual: Arrays, predicted: Arrays) -> Mapping[str, Drawing]:
        return reporting.plots(x, np.asarray(predicted), self.encoder)

    def input_layout(self) -> object:
        encoder = self.encoder
        return encoder.window.season, encoder.targets, self.roles.known, encoder.cycles, self.table.input_layout()
