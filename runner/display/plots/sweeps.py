"""A sweep's objective against each parameter, and the curve of a range test."""

from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from runner.display.plots import canvas
from runner.display.terminal import boards, sweep
from runner.display.terminal.range_test import loss_ceiling
from runner.display.terminal.sweep import TrialRow
from runner.results.summary import Summary

_FOUND = canvas.COLOURS[0]


def draw_sweep(summary: Summary) -> Figure:
    """A panel for each parameter and, where trials learn from those before them, one for their order."""
    trials = summary["trials"]
    keys = list(trials[0]["parameters"]) if trials else []
    along = {key: [trial["parameters"][key] for trial in trials] for key in keys}
    if summary["method"] == "tpe" or not keys:
        along["trial"] = [trial["number"] for trial in trials]
    figure, all_axes = canvas.panels(sweep.headline(summary).plain, len(along), height=3.6)
    colours = _colours(trials, keys)
    entries: dict[str, Artist] = {}
    for (key, values), axes in zip(along.items(), all_axes, strict=True):
        places = _place(axes, values)
        for trial, x, (label, colour) in zip(trials, places, colours, strict=True):
            entries |= _draw_trial(axes, trial, x, label, colour, summary)
        if summary["method"] == "grid" and _are_numbers(values):
            _join_the_best(axes, trials, places, [colour for _, colour in colours])
        canvas.scale_y(axes, [trial["value"] for trial in trials if trial["value"] is not None])
        axes.set(xlabel=canvas.text(key), ylabel=canvas.text(summary["objective"]), ymargin=0.15)
    named = {label for label, _ in colours}
    canvas.legend(figure, dict(sorted(entries.items(), key=lambda entry: entry[0] not in named)), across=5)
    return figure


def _join_the_best(axes: Axes, trials: list[TrialRow], places: list[float], colours: list[str]) -> None:
    """For each colour, a line through the best trial at each value."""
    best: dict[str, dict[float, float]] = {}
    ranked = [each for each in zip(trials, places, colours, strict=True) if each[0]["rank"]]
    for trial, x, colour in sorted(ranked, key=lambda each: each[0]["rank"]):
        best.setdefault(colour, {}).setdefault(x, trial["value"])
    for colour, found in best.items():
        canvas.line(axes, sorted(found.items()), color=colour, linewidth=1, alpha=0.6)


def _are_numbers(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _colours(trials: list[TrialRow], keys: list[str]) -> list[tuple[str, str]]:
    """By the first choice that isn't a number, so that one panel shows, say, the best rate of each optimizer."""
    for key in keys:
        values = [trial["parameters"][key] for trial in trials]
        labels = list(map(boards.setting, values))
        distinct = list(dict.fromkeys(labels))
        if len(keys) > 1 and not _are_numbers(values) and 1 < len(distinct) <= len(canvas.COLOURS):
            return [(label, canvas.COLOURS[distinct.index(label)]) for label in labels]
    return [("completed", _FOUND)] * len(trials)


def _place(axes: Axes, values: list[Any]) -> list[float]:
    """Set up the horizontal axis, and give each value's position on it."""
    if _are_numbers(values):
        if values and min(values) > 0 and max(values) >= 10 * min(values):
            axes.set_xscale("log")
            canvas.label_log_axis(axes.xaxis, values)
        elif all(isinstance(value, int) for value in values):
            axes.locator_params(axis="x", integer=True)
        return values
    labels = list(map(boards.setting, values))
    distinct = list(dict.fromkeys(labels))
    slant: dict[str, Any] = {"rotation": 20, "ha": "right"} if sum(map(len, distinct)) > 30 else {}
    axes.set_xticks(range(len(distinct)), [canvas.text(label, 28) for label in distinct], **slant)
    axes.set_xlim(-0.5, len(distinct) - 0.5)
    return [distinct.index(label) for label in labels]


def _draw_trial(axes: Axes, trial: TrialRow, x: float, label: str, colour: str, summary: Summary) -> dict[str, Artist]:
    """A trial without a value is a cross on the worse edge: where a search fails is worth seeing too."""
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


def draw_range_test(test: dict[str, Any]) -> Figure:
    figure, (axes,) = canvas.panels(f"{test['name']}: range test with {test['optimizer']}", 1, height=4)
    entries = {}
    for label, key, opacity in (("each batch", "loss", 0.25), ("smoothed", "smoothed", 1)):
        found = [(each["learning_rate"], each[key]) for each in test["curve"]]
        entries[label] = canvas.line(axes, found, color=_FOUND, alpha=opacity)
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
