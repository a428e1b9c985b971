"""From a table to the windows of each split. All that is fitted sees the training period alone."""

from dataclasses import asdict, replace

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.columns.labels import Labels
from runner.data.columns.schema import TableSchema, open_training_file, rules_of
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.series.examples import Grid, SeriesExamples, list_windows
from runner.data.sources.series.layout import Layout, Window
from runner.data.sources.series.periods import Period, cut_periods
from runner.data.sources.series.preprocessor import SeriesPreprocessor
from runner.data.sources.series.reporting import origin_of
from runner.data.sources.series.roles import Roles, SeriesRequest, select_inputs
from runner.data.sources.series.seasons import choose_window
from runner.data.sources.series.timeline import Timeline, describe_gaps, read_timeline
from runner.data.spec import Data, LoadContext, RowLabels, Target
from runner.data.splits.splitter import Splitter
from runner.data.targets.encoding import with_statistics
from runner.errors import DataError, bad_setting
from runner.tables.columns import Columns
from runner.tables.files.reader import source_files
from runner.tables.options import Report, quote

_MOST_VALIDATION_WINDOWS = 10_000  # they overlap, so more would cost time in each epoch and tell no more


def load_series(request: SeriesRequest, splitter: Splitter, context: LoadContext) -> Data:
    """Read a table, split it by time and list its windows. A run that exists infers and fits nothing again."""
    if splitter.settings.task not in (None, "regression"):
        raise bad_setting(("data", "task"), "a series' targets are numbers, so the task is regression.")
    fields = (context.stored or {}).get(SeriesPreprocessor.name)
    stored = SeriesPreprocessor.from_json(fields) if fields else None
    kept = None if context.refit else stored
    rules = stored.table.rules if stored else rules_of(context)
    columns = open_training_file(request.table, rules, kept.table if kept else None, context)
    if kept:
        kept.require_columns(columns.table)
    roles = kept.roles if kept else Roles.find(columns, request)
    targets = roles.read_targets(columns)
    timeline = read_timeline(columns, roles, kept.encoder.frequency if kept else None)
    observed = timeline.with_targets(targets, columns.table)
    periods = cut_periods(observed.times, roles.time, request.bounds, splitter)
    preprocessor = kept or _fit(columns, request, roles, observed, targets, periods, splitter)
    encoder, values = preprocessor.encoder, preprocessor.values(columns, targets)
    columns.report_infinite()
    splits = {name: _examples(name, period, timeline, values, encoder) for name, period in periods.items()}
    given = {name: (each, *encoder.labels(each)) for name, each in splits.items()}
    report, train = columns.options.report, splits["train"]
    _warn_of_short_periods(periods, observed, encoder.window.horizon, report)
    return Data(
        train=given["train"],
        validation=given.get("validation"),
        test=given.get("test"),
        task="regression",
        classes=encoder.target.classes,
        standardised=encoder.target,
        info=asdict(_layout(encoder, train)),
        files=source_files(request.table.sources["train"]),
        notes=[*report.notes, *_summary(preprocessor, observed, periods)],
        warnings=[] if kept else report.warnings,
        preprocessor=preprocessor,
        is_fitted=True,
        row_labels=RowLabels("windows that forecast from", roles.time.typed(train.grid.times[train.starts]).to_numpy()),
        origins={name: origin_of(each, encoder.window) for name, each in splits.items() if context.keeps_raw},
    )


def _fit(
    columns: Columns,
    request: SeriesRequest,
    roles: Roles,
    observed: Timeline,
    targets: pl.DataFrame,
    periods: dict[str, Period],
    splitter: Splitter,
) -> SeriesPreprocessor:
    training = observed[observed.times <= periods["train"][1]]
    # All folds must take the same columns and windows, so theirs follow from all that comes before the test.
    deciding = observed[observed.times < periods.get("test", (np.inf,))[0]] if splitter.fold else training
    window = choose_window(deciding, targets, request.horizon, request.lookback, request.season)
    selection = select_inputs(columns, deciding.rows, roles, request)
    table = TableSchema.of(columns, request.table, Labels(roles.targets, "regression", {}), selection)
    table = _fit_inputs(table, columns, training)
    frequency, features = observed.frequency, table.encoder.features
    span = np.ptp(frequency.ticks(training.times)) + frequency.step
    encoder = SeriesEncoder(
        window=window,
        frequency=frequency,
        cycles=tuple(period for period in frequency.cycles() if span >= 2 * period),
        targets=roles.targets,
        target=_fit_target(targets[training.rows], window),
        past=[each for each in features if each.column not in roles.known],
        known=[each for each in features if each.column in roles.known],
    )
    return SeriesPreprocessor(table, roles, encoder)


