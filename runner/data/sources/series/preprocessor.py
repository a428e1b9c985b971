"""What a run keeps of its series, to read a history and forecast from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.columns.schema import TableSchema, dialect_of
from runner.data.preprocessor import Arrays, BoundsOf, NewData, Preprocessor, ReadRequest, ServingInputs, Tensors
from runner.data.raw import Column
from runner.data.sources.series import accuracy, reporting, wide
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.series.examples import Grid, SeriesExamples, list_windows
from runner.data.sources.series.future import forecast_rows, last_windows
from runner.data.sources.series.gaps import describe_gaps
from runner.data.sources.series.reading import Reader
from runner.data.sources.series.roles import Roles
from runner.data.spec import DataSpec
from runner.errors import DataError
from runner.tables.columns import Columns
from runner.tables.files.reader import Source
from runner.tables.frames import as_frame
from runner.tables.options import Report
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
        dialect = dialect_of(request.overrides)
        options = self.table.options(wide.with_header(dialect) if self.roles.is_wide else dialect, request.progress)
        columns = self.long_table(next(self.table.open(source, options, is_whole=True)))
        table, report, encoder, window = columns.table, options.report, self.encoder, self.encoder.window
        reader = Reader(columns, self.roles, encoder.calendar)
        timeline = reader.timeline()
        if encoder.target.log_mean:
            reader.require_positive(timeline)
        if gaps := describe_gaps(timeline.observed):
            report.note(gaps)
        grid = Grid.of(timeline, self.inputs(reader), window.lookback, window.horizon)
        if not request.with_targets:
            examples = last_windows(grid, encoder, table, report)
            kept = forecast_rows(examples, window.horizon, table, request.keep)
            return NewData(examples, None, kept, report.notes, report.warnings, rows_each=window.horizon)
        examples = self._scored_windows(grid, table, report)
        y, weights = map(np.asarray, encoder.labels(examples))
        y_in_units, origin = encoder.target.in_units(y.astype(float)), reporting.origin_of(examples, window)
        return NewData(examples, y_in_units, {}, report.notes, report.warnings, origin, weights)

    def _scored_windows(self, grid: Grid, table: RawTable, report: Report) -> SeriesExamples:
        """Return the windows with a full lookback, if there are any, and of those any that training hasn't seen."""
        window, end = self.encoder.window, next(iter(self.encoder.ends), -np.inf)
        for least in (window.lookback, window.least_history):
            if len(examples := list_windows(grid, replace(window, least_history=least), -np.inf, False)):
                break
        else:
            raise DataError(f"{table.path} is too short to score: it needs more than {window.least_history:,} steps.")
        if (is_new := grid.times[examples.starts] > end).all():
            return examples
        seen = f"The run has trained on the times up to {grid.timeline.show(end)}"
        if not is_new.any():
            report.warn(f"{seen}, so unless these series are new, the scores flatter it.")
            return examples
        report.note(f"{seen}, so only later ones are scored.")
        return examples[np.flatnonzero(is_new)]

    def long_table(self, columns: Columns) -> Columns:
        """Return the table with a row for each time. Refuse one that lacks the time, an ID or a target."""
        roles = self.roles
        if roles.is_wide and wide.date_columns(columns.table):
            columns = wide.as_long(columns, roles.ids, roles.targets[0])
        self.table.require(columns.table, [*roles.time.columns, *roles.ids, *roles.targets])
        return columns

    def inputs(self, reader: Reader) -> pl.DataFrame:
        """Return the columns beside the targets, with a row for each of the table's."""
        inputs = reader.by_step(self.table.inputs(reader.columns))
        reader.columns.report_infinite()
        return inputs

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

    def scores(self, x: SeriesExamples, predicted: Arrays) -> Mapping[str, float]:
        return accuracy.Accuracy.of(x, np.asarray(predicted), self.encoder.window).scores()

    def interval_plots(self, x: SeriesExamples, predicted: Array, bounds: BoundsOf) -> Mapping[str, Drawing]:
        from runner.data.sources.series.plots import plots

        return plots(x, predicted, bounds, self.encoder)

    def input_layout(self) -> object:
        encoder = self.encoder
        return (
            encoder.window.season,
            encoder.targets,
            self.roles.known,
            encoder.cycles,
            bool(encoder.ends),
            self.table.input_layout(),
        )
