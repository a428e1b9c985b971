"""The curves of one run, and of several overlaid."""

import re

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from runner.config.values import optimizer_sections
from runner.display.plots import canvas
from runner.display.terminal import comparison as comparing
from runner.display.terminal import curves
from runner.display.terminal.report import chart_names
from runner.display.terminal.summary import headline
from runner.results.comparison import Comparison
from runner.results.summary import Summary

_MOST_METRICS = 8
_MOST_LINES = 20  # more marks than this would hide the curves
_TRAINING, _VALIDATION, _BEST, _CUT = canvas.COLOURS[:4]


def draw_run(summary: Summary) -> Figure:
    """Draw training against validation for each metric, and the learning rate."""
    history = summary["history"]
    names = (chart_names(history, summary["monitor"]) or ["loss"])[:_MOST_METRICS]
    figure, (*for_metrics, for_rate) = canvas.panels(headline(summary)[0].plain, len(names) + 1)
    entries: dict[str, Artist] = {}
    for name, axes in zip(names, for_metrics, strict=True):
        entries |= _draw_metric(axes, summary, name)
    rates = curves.points(sorted(history + summary["training_log"], key=lambda row: row["step"]), "learning_rate")
    is_stepwise = next(iter(optimizer_sections(summary["config"]).values()))["schedule"]["name"] == "constant"
    canvas.line(for_rate, rates, color="#444444", drawstyle="steps-pre" if is_stepwise else "default")
    canvas.scale_y(for_rate, [rate for _, rate in rates if rate > 0] if is_stepwise else [])
    for_rate.set_title("learning rate")
    for axes in (*for_metrics, for_rate):
        canvas.label_steps(axes)
        entries |= _draw_marks(axes, summary)
    canvas.legend(figure, entries)
    return figure


def draw_usage(summary: Summary) -> Figure:
    """Draw what the run has used of its machine."""
    history = summary["machine"]["history"]
    names = list(dict.fromkeys(name for row in history for name in row if name != "step"))
    figure, all_axes = canvas.panels("machine", len(names), height=2)
    for name, axes in zip(names, all_axes, strict=True):
        unit = 1e9 if name.endswith("_bytes") else 1
        points = [(step, value / unit) for step, value in curves.points(history, name)]
        canvas.line(axes, points, color=_TRAINING)
        axes.set_title(canvas.text(f"machine/{name}".replace("_bytes", ", GB")))
        is_share = name.endswith(("_busy", "waiting_for_data"))
        axes.set_ylim(0, 1.05 if is_share else 1.15 * max(value for _, value in points) or 1)
        canvas.label_steps(axes)
    return figure


def rate_cuts(summary: Summary) -> list[int]:
    """Return the steps at which a hook, a recovery or an override changed the learning rate."""
    overrides = [change for change in summary["changes"] if re.fullmatch(r"optimizer.*\.learning_rate", change["key"])]
    return [each["step"] for each in summary["rate_changes"] + overrides]


def _draw_metric(axes: Axes, summary: Summary, name: str) -> dict[str, Artist]:
    entries, values = {}, []
    if between := curves.points(summary["training_log"], name):
        canvas.line(axes, between, color=_TRAINING, alpha=0.25, linewidth=0.8)
    for label, key, colour in (("training", name, _TRAINING), ("validation", f"val_{name}", _VALIDATION)):
        if found := curves.points(summary["history"], key):
            entries[label] = canvas.line(axes, found, color=colour)
            values += [value for _, value in found]
    if summary["best"] and summary["monitor"] in (name, f"val_{name}"):
        axes.plot(summary["best"]["step"], summary["best"]["value"], "*", color=_BEST, markersize=12, zorder=5)
    canvas.scale_y(axes, values + [value for _, value in between])
    axes.set_title(canvas.text(name))
    return entries


def _draw_marks(axes: Axes, summary: Summary) -> dict[str, Artist]:
    marks = (
        ("best checkpoint", [summary["best"]["step"]] if summary["best"] else [], _BEST, "-"),
        ("rate cut", rate_cuts(summary), _CUT, ":"),
        ("resume", [each["step"] for each in summary["resumes"]], canvas.GREY, "--"),
    )
    return {
        label: axes.vlines(
            steps,
            0,
            1 if len(steps) <= _MOST_LINES else 0.04,
            transform=axes.get_xaxis_transform(),
            color=colour,
            linestyle=dashes,
            linewidth=1.1,
            zorder=1,
        )
        for label, steps, colour, dashes in marks
        if steps
    }


def draw_comparison(comparison: Comparison) -> Figure:
    """Draw the runs' curves over each other. The best groups are in colour, with a dot at each run's best."""
    monitor = comparison.monitor
    names = list(dict.fromkeys((monitor, monitor.removeprefix("val_"), "learning_rate")))
    figure, all_axes = canvas.panels(comparing.heading(comparison), len(names), height=4)
    labels, entries = comparing.labels(comparison), {}
    for name, axes in zip(names, all_axes, strict=True):
        values = []
        for index, group in enumerate(comparison.groups):
            leads = index < len(canvas.COLOURS)
            colour, label = (canvas.COLOURS[index], labels[index]) if leads else ("#d0d0d0", "the others")
            for run in group.runs:
                found = curves.points(run.summary["history"], name)
                values += [value for _, value in found]
                style = {"color": colour, "linewidth": 1.3 if leads else 0.7, "zorder": 2 + 1 / (index + 1)}
                entries[label] = canvas.line(axes, found, **style)
                if leads and name == monitor and run.best is not None and run.summary["best"]:
                    axes.plot(run.summary["best"]["step"], run.best, "o", color=colour, markersize=5, zorder=4)
        canvas.scale_y(axes, values)
        canvas.label_steps(axes)
        axes.set_title(canvas.text("learning rate" if name == "learning_rate" else name))
    canvas.legend(figure, entries, across=2 if max(map(len, entries)) > 35 else 4)
    return figure
