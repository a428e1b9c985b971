"""The figures of an evaluation. Each is small and stands alone, so that a narrow page can stack them."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from runner.aliases import Array
from runner.display.plots import canvas
from runner.results.evaluation import ClassCurves, Curve, Dependence, Residuals

_WIDTH, _HEIGHT, _LEGEND_LINE = 3.7, 3.5, 0.19  # inches
_GUIDE: dict[str, Any] = {"color": canvas.GREY, "linestyle": "--", "linewidth": 1, "zorder": 1}
_UNIT = (-0.02, 1.02)
_BLUE, _ORANGE = canvas.COLOURS[:2]


def draw_roc(curves: ClassCurves) -> Figure:
    """Draw the ROC curves."""
    axes = _draw_curves(curves.roc, "AUC", curves.decision and curves.decision[:2])
    axes.plot([0, 1], [0, 1], **_GUIDE)
    axes.set(xlabel="false positive rate", ylabel="recall")
    return _figure_of(axes)


def draw_precision_recall(curves: ClassCurves) -> Figure:
    """Draw the precision-recall curves."""
    axes = _draw_curves(curves.precision_recall, "AP", curves.decision and curves.decision[1:], "steps-post")
    axes.set(xlabel="recall", ylabel="precision")
    return _figure_of(axes)


def draw_calibration(curves: ClassCurves) -> Figure:
    """Draw how often each stated probability came true."""
    axes = _axes(2)
    (guide,) = axes.plot([0, 1], [0, 1], **_GUIDE)
    bars = axes.vlines(curves.stated, *curves.observed_range, color=_BLUE, alpha=0.35, linewidth=3)
    axes.plot(curves.stated, curves.observed, "o-", color=_BLUE, markersize=4)
    axes.set(
        xlim=_UNIT, ylim=_UNIT, xlabel=f"probability of {canvas.text(curves.event, 24)}", ylabel="share that came true"
    )
    canvas.legend(_figure_of(axes), {"95% interval": bars, "perfect calibration": guide}, across=1)
    return _figure_of(axes)


def draw_fit(found: Residuals) -> Figure:
    """Draw the actual values against the predicted ones."""
    axes = _draw_dots(found.predicted, found.actual, "actual")
    axes.axline((found.predicted[0],) * 2, slope=1, **_GUIDE)
    return _figure_of(axes)


def draw_errors(found: Residuals) -> Figure:
    """Draw the errors against the predicted values."""
    axes = _draw_dots(found.predicted, found.predicted - found.actual, "error: predicted minus actual")
    axes.axhline(0, **_GUIDE)
    return _figure_of(axes)


def draw_error_counts(found: Residuals) -> Figure:
    """Draw a histogram of the errors, with the rare large ones gathered in the outer bars."""
    axes, errors = _axes(), found.predicted - found.actual
    inner = np.clip(errors, *np.percentile(errors, (0.5, 99.5)))
    axes.hist(inner, int(np.clip(len(errors) ** 0.5, 5, 40)), color=_BLUE, edgecolor="white", linewidth=0.4)
    axes.axvline(0, **_GUIDE | {"zorder": 3})
    axes.set(xlabel="error: predicted minus actual", ylabel="examples")
    _label_plainly(axes)
    return _figure_of(axes)


def draw_dependence(found: Dependence) -> Figure:
    """Draw the mean prediction as lines over numbers, or else as dots beside the values' names."""
    axes, entries = _axes(len(found.lines) * (len(found.lines) > 1)), dict[str, Artist]()
    places, only = np.arange(len(found.labels)), canvas.text(next(iter(found.lines)), 20)
    for (name, means), colour in zip(found.lines.items(), canvas.COLOURS, strict=False):
        points = (means, places, "o") if found.positions is None else (found.positions, means, "o-")
        (entries[canvas.text(name, 26)],) = axes.plot(*points, color=colour, markersize=4)
    title = "probability" + f" of {only}" * (len(entries) == 1) if found.is_probability else "prediction"
    _label_plainly(axes)
    if found.positions is None:
        axes.set_yticks(places, [canvas.text(each, 18) for each in found.labels])
        axes.set(xlabel=title, ylim=(len(places) - 0.5, -0.5))
    else:
        axes.set(xlabel=canvas.text(found.column, 30), ylabel=title)
    if len(entries) > 1:
        canvas.legend(_figure_of(axes), entries, across=1)
    return _figure_of(axes)


def _axes(legend_lines: int = 0) -> Axes:
    return Figure(figsize=(_WIDTH, _HEIGHT + _LEGEND_LINE * legend_lines), layout="constrained").add_subplot()


def _figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def _draw_curves(curves: list[Curve], area: str, decision: tuple[float, ...] | None, style: str = "default") -> Axes:
    axes = _axes(len(curves) + bool(decision))
    entries: dict[str, Artist] = {}
    for curve, colour in zip(curves, canvas.COLOURS, strict=False):
        (entries[f"{canvas.text(curve.label, 26)}: {area} {curve.area:.3f}"],) = axes.plot(
            curve.x, curve.y, color=colour, drawstyle=style
        )
    if decision:
        (entries["as the run decides"],) = axes.plot(*decision, "o", color=_ORANGE)
    axes.set(xlim=_UNIT, ylim=_UNIT)
    canvas.legend(_figure_of(axes), entries, across=1)
    return axes


def _draw_dots(predicted: Array, y: Array, label: str) -> Axes:
    axes = _axes()
    # As one picture, since thousands of shapes would make the page slow.
    alpha = float(np.clip(15 / len(y) ** 0.5, 0.25, 0.8))
    axes.scatter(predicted, y, s=9, color=_BLUE, alpha=alpha, linewidths=0, rasterized=True)
    axes.set(xlabel="predicted", ylabel=label)
    _label_plainly(axes)
    return axes


def _label_plainly(axes: Axes) -> None:
    axes.locator_params(nbins=4)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:z,.8g}"))
