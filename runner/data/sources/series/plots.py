"""The figures of a forecast's report."""

from functools import partial

import numpy as np

from runner.aliases import Array, Indices
from runner.data.preprocessor import BoundsOf
from runner.data.sources.series.accuracy import Accuracy, mean_of
from runner.data.sources.series.encoding import SeriesEncoder
from runner.data.sources.series.examples import SeriesExamples
from runner.data.sources.series.reporting import seasonal_naive
from runner.display.plots.canvas import Drawing
from runner.display.plots.forecasts import Forecast, draw_against_naive, draw_errors_ahead, draw_forecasts

_PANELS = 6

Chosen = tuple[Indices, Indices]  # some windows, and a target for each


def plots(examples: SeriesExamples, predicted: Array, bounds: BoundsOf, encoder: SeriesEncoder) -> dict[str, Drawing]:
    """Return figures of the largest and the worst series, of the error ahead, and of each series' MASE."""
    naive = seasonal_naive(examples, encoder)
    forecasts = {"model": predicted.reshape(naive.shape), "seasonal naive": naive}
    accuracy = {name: Accuracy.of(examples, each, encoder.window) for name, each in forecasts.items()}
    ours, figures = accuracy["model"], dict[str, Drawing]()
    for title, chosen in (_series_to_show(ours) if ours.series.any() else _windows_to_show(ours)).items():
        figures[title] = partial(draw_forecasts, title, _forecasts(examples, forecasts, bounds, chosen, encoder))
    ahead = {
        "Mean absolute error": {name: mean_of(np.abs(each.errors), (0, 2)) for name, each in accuracy.items()},
        "MASE": {name: mean_of(each.scaled, (0, 2)) for name, each in accuracy.items()},
        "Bias, in % of the total": {name: 100 * each.bias((0,)) for name, each in accuracy.items()},
    }
    figures["Error by steps ahead"] = partial(draw_errors_ahead, ahead)
    if ours.series.any():
        scores = (each.by_series(each.scaled).ravel() for each in accuracy.values())
        figures["MASE against seasonal naive"] = partial(draw_against_naive, *scores)
    return figures


def _series_to_show(accuracy: Accuracy) -> dict[str, Chosen]:
    """Return the latest window of the largest series, and the worst one of those with the highest MASE."""
    series, targets = _highest(accuracy.by_series(np.abs(accuracy.actual)))
    largest = np.searchsorted(accuracy.series, series, side="right") - 1, targets
    series, targets = _highest(accuracy.by_series(accuracy.scaled))
    errors = np.nan_to_num(mean_of(accuracy.scaled, 1))
    rows = [
        np.where(accuracy.series == one, errors[:, at], -1).argmax() for one, at in zip(series, targets, strict=True)
    ]
    return {"Forecasts of the largest series": largest, "Forecasts of the worst series": (np.array(rows), targets)}


def _windows_to_show(accuracy: Accuracy) -> dict[str, Chosen]:
    """Return windows of one series that are evenly spread and take the targets in turn, and the worst of each third."""
    windows, _, targets = accuracy.errors.shape
    rows = np.unique(np.linspace(0, windows - 1, _PANELS).astype(int))
    errors = np.nan_to_num(mean_of(accuracy.scaled, 1))
    worst = np.array(
        [part[errors[part].max(axis=1).argmax()] for part in np.array_split(np.arange(windows), min(3, windows))]
    )
    return {
        "Forecasts": (rows, np.arange(len(rows)) % targets),
        "The worst forecasts": (worst, errors[worst].argmax(axis=1)),
    }


def _highest(values: Array) -> tuple[Indices, ...]:
    order = np.argsort(-np.nan_to_num(values), axis=None, kind="stable")
    return np.unravel_index(order[:_PANELS], values.shape)


def _forecasts(
    examples: SeriesExamples, forecasts: dict[str, Array], bounds: BoundsOf, chosen: Chosen, encoder: SeriesEncoder
) -> list[Forecast]:
    grid, window, ends = examples.grid, encoder.window, bounds(chosen[0])
    before = min(window.lookback, max(3 * window.horizon, min(2 * window.season, 7 * window.horizon), 12))
    shown = []
    for turn, (row, target) in enumerate(zip(*chosen, strict=True)):
        steps = examples.starts[row] + np.arange(-before, window.horizon)
        title = ", ".join(filter(None, [encoder.targets[target], grid.timeline.name_of(grid.series[steps[-1]])]))
        own = {label: each[row, :, target] for label, each in forecasts.items()}
        band = [each[turn].reshape(window.horizon, -1)[:, target] for each in ends or ()]
        times = grid.timeline.typed(grid.times[steps]).to_numpy()
        shown.append(Forecast(title, times, grid.targets[steps, target], own, band))
    return shown
