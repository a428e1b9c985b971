"""Plots of a sweep's objective against each parameter, and of a learning-rate range test."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from runner.aliases import JsonObject
from runner.display import formats
from runner.display.plots import canvas
from runner.display.terminal import sweep
from runner.display.terminal.sweep import TrialRow, loss_ceiling
from runner.results.summary import Summary

_MAIN_COLOUR = canvas.COLOURS[0]


def draw_sweep(summary: Summary) -> Figure:
    """Draw the objective against each parameter and, for a `tpe` search, against the trial's number."""
    trials = summary["trials"]
    keys = list(trials[0]["parameters"]) if trials else []
    x_values = {key: [trial["parameters"][key] for trial in trials] for key in keys}
    if summary["method"] == "tpe" or not keys:
        x_values["trial"] = [trial["number"] for trial in trials]
    figure, all_axes = canvas.panels(sweep.headline(summary).plain, len(x_values), height=3.6)
    colours = _colours(trials, keys)
    entries: dict[str, Artist] = {}
    for (key, values), axes in zip(x_values.items(), all_axes, strict=True):
        positions = _set_up_x_axis(axes, values)
        for trial, x, (label, colour) in zip(trials, positions, colours, strict=True):
            entries |= _draw_trial(axes, trial, x, label, colour, summary)
        if summary["method"] == "grid" and _are_numbers(values):
            _draw_best_lines(axes, trials, positions, [colour for _, colour in colours])
        canvas.scale_y(axes, [trial["value"] for trial in trials if trial["value"] is not None])
        axes.set(xlabel=canvas.text(key), ylabel=canvas.text(summary["objective"]), ymargin=0.15)
    named = {label for label, _ in colours}
    canvas.legend(figure, dict(sorted(entries.items(), key=lambda entry: entry[0] not in named)), across=5)
    return figure


def _draw_best_lines(axes: Axes, trials: list[TrialRow], positions: list[float], colours: list[str]) -> None:
    """For each colour, draw a line through the best trial at each value."""
    best: dict[str, dict[float, float]] = {}
    ranked = [each for each in zip(trials, positions, colours, strict=True) if each[0]["rank"]]
    for trial, x, colour in sorted(ranked, key=lambda each: each[0]["rank"]):
        best.setdefault(colour, {}).setdefault(x, trial["value"])
    for colour, found in best.items():
        canvas.line(axes, sorted(found.items()), color=colour, linewidth=1, alpha=0.6)


def _are_numbers(values: Sequence[object]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _colours(trials: list[TrialRow], keys: list[str]) -> list[tuple[str, str]]:
    """Return each trial's legend label and colour, by the first parameter that isn't a number.

    One panel then shows, say, the best learning rate of each optimizer.
    """
    for key in keys:
        values = [trial["parameters"][key] for trial in trials]
        labels = list(map(formats.setting, values))
        distinct = list(dict.fromkeys(labels))
        if len(keys) > 1 and not _are_numbers(values) and 1 < len(distinct) <= len(canvas.COLOURS):
            return [(label, canvas.COLOURS[distinct.index(label)]) for label in labels]
    return [("completed", _MAIN_COLOUR)] * len(trials)


def _set_up_x_axis(axes: Axes, values: list[Any]) -> list[float]:
    """Set up the horizontal axis, and return each value's position on it."""
    if _are_numbers(values):
        if values and min(values) > 0 and max(values) >= 10 * min(values):
            axes.set_xscale("log")
            canvas.label_log_axis(axes.xaxis, values)
        elif all(isinstance(value, int) for value in values):
            axes.locator_params(axis="x", integer=True)
        return values
    labels = list(map(formats.setting, values))
    distinct = list(dict.fromkeys(labels))
    slant: JsonObject = {"rotation": 20, "ha": "right"} if sum(map(len, distinct)) > 30 else {}
    axes.set_xticks(range(len(distinct)), [canvas.text(label, 28) for label in distinct], **slant)
    axes.set_xlim(-0.5, len(distinct) - 0.5)
    return [distinct.index(label) for label in labels]


def _draw_trial(axes: Axes, trial: TrialRow, x: float, label: str, colour: str, summary: Summary) -> dict[str, Artist]:
    """Draw one trial, and return its legend entries.

    A trial without a value is a cross on the worse edge, since it is useful to see where a search fails.
    """
    if trial["status"] in ("running", "paused", "crashed"):
        return {}
    if trial["value"] is None:
        inset = 0.02 + 0.03 * canvas.COLOURS.index(colour)  # so that colours don't hide each other
        edge = 1 - inset if summary["mode"] == "min" else inset
        axes.plot(x, edge, "x", color=colour, transform=axes.get_xaxis_transform())
        label = "missed the target" if "reached" in trial else "diverged or failed"
        return {label: axes.plot([], [], "x", color=canvas.GREY)[0]}
    if trial["status"] == "pruned" or None in trial["values"]:
        axes.plot(x, trial["value"], "o", color=colour, markerfacecolor="none", markersize=5)
        partly = "pruned" if trial["status"] == "pruned" else "reached by some seeds"
        return {partly: axes.plot([], [], "o", color=canvas.GREY, markerfacecolor="none")[0]}
    axes.vlines(x, min(trial["values"]), max(trial["values"]), color=colour, linewidth=1, alpha=0.5)
    entries: dict[str, Artist] = {label: axes.plot(x, trial["value"], "o", color=colour, markersize=5)[0]}
    if trial["rank"] == 1:
        entries["best"] = axes.plot(x, trial["value"], "o", color="black", markerfacecolor="none", markersize=12)[0]
    return entries


def draw_range_test(test: JsonObject) -> Figure:
    """Draw the loss against the learning rate, with the suggested rate marked."""
    figure, (axes,) = canvas.panels(f"{test['name']}: range test with {test['optimizer']}", 1, height=4)
    entries = {}
    for label, key, opacity in (("each batch", "loss", 0.25), ("smoothed", "smoothed", 1)):
        found = [(each["learning_rate"], each[key]) for each in test["curve"]]
        entries[label] = canvas.line(axes, found, color=_MAIN_COLOUR, alpha=opacity)
    if test["curve"]:
        axes.set_xscale("log")
        canvas.label_log_axis(axes.xaxis, [each["learning_rate"] for each in test["curve"]])
    if rate := test["suggested"]:
        entries[f"suggested: {rate:g}"] = axes.axvline(rate, color=canvas.COLOURS[2])
        low, high = min(each["loss"] for each in test["curve"]), loss_ceiling(test)
        axes.set_ylim(low - 0.03 * (high - low), high)
    axes.set(xlabel="learning rate", ylabel="training loss")
    canvas.legend(figure, entries)
    return figure
