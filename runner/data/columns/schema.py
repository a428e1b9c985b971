"""What a run keeps of its table, to read further files just as it read the first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Self

import polars as pl

from runner.aliases import Note
from runner.config.checking import Checker
from runner.config.compose import compose
from runner.data.columns.category import CategoryEncoder
from runner.data.columns.encoding import TableEncoder
from runner.data.columns.labels import Labels
from runner.data.columns.request import TableRequest, named_column
from runner.data.columns.selection import InputColumns
from runner.data.spec import LoadContext, no_progress
from runner.errors import DataError, UsageError, bad_setting, closest, suggest
from runner.tables.cells.categories import respelled
from runner.tables.columns import Columns
from runner.tables.files.reader import Source, read_blocks, read_table
from runner.tables.options import ReadOptions
from runner.tables.raw_table import RawTable, as_text, column_key
from runner.tables.settings import NO_LIMITS, Conventions, Dialect, Rules


@dataclass(frozen=True)
class TableSchema:
    """A table's columns, how its file is written, and the encoders of its inputs."""

    encoder: TableEncoder
    labels: Labels
    columns: list[str]  # all of the training file's, in its order
    dialect: Dialect
    left_out: dict[str, str]
    rules: Rules
    conventions: Conventions = field(default_factory=Conventions)

    @classmethod
    def of(cls, columns: Columns, request: TableRequest, labels: Labels, selection: InputColumns) -> Self:
        """Return a schema that reads further files as these columns were read. It is yet to be fitted."""
        table, has_point = columns.table, columns.notation.found("number")
        dialect = replace(
            table.dialect,
            decimal=table.dialect.decimal if has_point is None else "." if has_point else ",",
            day_first=columns.notation.found("date") if table.dialect.day_first is None else table.dialect.day_first,
        )
        for name in request.category_map:
            if (column := named_column(table, name, ("data", "category_map", name))) not in selection.values:
                request.refuse_category_map(table, column)
        used = set(map(column_key, [*selection.values, *labels.names]))
        return cls(
            encoder=TableEncoder(
                [each.configured(selection.values[each.column], columns, request) for each in selection.features]
            ),
            labels=labels,
            columns=table.cells.columns,
            dialect=dialect,
            left_out=selection.left_out,
            rules=columns.options.rules,
            conventions=Conventions(
                first_years=tuple(columns.first_years.items()),
                dotted_day_first=request.dialect.day_first is not False and columns.notation.dotted_day_first,
                skipped_rows=table.skipped_rows,
                clocks={key: clock for key, clock in columns.clocks.items() if key in used},
                currencies={key: found for key, found in columns.currencies.items() if key in used},
            ),
        )

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each of the file's columns that is an input."""
        return {each.column: each.kind for each in self.encoder.features if each.source == each.column}

    def fit(self, x: pl.DataFrame) -> Self:
        """Return the schema with its encoders fitted to the training split's input columns."""
        return replace(self, encoder=self.encoder.fit(x))

    def input_layout(self) -> object:
        """Return what the encoded inputs stand for."""
        return [(each.column, each.layout()) for each in self.encoder.features]

    def options(self, dialect: Dialect, progress: Note = no_progress) -> ReadOptions:
        """Return the options for a further file: `dialect`, and where that is silent, what training found."""
        return ReadOptions(dialect, self.rules, self.columns, self.dialect, self.conventions, progress=progress)

    def inputs(self, columns: Columns) -> pl.DataFrame:
        """Return the input columns, typed, under the names that they had in training."""
        self.require(columns.table, list(self.kinds))
        x = {each.column: each.read(columns) for each in self.encoder.features}
        for name in x.keys() - {each.source for each in self.encoder.features if each.source != each.column}:
            if len(found := columns.currencies_of(name)) > 1:  # in a series, whose training period had only one
                cause = f"{columns.table.path}: {name!r} is in {found[0]} in the training rows, and then in {found[1]}"
                raise DataError(f"{cause}. Convert it to one currency.")
        return pl.DataFrame(x)

    def respelled(self, x: pl.DataFrame, category_map: Mapping[str, Mapping[str, str]]) -> pl.DataFrame:
        """Return new rows with other spellings of categories replaced by those that training knew."""
        categories = {
            column_key(each.column): each for each in self.encoder.features if isinstance(each, CategoryEncoder)
        }
        for name, spellings in category_map.items():
            if (encoder := categories.get(column_key(name))) is None:
                advice = suggest(name, [each.column for each in categories.values()])
                raise UsageError(f"data.category_map: the run has no input of categories called {name!r}. {advice}")
            x = x.with_columns(respelled(x[encoder.column], spellings, encoder.folds_case).alias(encoder.column))
        return x

    def require(self, table: RawTable, names: list[str]) -> None:
        """Refuse a table that lacks one of these columns."""
        for name in names:
            if table.find(name) is None:
                match = closest(name, set(table.cells.columns) - set(self.columns))
                found = f"Is it the one called {match!r}?" if match else f"It has: {table.listed_columns()}."
                raise DataError(f"{table.path} has no column {name!r}, which the run needs. {found}")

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


