"""The planners' measures of a forecast: MASE, in which every series counts the same, and the bias of the total."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.sources.series.examples import SeriesExamples
from runner.data.sources.series.layout import Window


@dataclass(frozen=True)
class Accuracy:
    """One forecast's errors, each [windows, horizon, targets] with NaN in a gap."""

    actual: Array
    errors: Array  # positive where the forecast is too high
    scaled: Array  # their size, over the mean error of repeating the last season in all the history before the window
    series: Indices  # [windows]: numbered from 0

    @classmethod
    def of(cls, examples: SeriesExamples, predicted: Array, window: Window) -> "Accuracy":
        """Compare predictions in the targets' units with what happened."""
        actual = examples.grid.targets[examples.steps(0, window.horizon)]
        errors = predicted.reshape(actual.shape) - actual
        usual = _usual_change(examples, window.season)
        usual = np.where(np.isnan(usual), _usual_change(examples, 1), usual)  # before a season has passed
        scaled = np.abs(errors) / np.where(usual > 0, usual, np.nan)[:, None]
        return cls(actual, errors, scaled, np.unique(examples.grid.series[examples.starts], return_inverse=True)[1])

    def scores(self) -> dict[str, float]:
        """Return the mean of the series' MASE, and by what share of the actual total the forecasts' is too high."""
        return {"mase": float(mean_of(self.by_series(self.scaled))), "bias": float(self.bias())}

    def bias(self, axis: tuple[int, ...] = (0, 1)) -> Array:
        """Return the errors' sum over that of the values' sizes, as a mean over the targets."""
        total = np.nansum(np.abs(self.actual), axis)
        return mean_of(np.nansum(self.errors, axis) / np.where(total > 0, total, np.nan), -1)

    def by_series(self, values: Array) -> Array:
        """Return the mean of [windows, horizon, targets] values for each [series, targets]."""
        sums, counts = np.zeros((2, self.series.max() + 1, values.shape[-1]))
        np.add.at(sums, self.series, np.nansum(values, axis=1))
        np.add.at(counts, self.series, np.isfinite(values).sum(axis=1))
        return np.asarray(sums / np.where(counts > 0, counts, np.nan))


def mean_of(values: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Return the mean without the gaps, or NaN where there is nothing else."""
    counts = np.isfinite(values).sum(axis)
    return np.asarray(np.nansum(values, axis) / np.where(counts > 0, counts, np.nan))


def _usual_change(examples: SeriesExamples, lag: int) -> Array:
    """Return the mean distance between a series' values that are `lag` apart, up to each window: [windows, targets]."""
    grid = examples.grid
    change, series = (pl.all() - pl.all().shift(lag)).abs(), pl.lit(pl.Series(grid.series))
    means = (change.fill_null(0).cum_sum() / change.cum_count()).over(series)
    return pl.DataFrame(grid.targets, orient="row").fill_nan(None).select(means).to_numpy()[examples.starts - 1]
