"""Plots of a series' forecasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from runner.aliases import Array
from runner.display.plots.canvas import COLOURS, GREY, label_log_axis, legend, panels, text

_MOST_POINTS = 2000


@dataclass(frozen=True)
class Forecast:
    """One window of one target."""

    title: str
    times: Array  # [steps]: some history, and then the horizon
    actual: Array  # [steps], with NaN in a gap
    forecasts: Mapping[str, Array]  # [horizon], by name
    band: Sequence[Array]  # the two ends of the first forecast's 90% interval, if it has one


def draw_forecasts(title: str, windows: Sequence[Forecast]) -> Figure:
    """Return a panel for each window, with its forecasts over what happened."""
    figure, grid = panels(title, len(windows), height=2.4)
    entries: dict[str, Artist] = {}
    for axes, window in zip(grid, windows, strict=True):
        entries["actual"] = axes.plot(window.times, window.actual, color="black", linewidth=1, marker=".", ms=2)[0]
        for layer, (name, values) in enumerate(window.forecasts.items()):
            times, marker = window.times[-len(values) :], "o" if len(values) == 1 else None
            entries[name] = axes.plot(
                times, values, color=COLOURS[layer], marker=marker, zorder=4 - layer, lw=1.5 - layer / 2
            )[0]
        if window.band:
            width = 4 if len(times) == 1 else 0  # so that one step's shows
            entries["90% interval"] = axes.fill_between(
                times, window.band[0], window.band[1], color=COLOURS[0], alpha=0.2, lw=width
            )
        axes.axvspan(window.times[-len(times) - 1], window.times[-1], color=GREY, alpha=0.12, linewidth=0)
        axes.set_title(text(window.title, 40))
        if window.times.dtype.kind == "M":
            locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    legend(figure, entries)
    return figure


def draw_errors_ahead(measures: Mapping[str, Mapping[str, Array]]) -> Figure:
    """Return a panel for each measure, with each forecast's values, [horizon], by the number of steps ahead."""
    figure, grid = panels("Error by steps ahead", len(measures))
    entries: dict[str, Artist] = {}
    for axes, (title, forecasts) in zip(grid, measures.items(), strict=True):
        for (name, values), colour in zip(forecasts.items(), COLOURS, strict=False):
            entries[name] = axes.plot(np.arange(1, len(values) + 1), values, color=colour, marker=".")[0]
        axes.axhline(0, color=GREY, linewidth=1)
        axes.set(title=title, xlabel="steps ahead")
        axes.locator_params(axis="x", integer=True)
    legend(figure, entries)
    return figure


def draw_against_naive(model: Array, naive: Array) -> Figure:
    """Return each series' MASE beside that of the seasonal naive forecast."""
    figure, (axes,) = panels("MASE against seasonal naive", 1, height=4)
    counts = np.isfinite(model + naive)
    model, naive = np.maximum(model[counts], 0.01), np.maximum(naive[counts], 0.01)
    every = len(model) // _MOST_POINTS + 1
    axes.scatter(naive[::every], model[::every], s=14, color=COLOURS[0], alpha=0.5, linewidths=0)
    limits = (np.r_[model, naive, 1].min() / 1.2, np.r_[model, naive, 1].max() * 1.2)
    axes.plot(limits, limits, color=GREY, linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="seasonal naive", ylabel="model")
    for axis in (axes.xaxis, axes.yaxis):
        label_log_axis(axis, limits)
    axes.set_title(f"The model is better, below the line, for {(model < naive).sum():,} of {len(model):,}")
    return figure
