"""From table files to splits of typed columns. The preprocessor is fitted afterwards, on the training split alone."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.columns.category import folds_case
from runner.data.columns.encoding import encoder_classes
from runner.data.columns.labels import Labels, sorted_classes, target_array
from runner.data.columns.request import TableRequest, named_column
from runner.data.columns.schema import open_training_file, rules_of
from runner.data.columns.selection import InputColumns, select_columns
from runner.data.raw import RowOrigin
from runner.data.sources.table.checks import copies_in, find_leaks, find_time_column
from runner.data.sources.table.preprocessor import TablePreprocessor, origin_of
from runner.data.spec import Data, LoadContext, RowLabels
from runner.data.splits import sampled
from runner.data.splits.splitter import Splitter
from runner.errors import DataError, bad_setting
from runner.hub import FOR_IMAGES
from runner.tables.cells.categories import other_cases, renamed
from runner.tables.columns import Columns
from runner.tables.files.reader import source_files
from runner.tables.options import quote
from runner.tables.raw_table import RawTable
from runner.tables.settings import Rules

Examples = tuple[pl.DataFrame, Array, Array | None]  # the input columns, each row's class index or values, its weight

_JUDGED_ROWS = 20_000
_KEPT_BYTES = 2**25


@dataclass(frozen=True)
class _Table:
    """All that is known before the rows are split, which is the same for every fold."""

    columns: Columns
    preprocessor: TablePreprocessor
    classes: list[str] | None
    rows: Examples
    brought: dict[str, Examples]  # the splits with files of their own
    origins: dict[str, RowOrigin]  # of those
    originals: Indices | None


_last_read: dict[str, _Table] = {}  # reading a small table takes longer than fitting a fold's trees to it


def load_table(request: TableRequest, splitter: Splitter, context: LoadContext) -> Data:
    """Read and split a table.

    A run that exists reads the columns that it stored, by the rules that it stored, and nothing is inferred again.
    """
    stored = _stored_preprocessor(context)
    kept, rules = None if context.refit else stored, stored.rules if stored else rules_of(context)
    request = replace(request, finds_counts=rules.finds_counts, learns_effects=rules.learns_effects)
    key = None if kept else _key(request, rules, splitter, context)
    table = _last_read.get(key or "") or _read(request, rules, kept, splitter, context)
    _last_read.clear()
    _last_read.update({key: table} if key else {})

    columns, preprocessor, labels, (x, y, weights) = (
        table.columns,
        table.preprocessor,
        table.preprocessor.labels,
        table.rows,
    )
    ordered = replace(request, order_by=preprocessor.time_column or request.order_by)
    parts = _divide(columns, ordered, splitter, y if table.classes else None, table.originals)
    splits = {name: (x[rows], y[rows], None if weights is None else weights[rows]) for name, rows in parts.items()}
    for name in (name for name, (*_, each) in splits.items() if each is not None and not each.any()):
        raise bad_setting(("data", "weight"), f"every row of the {name} split has the weight 0.")
    splits |= copy.deepcopy(table.brought)
    origin = origin_of(columns, request.group_by) if context.keeps_raw else None
    return Data(
        train=splits["train"],
        validation=splits.get("validation"),
        test=splits.get("test"),
        task=labels.task,
        classes=table.classes or (labels.names if len(labels.names) > 1 else None),
        files=_files(request, preprocessor, [x, *(each[0] for each in table.brought.values())]),
        scale_targets=labels.task == "regression",
        notes=[*columns.options.report.notes],
        warnings=[] if kept else [*columns.options.report.warnings],
        preprocessor=preprocessor,
        is_fitted=kept is not None,
        row_labels=RowLabels(f"file's {columns.table.unit}s", columns.table.lines.to_numpy()[parts["train"]]),
        origins=table.origins | {name: origin.subset(rows) for name, rows in parts.items()} if origin else {},
        class_rows=np.bincount(y).tolist() if table.classes else None,
    )


def _key(request: TableRequest, rules: Rules, splitter: Splitter, context: LoadContext) -> str | None:
    """Return all that `_read` depends on, or None unless this is a fold of a small table."""
    files = [each for each in request.sources.values() if isinstance(each, Path) and each.is_file()]
    if (
        not splitter.fold
        or len(files) < len(request.sources)
        or sum(each.stat().st_size for each in files) > _KEPT_BYTES
    ):
        return None
    contents = [hashlib.sha256(each.read_bytes()).hexdigest() for each in files]
    kinds = [id(each) for each in encoder_classes()]
    return repr((request, rules, splitter.settings.task, context.is_init, context.counts_terms, contents, kinds))


def _read(
    request: TableRequest, rules: Rules, kept: TablePreprocessor | None, splitter: Splitter, context: LoadContext
) -> _Table:
    columns = open_training_file(request, rules, kept, context)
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
        further = preprocessor.examples(source, replace(options, report=columns.options.report), classes)
        assert further.origin and isinstance(further.y, np.ndarray) and not isinstance(further.weights, Mapping)
        brought[name], origins[name] = (further.x, further.y, further.weights), further.origin
    if not kept and splitter.cuts_any(request.sources):
        preprocessor = replace(preprocessor, time_column=_time_column(preprocessor, x, y, columns, request))
    files = [(x, y), *(each[:2] for each in brought.values())]
    originals = copies_in([x for x, _ in files], preprocessor.encoder.features, np.concatenate([y for _, y in files]))
    return _Table(columns, preprocessor, classes, (x, y, preprocessor.weights(columns)), brought, origins, originals)


def _files(request: TableRequest, preprocessor: TablePreprocessor, tables: list[pl.DataFrame]) -> list[Path]:
    """Return the tables' own files, and those that their cells name."""
    named = (file for x in tables for each in preprocessor.encoder.features for file in each.files(x[each.column]))
    return [*(file for source in request.sources.values() for file in source_files(source)), *named]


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
    weight = request.weight and named_column(columns.table, request.weight, ("data", "weight"))
    return replace(preprocessor, group_by=request.group_by, weight=weight), pl.DataFrame(selection.values)


