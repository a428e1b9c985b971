"""What a run keeps of its table, to read further files just as it read the first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from runner.aliases import Array, Indices, JsonObject, Note, Tensor
from runner.config.checking import Checker
from runner.config.compose import compose
from runner.data.columns.encoding import Encoder, Feature
from runner.data.columns.labels import Labels, target_array
from runner.data.columns.text import TextFeature
from runner.data.preprocessor import Arrays, NewData, Preprocessor, ReadRequest, ServingInputs, Tensors
from runner.data.raw import Column, Origin
from runner.data.sources.table.checks.drift import Drift
from runner.data.sources.table.examples import ROWS, as_exported, as_read, made_up, made_up_text
from runner.data.sources.table.reporting import as_column, origin_of
from runner.data.sources.table.starter import starter_lines
from runner.data.spec import DataSpec, no_progress, with_texts
from runner.errors import DataError, UsageError, closest, suggest
from runner.plugins.signatures import read_signature
from runner.tables.columns import Columns
from runner.tables.files.reader import Source, read_blocks, read_table
from runner.tables.frames import as_frame
from runner.tables.options import ReadOptions, Report
from runner.tables.raw_table import RawTable, as_text
from runner.tables.settings import FORMAT_1_RULES, Conventions, Dialect, Kind, Rules

if TYPE_CHECKING:
    from runner.data.columns.export import ExportedColumns


@dataclass(frozen=True)
class TablePreprocessor(Preprocessor[pl.DataFrame]):
    """Encodes typed columns as one vector a row beside any texts, and reads further files as the first was read."""

    name = "table"
    takes_options = True

    encoder: Encoder
    labels: Labels
    columns: list[str]  # all of the training file's, in its order
    dialect: Dialect
    left_out: dict[str, str]
    rules: Rules = FORMAT_1_RULES  # a run of that format stores none
    conventions: Conventions = field(default_factory=Conventions)
    time_column: str | None = None  # by which the rows were found to be a time series
    group_by: str | None = None
    texts: list[TextFeature] = field(default_factory=list)  # in the order of `DataSpec.text_inputs`

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each of the file's columns that is an input."""
        kinds = {each.column: each.kind for each in self.encoder.features if not each.currency_of}
        return kinds | {each.column: "text" for each in self.texts}

    def fit(self, x: pl.DataFrame) -> Self:
        texts = [each.fit(x[each.column]) for each in self.texts]
        return replace(self, encoder=self.encoder.fit(x, self.rules), texts=texts)

    def transform(self, x: pl.DataFrame) -> Arrays:
        vectors = self.encoder.encode(x) if self.encoder.features else None
        arrays: Arrays = with_texts(vectors, [each.to_array(x[each.column]) for each in self.texts])
        return arrays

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
        options = self.options(dialect_of(request.overrides), request.progress)
        drift = Drift(self.encoder.features, self.texts)
        classes = request.spec.classes if request.spec.task == "classification" else None
        for columns in self.open(source, options, is_whole=is_whole or request.with_targets):
            x, y, origin = (
                self._examples(columns, classes) if request.with_targets else (self.inputs(columns), None, None)
            )
            drift.add(x)
            report = options.report if columns.table.is_last else Report()
            if columns.table.is_last:
                columns.report_infinite()
                drift.report(report)
            yield NewData(x, y, kept_columns(columns.table, request.keep), report.notes, report.warnings, origin)

    def export(self, spec: DataSpec) -> tuple[Tensors, Tensors]:
        return self._exported().layers()

    def serving_inputs(self, spec: DataSpec) -> ServingInputs:
        return self._exported().served()

    def export_examples(self) -> tuple[pl.DataFrame, Arrays]:
        features = self.encoder.features
        cells = pl.DataFrame(
            [*(made_up(each, ROWS, index) for index, each in enumerate(features)), *map(made_up_text, self.texts)]
        )
        exported = {name: as_exported(cells[column], self.conventions) for name, column in self.column_names().items()}
        return as_read(cells, features, self.options(Dialect())), exported

    def column_names(self) -> Mapping[str, str]:
        return {name: feature.column for name, feature in self._exported().features.items()}

    def _exported(self) -> "ExportedColumns":
        from keras import ops

        from runner.data.columns.export import ExportedColumns, by_input_name

        def encode(arrays: dict[str, Tensor]) -> Tensors:
            blocks = [ops.cast(block, "float32") for block in self.encoder.apply(arrays, ops)]
            return with_texts(ops.concatenate(blocks, axis=-1) if blocks else None, [arrays[name] for name in texts])

        texts = {each.column: each for each in self.texts}
        features = by_input_name([*self.encoder.features, *(Feature(name, "text") for name in texts)])
        return ExportedColumns(features, self.options(Dialect()), encode, texts=texts)

    def input_columns(self, x: pl.DataFrame) -> Mapping[str, Column]:
        kinds = {each.column: each.kind for each in self.encoder.features} | self.kinds
        x = x.with_columns(each.merged(x[each.column]) for each in self.encoder.features if each.folds_case)
        return {name: as_column(x[name], kind) for name, kind in kinds.items()}

    def permute(self, x: pl.DataFrame, column: str, order: Indices) -> pl.DataFrame:
        return x.with_columns(x[column].gather(order))

    def input_layout(self) -> object:
        features = self.encoder.features
        return [
            (each.column, each.categories, each.cycles, each.scaler and each.scaler.marks_missing) for each in features
        ] + [(each.column, [vocabulary.terms for vocabulary in each.vocabularies]) for each in self.texts]

    def starter_lines(self, given: JsonObject) -> list[str]:
        return starter_lines(self, given)

    def options(self, dialect: Dialect, progress: Note = no_progress) -> ReadOptions:
        """Return the options for a further file: `dialect`, and where that is silent, what training found."""
        return ReadOptions(dialect, self.rules, self.columns, self.dialect, self.conventions, progress=progress)

    def examples(
        self, source: Source, options: ReadOptions, classes: list[str] | None
    ) -> tuple[pl.DataFrame, Array, Origin]:
        """Return the inputs, the targets and the origin of those rows of a further file that have a target."""
        columns = next(self.open(source, options, is_whole=True))
        examples = self._examples(columns, classes)
        columns.report_infinite()
        return examples

    def inputs(self, columns: Columns) -> pl.DataFrame:
        """Return the input columns, typed, under the names that they had in training."""
        signs, find = {each.column: each.signs for each in self.encoder.features}, columns.table.find
        self.require(columns.table, list(self.kinds))
        x = {name: columns.read(find(name) or name, kind, signs.get(name, ())) for name, kind in self.kinds.items()}
        amounts = {each.column: each.currency_of for each in self.encoder.features if each.currency_of}
        for name in x.keys() - amounts.values():
            if len(found := columns.currencies_of(name)) > 1:  # in a series, whose training period had only one
                cause = f"{columns.table.path}: {name!r} is in {found[0]} in the training rows, and then in {found[1]}"
                raise DataError(f"{cause}. Convert it to one currency.")
        return pl.DataFrame(x | {name: columns.read_currency(x[column]) for name, column in amounts.items()})

    def require(self, table: RawTable, names: list[str]) -> None:
        """Refuse a table that lacks one of these columns."""
        for name in names:
            if table.find(name) is None:
                match = closest(name, set(table.cells.columns) - set(self.columns))
                found = f"Is it the one called {match!r}?" if match else f"It has: {table.listed_columns()}."
                raise DataError(f"{table.path} has no column {name!r}, which the run needs. {found}")

    def _examples(self, columns: Columns, classes: list[str] | None) -> tuple[pl.DataFrame, Array, Origin]:
        self.require(columns.table, [*self.kinds, *self.labels.names])
        columns, targets = self.labels.read(columns)
        return self.inputs(columns), target_array(targets, classes, columns.table), origin_of(columns, self.group_by)

    def open(self, source: Source, options: ReadOptions, *, is_whole: bool) -> Iterator[Columns]:
        """Yield a further file's columns, as one block or as several."""

        def blocks() -> Iterator[RawTable]:
            return map(self._named_by_position, read_blocks(source, options))

        tables = iter([self._named_by_position(read_table(source, options))]) if is_whole else blocks()
        columns = Columns.of(next(tables), options)
        if not columns.table.is_last:
            columns.notation.all_blocks = blocks
        yield columns
        yield from map(columns.on, tables)

    def _named_by_position(self, table: RawTable) -> RawTable:
        """Name the columns of a file that, like the training file, has no header. It may lack the target."""
        if self.dialect.header or (table.dialect.header and any(map(table.find, self.columns))):
            return table
        inputs, width = [name for name in self.columns if name not in self.labels.names], table.cells.width
        if width not in (len(inputs), len(self.columns)):
            raise DataError(f"{table.path} has {width} columns, but the run's table had {len(self.columns)}.")
        names = inputs if width == len(inputs) else self.columns
        return replace(table, cells=table.cells.rename(dict(zip(table.cells.columns, names, strict=True))))


def kept_columns(table: RawTable, names: Sequence[str]) -> dict[str, pl.Series]:
    """Return the columns that --keep names, as text."""
    kept = {}
    for name in names:
        found = table.find(name)
        if found is None:
            raise UsageError(f"--keep {name}: {table.path} has no such column. {suggest(name, table.cells.columns)}")
        kept[found] = as_text(table.cells[found]).str.strip_chars()
    return kept


def dialect_of(overrides: Sequence[str]) -> Dialect:
    """Return what the KEY=VALUE settings of `predict` or `evaluate` say about how a file is written."""
    document = compose({}, overrides)
    if set(document.values) - {"data"}:
        settings = ", ".join(f"data.{each.name}" for each in fields(Dialect))
        raise UsageError(f"Only these can be set for new input: {settings}.")
    with document.placing_errors():
        given = document.values.get("data") or {}
        return Dialect(**Checker(document, print).section(read_signature(Dialect), given, ("data",)))
