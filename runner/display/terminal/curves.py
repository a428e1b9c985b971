"""Curves in the terminal: sparklines, and charts in Braille dots."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from runner.display import formats
from runner.display.console import safe

Points = list[tuple[float, float]]

TRAINING_STYLE, VALIDATION_STYLE = "cyan", "magenta"
_BARS = "▁▂▃▄▅▆▇█"
_BLANK = "\u2800"
_AXIS_WIDTH = 9


def points(history: Sequence[Mapping[str, Any]], name: str) -> Points:
    """Return the step and the value of a metric in each row where it is finite."""
    values = ((row["step"], row.get(name)) for row in history)
    return [(step, value) for step, value in values if isinstance(value, int | float) and math.isfinite(value)]


def sparkline(values: Sequence[float], width: int) -> str:
    """Return the values as a line of bars, thinned to at most `width` characters."""
    if len(values) > width:
        values = [values[round(index * (len(values) - 1) / max(1, width - 1))] for index in range(width)]
    if not values:
        return ""
    scaled = list(map(math.log, values)) if wants_log(values) else list(values)
    low, span = min(scaled), max(scaled) - min(scaled) or 1.0
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in scaled)


def chart(
    series: Mapping[str, tuple[Points, str]],
    width: int,
    height: int,
    *,
    first_on_top: bool = False,
    over_rates: bool = False,
) -> Text:
    """Return a line chart with its legend and axes.

    Args:
        series: The points and the colour of each curve, by its name.
        width: The chart's width, in characters.
        height: The number of lines between the legend and the horizontal axis.
        first_on_top: Where curves cross, show the colour of the first rather than of the last.
        over_rates: The horizontal axis holds learning rates on a log scale, rather than steps.
    """
    xs = [x for curve, _ in series.values() for x, _ in curve]
    ys = [y for curve, _ in series.values() for _, y in curve]
    x_axis, y_axis = _Axis(min(xs), max(xs), over_rates), _Axis(min(ys), max(ys), wants_log(ys))
    columns = width - _AXIS_WIDTH - 1

    text = Text(" " * (_AXIS_WIDTH + 1), no_wrap=True, overflow="crop")
    drawn = []
    for name, (curve, style) in series.items():
        text.append(f"━ {safe(name)}  ", style)
        unit_points = [(x_axis.fraction(x), y_axis.fraction(y)) for x, y in curve]
        drawn.append((_dots(unit_points, columns, height), style))
    text.append("log\n" if y_axis.log else "\n", "dim")
    top_first = drawn if first_on_top else drawn[::-1]
    for line in range(height):
        has_label = line in (0, (height - 1) // 2, height - 1)
        label = formats.number(y_axis.value(1 - line / (height - 1))) if has_label else ""
        text.append(f"{label:>{_AXIS_WIDTH}}{'┤' if label else '│'}", "dim")
        for column in range(columns):
            text.append(*_overlay([(dots[line][column], style) for dots, style in top_first]))
        text.append("\n")
    first, last = x_axis.low, x_axis.high
    start, end = (f"rate {first:.2g}", f"{last:.2g}") if over_rates else (f"step {first:,.0f}", f"{last:,.0f}")
    return text.append(f"{'':{_AXIS_WIDTH}}└{start:─<{max(0, columns - len(end))}}{end}", "dim")


@dataclass(frozen=True)
class _Axis:
    """Converts between values and fractions of an axis's length."""

    low: float
    high: float
    log: bool

    def fraction(self, value: float) -> float:
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low) or 1)

    def value(self, fraction: float) -> float:
        if self.log:
            return math.pow(self.low, 1 - fraction) * math.pow(self.high, fraction)
        return self.low * (1 - fraction) + self.high * fraction


def _overlay(cells: list[tuple[str, str]]) -> tuple[str, str | None]:
    """Merge Braille characters into one with all their dots, in the style of the first that has any."""
    marked = [(character, style) for character, style in cells if character != _BLANK]
    if not marked:
        return " ", None
    code = 0
    for character, _ in marked:
        code |= ord(character)
    return chr(code), marked[0][1]


def wants_log(values: Sequence[float]) -> bool:
    """Whether the values are positive and span so much that a linear scale would flatten most of them."""
    return min(values) > 0 and max(values) > 20 * min(values)


def _dots(unit_points: Points, columns: int, height: int) -> list[str]:
    from plotille import Canvas

    canvas = Canvas(columns, height, xmax=2 * columns, ymax=4 * height)
    dots = [(round(x * (2 * columns - 1)), round(y * (4 * height - 1))) for x, y in unit_points]
    extremes: dict[int, list[int]] = {}
    for x, y in dots:  # thousands of points share a column, and only their range shows
        extremes.setdefault(x, []).append(y)
    path = [(x, y) for x, ys in extremes.items() for y in (ys[0], min(ys), max(ys), ys[-1])]
    for start, end in itertools.pairwise(path):
        canvas.line(*start, *end)
    return str(canvas.plot("\n")).split("\n")
