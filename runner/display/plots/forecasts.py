"""Plots of a series' forecasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from runner.aliases import Array
from runner.display.plots.canvas import COLOURS, GREY, legend, panels, text


@dataclass(frozen=True)
class Forecast:
    """One window of one target."""

    title: str
    times: Array  # [steps]: some history, and then the horizon
    actual: Array  # [steps], with NaN in a gap
    forecasts: Mapping[str, Array]  # [horizon], by name


def draw_forecasts(windows: Sequence[Forecast]) -> Figure:
    """Return a panel for each window, with its forecasts over what happened."""
    figure, grid = panels("Forecasts", len(windows), height=2.4)
    entries: dict[str, Artist] = {}
    for axes, window in zip(grid, windows, strict=True):
        entries["actual"] = axes.plot(window.times, window.actual, color="black", linewidth=1, marker=".", ms=2)[0]
        for layer, (name, values) in enumerate(window.forecasts.items()):
            times, marker = window.times[-len(values) :], "o" if len(values) == 1 else None
            entries[name] = axes.plot(times, values, color=COLOURS[layer], marker=marker, zorder=4 - layer)[0]
        axes.axvspan(window.times[-len(times) - 1], window.times[-1], color=GREY, alpha=0.12, linewidth=0)
        axes.set_title(text(window.title, 40))
        if window.times.dtype.kind == "M":
            locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    legend(figure, entries)
    return figure


def draw_errors_ahead(errors: Mapping[str, Array]) -> Figure:
    """Return each forecast's mean absolute error, [horizon], by the number of steps ahead."""
    figure, (axes,) = panels("Mean absolute error by steps ahead", 1)
    entries: dict[str, Artist] = {
        name: axes.plot(np.arange(1, len(values) + 1), values, color=colour, marker=".")[0]
        for (name, values), colour in zip(errors.items(), COLOURS, strict=False)
    }
    axes.set_ylim(bottom=0)
    axes.locator_params(axis="x", integer=True)
    legend(figure, entries)
    return figure
