"""Fitting a series' preprocessor, which sees the training period's values alone, and describing it to the model."""

from dataclasses import replace

import numpy as np

from runner.aliases import Array
from runner.data.columns.labels import Labels
from runner.data.columns.schema import TableSchema
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.series.examples import SeriesExamples
from runner.data.sources.series.layout import Layout, Window
from runner.data.sources.series.periods import Span
from runner.data.sources.series.preprocessor import SeriesPreprocessor
from runner.data.sources.series.reading import Reader
from runner.data.sources.series.roles import SeriesRequest, select_inputs
from runner.data.sources.series.seasons import choose_window
from runner.data.sources.series.timeline import Timeline
from runner.data.spec import Target
from runner.data.splits.splitter import Splitter
from runner.data.targets.encoding import with_statistics
from runner.data.targets.logarithm import with_logarithm
from runner.errors import DataError
from runner.tables.options import quote

_SEASONS_TO_SEE = 3  # with so many, a window shows its season without the calendar
_FAR_FROM_ZERO = 100  # deviations


def fit_preprocessor(
    reader: Reader, request: SeriesRequest, observed: Timeline, periods: dict[str, Span], splitter: Splitter
) -> SeriesPreprocessor:
    """Choose the window and the columns, and fit their encoders."""
    columns, roles, by_level = reader.columns, reader.roles, reader.columns.options.rules.levels_series
    training = observed[observed.times <= periods["train"][1]]
    # All folds must take the same columns and windows, so theirs follow from all that comes before the test.
    deciding = observed[observed.times < periods.get("test", (np.inf,))[0]] if splitter.fold else training
    window = choose_window(deciding, observed if by_level else None, request)
    selection = select_inputs(columns, deciding.rows, roles, request)
    table = TableSchema.of(columns, request.table, Labels(roles.targets, "regression", {}), selection)
    if table.encoder.features:
        table = table.fit(reader.by_step(table.inputs(columns))[training.rows])
    takes_log = splitter.settings.target_transform == "log" and by_level
    if takes_log:
        reader.require_positive(observed)
    target, features = _fit_target(training.targets, roles.targets, window, takes_log), table.encoder.features
    is_many = by_level and len(observed.ids) > 1
    last = observed.times.max() if "test_until" not in request.bounds else max(end for _, end in periods.values())
    encoder = SeriesEncoder(
        window=window,
        calendar=observed.calendar,
        cycles=_cycles(training, observed if is_many else None, window),
        targets=roles.targets,
        target=_centred_on_zero(target) if is_many and not takes_log else target,
        past=[each for each in features if each.column not in roles.known],
        known=[each for each in features if each.column in roles.known],
        ends=(periods["train"][1], periods.get("validation", periods["train"])[1], last)
        if request.refit and len(periods) > 1
        else (),
    )
    return SeriesPreprocessor(table, roles, encoder)


def _cycles(training: Timeline, many: Timeline | None, window: Window) -> tuple[int, ...]:
    """Return the cycles that training has seen twice, but for those that each of `many` series shows as a season."""
    calendar = training.calendar
    span = np.ptp(calendar.ticks(training.times)) + calendar.step
    cycles = [period for period in calendar.cycles() if span >= 2 * period]
    if many:
        short = np.quantile(np.unique(many.series, return_counts=True)[1], 0.25)
        seasons = [each for each in (window.season, *window.other_seasons) if short >= _SEASONS_TO_SEE * each]
        cycles = [period for period in cycles if all(each % calendar.steps_in(period) for each in seasons)]
    return tuple(cycles)


def _fit_target(values: Array, names: list[str], window: Window, takes_log: bool) -> Target:
    """Return the target with each column's mean and deviation. Each value counts once, and no gap does."""
    fitted = []
    for name, column in zip(names, values.T, strict=True):
        if not len(column := column[~np.isnan(column)]):
            raise DataError(f"The target {quote(name)} has no value in the training period.")
        target = with_statistics(Target("regression", (window.horizon, len(names)), 1), column, scaled=True)
        fitted.append(with_logarithm(target, column) if takes_log else target)
    return replace(
        fitted[0],
        outputs=len(names),
        classes=tuple(names) if len(names) > 1 else None,
        baseline=tuple(mean for each in fitted for mean in each.baseline or ()),
        std=tuple(std for each in fitted for std in each.std or ()),
        log_mean=tuple(mean for each in fitted for mean in each.log_mean or ()) or None,
    )


def _centred_on_zero(target: Target) -> Target:
    """Subtract nothing, so that a series at 20 keeps its digits beside millions, unless all are far from 0."""
    pairs = zip(target.mean, target.std or (), strict=True)
    return replace(target, centre=tuple(mean if abs(mean) > _FAR_FROM_ZERO * std else 0.0 for mean, std in pairs))


def layout_of(preprocessor: SeriesPreprocessor, train: SeriesExamples) -> Layout:
    """Return what the model is told."""
    encoder, timeline, by_level = preprocessor.encoder, train.grid.timeline, preprocessor.table.rules.levels_series
    window, channels, count = encoder.window, encoder.channels(train.grid), len(encoder.targets)
    past = sum(channels.count(each.column) for each in encoder.past)
    zeros = None if encoder.target.log_mean else encoder.target.standardised(np.zeros(count)).tolist()
    # A few series with returns don't make the sales of all the others go below 0.
    negative = [len(np.unique(timeline.series[each < 0])) for each in timeline.targets.T]
    has_floor = [each <= by_level * len(timeline.ids) // 2 for each in negative]
    return Layout(
        lookback=window.lookback,
        horizon=window.horizon,
        season=window.season,
        targets=count,
        past=past,
        known=len(channels) - 2 * count - past - bool(encoder.ends),
        series=len(np.unique(train.grid.series[train.starts])),
        windows=len(train),
        floors=[zeros[index] if zeros and has_floor[index] else None for index in range(count)],
        calendar=encoder.waves,
        refits=bool(encoder.ends),
        seasons=sorted([window.season, *window.other_seasons]),
        least_history=window.least_history,
        zeros=zeros,
        by_level=by_level,
    )