def _checked_for_leaks(
    selection: InputColumns, columns: Columns, request: TableRequest, labels: Labels, y: Array, is_init: bool
) -> InputColumns:
    """Point out the columns that give the target away. `init` leaves them out, unless no other input is left.

    One that `data.columns` names is known when the user predicts, and so is no leak.
    """
    x, report = pl.DataFrame(selection.values), columns.options.report
    rows = sampled(len(y), _JUDGED_ROWS)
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
    weights = [named_column(table, request.weight, ("data", "weight"))] if request.weight else []
    if set(weights) & set(targets):
        raise bad_setting(("data", "weight"), f"{weights[0]!r} is the target.")
    skipped = [*targets, *ignored, *groups, *(name for name in weights if name not in declared)]
    selection = select_columns(columns, declared, skipped, finds_own_inputs)
    if request.image_preset != FOR_IMAGES and not any(each.kind == "image" for each in selection.features):
        raise bad_setting(("data", "image_preset"), "no input is a column of images. Name one in data.columns.")
    if not selection.values:
        left_out = "".join(f" {quote(name)}: {reason}." for name, reason in selection.left_out.items())
        advice = " ".join(selection.advice()) or "Naming one in data.columns keeps it."
        raise DataError(f"{table.path} has no column to learn from.{left_out} {advice}")
    return selection


def _time_column(
    table: TablePreprocessor, x: pl.DataFrame, y: Array, columns: Columns, request: TableRequest
) -> str | None:
    """Return the column by which the rows are a time series, unless the config says how to split them."""
    if request.group_by or request.order_by is not None or not table.rules.orders_series:
        return None
    time = find_time_column(table.encoder.features, x, y, table.labels.task in ("classification", "multilabel"))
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
