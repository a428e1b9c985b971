"""From a table to the windows of each split."""

from dataclasses import asdict, replace

import numpy as np
import polars as pl

from runner.data.columns.schema import open_training_file, rules_of
from runner.data.sources.series import wide
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.series.examples import Grid, SeriesExamples, list_windows
from runner.data.sources.series.fitting import fit_preprocessor, layout_of
from runner.data.sources.series.gaps import describe_gaps
from runner.data.sources.series.periods import Span, cut_periods, describe_span, note_short_periods
from runner.data.sources.series.preprocessor import SeriesPreprocessor
from runner.data.sources.series.reading import Reader
from runner.data.sources.series.reporting import origin_of
from runner.data.sources.series.roles import Roles, SeriesRequest
from runner.data.sources.series.timeline import Timeline
from runner.data.spec import Data, LoadContext, RowLabels
from runner.data.splits import sampled
from runner.data.splits.splitter import Splitter
from runner.errors import DataError, bad_setting
from runner.tables.columns import Columns
from runner.tables.files.reader import source_files

_MOST_VALIDATION_WINDOWS = 10_000  # they overlap, so more would cost time in each epoch and tell no more
_COMBINED = {"sum": "added up", "mean": "averaged", "last": "taken by their last value", "count": "counted"}


def load_series(request: SeriesRequest, splitter: Splitter, context: LoadContext) -> Data:
    """Read a table, split it by time and list its windows. A run that exists infers and fits nothing again."""
    if splitter.settings.task not in (None, "regression"):
        raise bad_setting(("data", "task"), "a series' targets are numbers, so the task is regression.")
    fields = (context.stored or {}).get(SeriesPreprocessor.name)
    stored = SeriesPreprocessor.from_json(fields) if fields else None
    kept = None if context.refit else stored
    rules = stored.table.rules if stored else rules_of(context)
    columns = open_training_file(request.table, rules, kept.table if kept else None, context)
    columns, roles = (kept.long_table(columns), kept.roles) if kept else _find_roles(columns, request)
    reader = Reader(columns, roles, kept.encoder.calendar if kept else None)
    timeline, report = reader.timeline(), columns.options.report
    observed = timeline.observed
    periods = cut_periods(observed, request, splitter, fits_horizon=rules.levels_series)
    preprocessor = kept or fit_preprocessor(reader, request, observed, periods, splitter)
    encoder, inputs = preprocessor.encoder, preprocessor.inputs(reader)
    splits = {name: _examples(name, period, timeline, inputs, encoder) for name, period in periods.items()}
    train = splits["train"]
    if encoder.ends:
        train = _examples("train", (periods["train"][0], encoder.ends[-1]), timeline, inputs, encoder)
    if not context.keeps_raw:  # to `evaluate` and its baselines, the train split is the training period
        splits["train"] = train
    given = {name: (each, *encoder.labels(each)) for name, each in splits.items()}
    note_short_periods(periods, observed, encoder.window.horizon, report)
    return Data(
        train=given["train"],
        validation=given.get("validation"),
        test=given.get("test"),
        task="regression",
        classes=encoder.target.classes,
        standardised=encoder.target,
        info=asdict(layout_of(preprocessor, train)),
        files=source_files(request.table.sources["train"]),
        notes=[*report.notes, *_summary(preprocessor, observed, periods)],
        warnings=[] if kept else report.warnings,
        preprocessor=preprocessor,
        is_fitted=True,
        row_labels=RowLabels("windows that forecast from", timeline.typed(train.grid.times[train.starts]).to_numpy()),
        origins={name: origin_of(each, encoder.window) for name, each in splits.items() if context.keeps_raw},
    )


def _find_roles(columns: Columns, request: SeriesRequest) -> tuple[Columns, Roles]:
    """Return the table with a row for each time, and what its columns are for."""
    if request.time:
        return columns, Roles.find(columns, request)
    if len(wide.date_columns(columns.table)) < wide.FEWEST_DATES:
        cause = (
            f"{columns.table.path.name} has no dates across its header, so name the column of times (--time for init)"
        )
        raise bad_setting(("data", "time"), f"{cause}. It has: {columns.table.listed_columns()}.")
    if len(request.table.targets) > 1:
        raise bad_setting(
            ("data", "target"), "with dates across the header there is one target, which this only names."
        )
    ids = request.ids or wide.default_ids(columns)
    columns = wide.as_long(columns, ids, request.table.targets[0])
    return columns, replace(Roles.find(columns, replace(request, time=[wide.TIME], ids=ids)), is_wide=True)


def _examples(
    name: str, period: Span, timeline: Timeline, inputs: pl.DataFrame, encoder: SeriesEncoder
) -> SeriesExamples:
    """Return a split's windows, on a grid from which all later rows are absent."""
    window = encoder.window
    grid = Grid.of(timeline[timeline.times <= period[1]], inputs, window.lookback, window.horizon)
    examples = list_windows(grid, window, period[0], is_training=name == "train")
    if not len(examples):
        raise DataError(
            f"The {name} period, {describe_span(period, timeline)}, has nothing to forecast: no series has a value in "
            f"it with {window.least_history:,} steps before it, and another value among the last {window.lookback:,}."
        )
    return examples[sampled(len(examples), _MOST_VALIDATION_WINDOWS)] if name == "validation" else examples


def _summary(preprocessor: SeriesPreprocessor, observed: Timeline, periods: dict[str, Span]) -> list[str]:
    """Say what was understood of the file."""
    encoder, roles, (_, first, last) = preprocessor.encoder, preprocessor.roles, observed.extents()
    window, lengths = encoder.window, last - first + 1
    subject = f"{len(lengths):,} series" if roles.ids else "One series"
    season = f"a season of {window.season:,}" if window.season > 1 else "no season"
    lists = {
        "Known in advance": [each.column for each in encoder.known],
        "Known up to the present": [each.column for each in encoder.past],
        "Left out": [f"{name} ({reason})" for name, reason in preprocessor.table.left_out.items()],
    }
    lines = [
        f"{subject}, {encoder.calendar.describe(observed.offsets[0])}. "
        f"Horizon {window.horizon:,}, lookback {window.lookback:,}, {season}.",
        np.ptp(lengths) and f"The series have from {lengths.min():,} to {lengths.max():,} steps.",
        roles.is_wide
        and f"Each row is a series, named by {' and '.join(roles.ids)}, with its dates across the header.",
        roles.time.describe(observed.calendar.clock(observed.times[-1:])),
        roles.aggregate and f"The rows of each step are {_COMBINED[roles.aggregate]}. data.frequency sets the step.",
        roles.gaps_are_zeros and "A step without a row counts as 0.",
        describe_gaps(observed),
        *(f"{name.capitalize()}: {describe_span(period, observed)}" for name, period in periods.items()),
        *(f"{title}: {', '.join(names)}" for title, names in lists.items() if names),
    ]
    return [line for line in lines if line and isinstance(line, str)]
