"""From table files to splits of typed columns. The preprocessor is fitted afterwards, on the training split alone."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from runner.aliases import Array
from runner.data.sources.table.cells.columns import Columns
from runner.data.sources.table.checks.leaks import warn_of_leaks
from runner.data.sources.table.checks.overlap import warn_of_overlap
from runner.data.sources.table.checks.series import find_time_column
from runner.data.sources.table.features import Encoder
from runner.data.sources.table.files.raw_table import RawTable
from runner.data.sources.table.files.reader import read_table, source_files
from runner.data.sources.table.labels import Labels, sorted_classes, target_array
from runner.data.sources.table.options import ReadOptions, quote
from runner.data.sources.table.preprocessor import TablePreprocessor
from runner.data.sources.table.reporting import origin_of
from runner.data.sources.table.request import TableRequest, named_column
from runner.data.sources.table.selection import Selection, select_columns
from runner.data.sources.table.settings import FORMAT_1_RULES, NO_LIMITS, Conventions, Rules
from runner.data.sources.table.spellings import with_spellings
from runner.data.spec import Data, LoadContext, RowLabels
from runner.data.splits import Indices
from runner.data.splits.splitter import Splitter
from runner.errors import DataError, bad_setting

Examples = tuple[pl.DataFrame, Array]  # the input columns, and each row's class index or values


def load_table(request: TableRequest, splitter: Splitter, context: LoadContext) -> Data:
    """Read and split a table.

    A run that exists reads the columns that it stored, by the rules that it stored, and nothing is inferred again.
    """
    stored = _stored_preprocessor(context)
    kept = None if context.refit else stored
    columns = open_training_file(request, stored.rules if stored else _rules(context), kept, context)
    if kept:
        kept.require(columns.table, kept.labels.names)
    labels = kept.labels if kept else _infer_labels(columns, request, splitter)
    columns, targets = labels.read(columns)
    preprocessor, x = (kept, kept.inputs(columns)) if kept else _infer_inputs(columns, request, labels, context)
    columns.report_infinite()
    classes = sorted_classes(targets.to_series(), labels.names[0]) if labels.task == "classification" else None
    y = target_array(targets, classes, columns.table)
    parts = _divide(columns, request, splitter, y if classes else None)
    splits: dict[str, Examples] = {name: (x[rows], y[rows]) for name, rows in parts.items()}
    origin = origin_of(columns, request.group_by) if context.keeps_raw else None
    origins = {name: origin.subset(rows) for name, rows in parts.items()} if origin else {}
    for name, source in list(request.sources.items())[1:]:
        options = preprocessor.options(replace(columns.options.dialect, sheet=None), context.progress)
        options = replace(options, report=columns.options.report)
        further_x, further_y, origins[name] = preprocessor.examples(source, options, classes)
        splits[name] = further_x, further_y
    if not kept:
        is_random = len(parts) > 1 and not request.group_by and not request.order_by
        preprocessor = _run_checks(preprocessor, (x, y), splits, is_random, columns.options)
    return Data(
        train=splits["train"],
        validation=splits.get("validation"),
        test=splits.get("test"),
        task=labels.task,
        classes=classes or (labels.names if len(labels.names) > 1 else None),
        files=[file for source in request.sources.values() for file in source_files(source)],
        scale_targets=labels.task == "regression",
        notes=columns.options.report.notes,
        warnings=[] if kept else columns.options.report.warnings,
        preprocessor=preprocessor,
        is_fitted=kept is not None,
        row_labels=RowLabels(f"file's {columns.table.unit}s", columns.table.lines.to_numpy()[parts["train"]]),
        origins=origins if origin else {},
    )


def _stored_preprocessor(context: LoadContext) -> TablePreprocessor | None:
    fields = (context.stored or {}).get(TablePreprocessor.name)
    return TablePreprocessor.from_json(fields) if fields else None


def _rules(context: LoadContext) -> Rules:
    """Return today's rules, but for a sweep of format 1, which exists and yet has stored no preprocessor."""
    return FORMAT_1_RULES if context.stored == {} else Rules()


def open_training_file(
    request: TableRequest, rules: Rules, kept: TablePreprocessor | None, context: LoadContext
) -> Columns:
    """Read the training file, with the conventions of the preprocessor that a run has `kept`."""
    for split, source in request.sources.items():
        if isinstance(source, Path) and not source.exists():
            setting = "path" if split == "train" else f"{split}_path"
            raise bad_setting(("data", setting), f"there is no file {source}.")
    if not request.targets:
        raise bad_setting(("data", "target"), "name at least one column.")
    # Format 1 had no limits, and a resume can't raise them.
    dialect = replace(request.dialect, limits=NO_LIMITS) if rules == FORMAT_1_RULES else request.dialect
    conventions = Conventions(first_years=kept.conventions.first_years if kept else ())
    expected = [*request.targets, *request.kinds]
    options = ReadOptions(dialect, rules, expected, conventions=conventions, progress=context.progress)
    table = read_table(request.sources["train"], options)
    for name in dialect.missing if isinstance(dialect.missing, dict) else ():
        named_column(table, name, ("data", "missing", name))
    return Columns.of(table, options)