def rules_of(context: LoadContext) -> Rules:
    """Return the rules where no preprocessor is stored: today's, but for any that are stored on their own."""
    return Rules(**(context.stored or {}).get("rules", {}))


def open_training_file(request: TableRequest, rules: Rules, kept: TableSchema | None, context: LoadContext) -> Columns:
    """Read the training file, with the conventions of the schema that a run has `kept`."""
    for split, source in request.sources.items():
        if isinstance(source, Path) and not source.exists():
            setting = "path" if split == "train" else f"{split}_path"
            raise bad_setting(("data", setting), f"there is no file {source}.")
    if not request.targets:
        raise bad_setting(("data", "target"), "name at least one column.")
    dialect = request.dialect if rules.limits_size else replace(request.dialect, limits=NO_LIMITS)
    conventions = Conventions(first_years=kept.conventions.first_years if kept else ())
    expected = [*request.targets, *request.kinds]
    options = ReadOptions(dialect, rules, expected, conventions=conventions, progress=context.progress)
    table = read_table(request.sources["train"], options)
    for name in request.case_sensitive:
        named_column(table, name, ("data", "case_sensitive"))
    for name in dialect.missing if isinstance(dialect.missing, dict) else ():
        named_column(table, name, ("data", "missing", name))
    return Columns.of(table, options)


def kept_columns(table: RawTable, names: Sequence[str]) -> dict[str, pl.Series]:
    """Return the columns that --keep names, as text."""
    kept = {}
    for name in names:
        found = table.find(name)
        if found is None:
            raise UsageError(f"--keep {name}: {table.path} has no such column. {suggest(name, table.cells.columns)}")
        kept[found] = as_text(table.cells[found]).str.strip_chars()
    return kept


def settings_for_new_rows(overrides: Sequence[str]) -> tuple[Dialect, Mapping[str, Mapping[str, str]]]:
    """Return the dialect that KEY=VALUE settings give, and `data.category_map`."""
    maps = [each for each in overrides if each.startswith("data.category_map")]
    document, path = compose({}, maps), ("data", "category_map")
    with document.placing_errors():
        category_map = Checker(document).value(Mapping[str, Mapping[str, str]], document.get(path) or {}, path)
    return dialect_of([each for each in overrides if each not in maps]), category_map


def dialect_of(overrides: Sequence[str]) -> Dialect:
    """Return what the KEY=VALUE settings of `predict` or `evaluate` say about how a file is written."""
    document = compose({}, overrides)
    if set(document.values) - {"data"}:
        settings = ", ".join(f"data.{each.name}" for each in fields(Dialect))
        raise UsageError(f"Only these can be set for new input: {settings}.")
    with document.placing_errors():
        given = document.values.get("data") or {}
        return Checker(document).settings(Dialect, given, ("data",))
