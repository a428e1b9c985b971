"""From table files to splits of typed columns. The preprocessor is fitted afterwards, on the training split alone."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.columns.category import folds_case
from runner.data.columns.labels import Labels, sorted_classes, target_array
from runner.data.columns.request import TableRequest, named_column
from runner.data.columns.schema import open_training_file, rules_of
from runner.data.columns.selection import InputColumns, select_columns
from runner.data.raw import RowOrigin
from runner.data.sources.table.checks import copies_in, find_leaks, find_time_column
from runner.data.sources.table.preprocessor import TablePreprocessor, origin_of
from runner.data.spec import Data, LoadContext, RowLabels
from runner.data.splits.splitter import Splitter
from runner.errors import DataError, bad_setting
from runner.tables.cells.categories import other_cases, renamed
from runner.tables.columns import Columns
from runner.tables.files.reader import source_files
from runner.tables.options import quote
from runner.tables.raw_table import RawTable

Examples = tuple[pl.DataFrame, Array]  # the input columns, and each row's class index or values

_JUDGED_ROWS = 20_000


def load_table(request: TableRequest, splitter: Splitter, context: LoadContext) -> Data:
    """Read and split a table.

    A run that exists reads the columns that it stored, by the rules that it stored, and nothing is inferred again.
    """
    stored = _stored_preprocessor(context)
    kept = None if context.refit else stored
    columns = open_training_file(request, stored.rules if stored else rules_of(context), kept, context)
    if kept:
        kept.require(columns.table, kept.labels.names)
    labels = kept.labels if kept else _infer_labels(columns, request, splitter)
    columns, targets = labels.read(columns)
    classes = sorted_classes(targets.to_series(), labels.names[0]) if labels.task == "classification" else None
    y = target_array(targets, classes, columns.table)
    preprocessor, x = (kept, kept.inputs(columns)) if kept else _infer_inputs(columns, request, labels, y, context)
    columns.report_infinite()
    brought, origins = dict[str, Examples](), dict[str, RowOrigin]()
    for name, source in list(request.sources.items())[1:]:
        options = preprocessor.options(replace(columns.options.dialect, sheet=None), context.progress)
        options = replace(options, report=columns.options.report)
        further_x, further_y, origins[name] = preprocessor.examples(source, options, classes)
        brought[name] = further_x, further_y
    if not kept and splitter.cuts_any(request.sources):
        preprocessor = replace(preprocessor, time_column=_time_column(preprocessor, (x, y), columns, request))
    files = [(x, y), *brought.values()]
    originals = copies_in([x for x, _ in files], preprocessor.encoder.features, np.concatenate([y for _, y in files]))
    order_by = preprocessor.time_column or request.order_by
    parts = _divide(columns, replace(request, order_by=order_by), splitter, y if classes else None, originals)
    splits: dict[str, Examples] = {name: (x[rows], y[rows]) for name, rows in parts.items()} | brought
    origin = origin_of(columns, request.group_by) if context.keeps_raw else None
    origins |= {name: origin.subset(rows) for name, rows in parts.items()} if origin else {}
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
        class_rows=np.bincount(y).tolist() if classes else None,
    )


def _stored_preprocessor(context: LoadContext) -> TablePreprocessor | None:
    fields = (context.stored or {}).get(TablePreprocessor.name)
    return TablePreprocessor.from_json(fields) if fields else None


def _infer_labels(columns: Columns, request: TableRequest, splitter: Splitter) -> Labels:
    names = [named_column(columns.table, name, ("data", "target")) for name in request.targets]
    return Labels.infer(columns, names, splitter.settings.task, request)


def _infer_inputs(
    columns: Columns, request: TableRequest, labels: Labels, y: Array, context: LoadContext
) -> tuple[TablePreprocessor, pl.DataFrame]:
    """Choose the input columns. Return them, and a preprocessor that reads them and is yet to be fitted."""
    selection = _select(columns, request, labels.names, context.is_init)
    selection = _checked_for_leaks(selection, columns, request, labels, y, context.is_init)
    columns.options.report.notes += [*selection.summary(), *selection.advice()]
    request = replace(request, counts_terms=context.counts_terms or context.is_init)  # `init` sizes training by them
    preprocessor = TablePreprocessor.of(columns, request, labels, selection)
    return replace(preprocessor, group_by=request.group_by), pl.DataFrame(selection.values)


def _checked_for_leaks(
    selection: InputColumns, columns: Columns, request: TableRequest, labels: Labels, y: Array, is_init: bool
) -> InputColumns:
    """Point out the columns that give the target away. `init` leaves them out, unless no other input is left.

    One that `data.columns` names is known when the user predicts, and so is no leak.
    """
    x, report = pl.DataFrame(selection.values), columns.options.report
    rows = np.sort(np.random.default_rng(0).choice(len(y), min(len(y), _JUDGED_ROWS), replace=False))
    if (originals := copies_in([x[rows]], selection.features, y[rows])) is not None:
        rows = rows[np.unique(originals)]
    features, declared = {each.column: each for each in selection.features}, set(map(columns.table.find, request.kinds))
    cells = {name: each.cells for name, each in features.items()}
    found = find_leaks(cells, x, y, labels.names, labels.task in ("classification", "multilabel"), rows)
    leaks = {column: cause for name, cause in found.items() if (column := features[name].source) not in declared}
    rest = selection.without(dict.fromkeys(leaks, "gives the target away"))
    is_left_out = is_init and bool(rest.values)
    for name, cause in leaks.items():
        if is_left_out:
            setting = f"data.columns.{name}={features[name].kind}"
            fix = f"It is left out. If it is known when you predict, keep it with {setting}"
        else:
            fix = "List it in data.ignore or, if it is known when you predict, in data.columns"
        report.warn(f"The column {quote(name)} {cause}. {fix}.")
    return rest if is_left_out else selection


def _select(columns: Columns, request: TableRequest, targets: list[str], finds_own_inputs: bool) -> InputColumns:
    table = columns.table
    declared = {named_column(table, name, ("data", "columns", name)): kind for name, kind in request.kinds.items()}
    ignored = [named_column(table, name, ("data", "ignore", index)) for index, name in enumerate(request.ignore)]
    if target := next((name for name in (*declared, *ignored) if name in targets), None):
        where = "columns" if target in declared else "ignore"
        raise bad_setting(("data", where), f"{target!r} is the target. To say what it is, set data.task.")
    # The groups of the other splits never occur in training, so the column could teach nothing, but by its words.
    groups = [named_column(table, request.group_by, ("data", "group_by"))] if request.group_by else []
    groups = [name for name in groups if declared.get(name) != "text"]
    selection = select_columns(columns, declared, [*targets, *ignored, *groups], finds_own_inputs)
    if not selection.values:
        left_out = "".join(f" {quote(name)}: {reason}." for name, reason in selection.left_out.items())
        advice = " ".join(selection.advice()) or "Naming one in data.columns keeps it."
        raise DataError(f"{table.path} has no column to learn from.{left_out} {advice}")
    return selection


def _time_column(table: TablePreprocessor, whole: Examples, columns: Columns, request: TableRequest) -> str | None:
    """Return the column by which the rows are a time series, unless the config says how to split them."""
    if request.group_by or request.order_by is not None or not table.rules.orders_series:
        return None
    time = find_time_column(table.encoder.features, *whole, table.labels.task in ("classification", "multilabel"))
    if time:
        cause = f"The rows are a time series by {quote(time)}, so the latest are held out"
        columns.options.report.note(f"{cause}. data.order_by=false splits them at random.")
    return time


def _divide(
    columns: Columns, request: TableRequest, splitter: Splitter, strata: Array | None, originals: Indices | None
) -> dict[str, Indices]:
    table = columns.table
    divide = partial(splitter.divide, len(table), list(request.sources), originals=originals)
    if request.group_by and request.order_by:
        raise bad_setting(("data", "order_by"), "give group_by or order_by, not both.")
    if request.group_by:
        return divide(groups=_ranks(_groups(columns, request, request.group_by), table, "group_by"))
    if request.order_by:
        name = named_column(table, request.order_by, ("data", "order_by"))
        return divide(order=_ranks(columns.read(name, columns.infer(name)), table, "order_by"))
    return divide(strata=strata)


def _groups(columns: Columns, request: TableRequest, name: str) -> pl.Series:
    name = named_column(columns.table, name, ("data", "group_by"))
    groups = columns.read(name, "category", columns.signs(name))
    return renamed(groups, other_cases(groups)) if folds_case(groups, columns, request) else groups


def _ranks(values: pl.Series, table: RawTable, setting: str) -> Array:
    if values.has_nulls():
        place = table.place(values.is_null().arg_true()[0])
        raise DataError(f"{place}: the column {values.name!r} is empty, but {setting} needs it in every row.")
    return (values.cast(pl.String) if values.dtype == pl.Enum else values).rank("dense").to_numpy()