def _infer_labels(columns: Columns, request: TableRequest, splitter: Splitter) -> Labels:
    names = [named_column(columns.table, name, ("data", "target")) for name in request.targets]
    return Labels.infer(columns, names, splitter.settings.task, request.label_map)


def _infer_inputs(
    columns: Columns, request: TableRequest, labels: Labels, context: LoadContext
) -> tuple[TablePreprocessor, pl.DataFrame]:
    """Choose the input columns. Return them, and a preprocessor that reads them and is yet to be fitted."""
    selection = _select(columns, request, labels.names, context.is_init)
    columns.options.report.notes += [*selection.summary(), *selection.advice()]
    return preprocessor_for(columns, request, labels, selection), pl.DataFrame(selection.values)


def preprocessor_for(
    columns: Columns, request: TableRequest, labels: Labels, selection: Selection
) -> TablePreprocessor:
    """Return a preprocessor that reads further files as these columns were read. It is yet to be fitted."""
    table, has_point = columns.table, columns.notation.found("number")
    dialect = replace(
        table.dialect,
        decimal=table.dialect.decimal if has_point is None else "." if has_point else ",",
        day_first=columns.notation.found("date") if table.dialect.day_first is None else table.dialect.day_first,
    )
    return TablePreprocessor(
        encoder=Encoder(with_spellings(selection, columns, request.category_map)),
        texts=selection.texts,
        labels=labels,
        columns=table.cells.columns,
        dialect=dialect,
        left_out=selection.left_out,
        rules=columns.options.rules,
        group_by=request.group_by,
        conventions=Conventions(
            first_years=tuple(columns.first_years.items()),
            dotted_day_first=request.dialect.day_first is not False and columns.notation.dotted_day_first,
            skipped_rows=table.skipped_rows,
        ),
    )


def _select(columns: Columns, request: TableRequest, targets: list[str], finds_text: bool) -> Selection:
    table = columns.table
    declared = {named_column(table, name, ("data", "columns", name)): kind for name, kind in request.kinds.items()}
    ignored = [named_column(table, name, ("data", "ignore", index)) for index, name in enumerate(request.ignore)]
    if target := next((name for name in (*declared, *ignored) if name in targets), None):
        where = "columns" if target in declared else "ignore"
        raise bad_setting(("data", where), f"{target!r} is the target. To say what it is, set data.task.")
    # The groups of the other splits never occur in training, so the column could teach nothing, but by its words.
    groups = [named_column(table, request.group_by, ("data", "group_by"))] if request.group_by else []
    groups = [name for name in groups if declared.get(name) != "text"]
    selection = select_columns(columns, declared, [*targets, *ignored, *groups], finds_text)
    if not selection.values:
        left_out = "".join(f" {quote(name)}: {reason}." for name, reason in selection.left_out.items())
        advice = " ".join(selection.advice()) or "Naming one in data.columns keeps it."
        raise DataError(f"{table.path} has no column to learn from.{left_out} {advice}")
    return selection


def _divide(columns: Columns, request: TableRequest, splitter: Splitter, strata: Array | None) -> dict[str, Indices]:
    table, brought = columns.table, list(request.sources)
    if request.group_by and request.order_by:
        raise bad_setting(("data", "order_by"), "give group_by or order_by, not both.")
    if request.group_by:
        name = named_column(table, request.group_by, ("data", "group_by"))
        groups = columns.read(name, "category", columns.signs(name))
        return splitter.divide(len(table), brought, groups=_ranks(groups, table, "group_by"))
    if request.order_by:
        name = named_column(table, request.order_by, ("data", "order_by"))
        order = columns.read(name, columns.infer(name))
        return splitter.divide(len(table), brought, order=_ranks(order, table, "order_by"))
    return splitter.divide(len(table), brought, strata=strata)


def _ranks(values: pl.Series, table: RawTable, setting: str) -> Array:
    if values.has_nulls():
        place = table.place(values.is_null().arg_true()[0])
        raise DataError(f"{place}: the column {values.name!r} is empty, but {setting} needs it in every row.")
    return (values.cast(pl.String) if values.dtype == pl.Enum else values).rank("dense").to_numpy()


def _run_checks(
    preprocessor: TablePreprocessor, whole: Examples, splits: dict[str, Examples], is_random: bool, options: ReadOptions
) -> TablePreprocessor:
    """Warn of what would make the scores mislead. Return the preprocessor with the time column, if one was found."""
    features, labels = preprocessor.encoder.features, preprocessor.labels
    is_class = labels.task in ("classification", "multilabel")
    warn_of_leaks(preprocessor.kinds, *splits["train"], labels.names, is_class, options.report)
    warn_of_overlap(splits, options.report)
    time = find_time_column(features, *whole, is_class) if is_random else None
    if time:
        options.report.warn(
            f"The rows are a time series by {quote(time)}. Split at random, the model is scored on times that it has "
            f"seen around, and looks better than it is. data.order_by={time} holds out the latest rows."
        )
    return replace(preprocessor, time_column=time)