def _fit_inputs(table: TableSchema, columns: Columns, training: Timeline) -> TableSchema:
    return table.fit(table.inputs(columns)[training.rows]) if table.encoder.features else table


def _fit_target(values: pl.DataFrame, window: Window) -> Target:
    """Return the target with each column's mean and deviation. Each value counts once, and no gap does."""
    target = Target("regression", (window.horizon, values.width), 1)
    if empty := next((each.name for each in values if not each.count()), None):
        raise DataError(f"The target {quote(empty)} has no value in the training period.")
    fitted = [with_statistics(target, each.drop_nulls().to_numpy(), scaled=True) for each in values]
    return replace(
        fitted[0],
        outputs=values.width,
        classes=tuple(values.columns) if values.width > 1 else None,
        baseline=tuple(mean for each in fitted for mean in each.baseline or ()),
        std=tuple(std for each in fitted for std in each.std or ()),
    )


def _examples(
    name: str, period: Period, timeline: Timeline, values: pl.DataFrame, encoder: SeriesEncoder
) -> SeriesExamples:
    """Return a split's windows, on a grid from which all later rows are absent."""
    window = encoder.window
    grid = Grid.of(timeline[timeline.times <= period[1]], values, window.lookback, window.horizon)
    examples = list_windows(grid, encoder.targets, window, period[0], is_training=name == "train")
    if not len(examples):
        raise DataError(
            f"The {name} period, {_describe(period, timeline)}, has nothing to forecast: no series has a value in it "
            f"with {window.least_history:,} steps before it, and another value among the last {window.lookback:,}."
        )
    if name == "validation" and len(examples) > _MOST_VALIDATION_WINDOWS:
        return examples[np.sort(np.random.default_rng(0).choice(len(examples), _MOST_VALIDATION_WINDOWS, False))]
    return examples


def _warn_of_short_periods(periods: dict[str, Period], observed: Timeline, horizon: int, report: Report) -> None:
    for name, (start, end) in periods.items():
        _, first, last = observed[(observed.times >= start) & (observed.times <= end)].extents()
        if (steps := (last - first + 1).max()) < horizon:
            report.warn(
                f"The {name} period has {steps:,} steps, so it says nothing of the rest of a horizon of {horizon:,}. "
                f"Lengthen it with data.{name}_fraction."
            )


def _layout(encoder: SeriesEncoder, train: SeriesExamples) -> Layout:
    window, channels = encoder.window, encoder.channels(train.grid)
    past = sum(channels.count(each.column) for each in encoder.past)
    lowest: Array = np.nanmin(train.grid.targets(encoder.targets), axis=0)
    with np.errstate(divide="ignore"):  # under a logarithm there is no 0
        zeros = encoder.target.standardised(np.zeros(len(lowest)))
    return Layout(
        lookback=window.lookback,
        horizon=window.horizon,
        season=window.season,
        targets=len(encoder.targets),
        past=past,
        known=len(channels) - 2 * len(encoder.targets) - past,
        series=len(np.unique(train.grid.series[train.starts])),
        windows=len(train),
        floors=[
            float(zero) if low >= 0 and np.isfinite(zero) else None for zero, low in zip(zeros, lowest, strict=True)
        ],
    )


def _summary(preprocessor: SeriesPreprocessor, observed: Timeline, periods: dict[str, Period]) -> list[str]:
    encoder, count = preprocessor.encoder, len(np.unique(observed.series))
    window, subject = encoder.window, f"{count:,} series" if preprocessor.roles.ids else "One series"
    season = f"a season of {window.season:,}" if window.season > 1 else "no season"
    lists = {
        "Known in advance": [each.column for each in encoder.known],
        "Known up to the present": [each.column for each in encoder.past],
        "Left out": [f"{name} ({reason})" for name, reason in preprocessor.table.left_out.items()],
    }
    lines = [
        f"{subject}, {encoder.frequency.describe()}. "
        f"Horizon {window.horizon:,}, lookback {window.lookback:,}, {season}.",
        describe_gaps(observed),
        *(f"{name.capitalize()}: {_describe(period, observed)}" for name, period in periods.items()),
        *(f"{title}: {', '.join(names)}" for title, names in lists.items() if names),
    ]
    return list(filter(None, lines))


def _describe(period: Period, timeline: Timeline) -> str:
    return " to ".join(timeline.time.written(np.array(period)))
