"""Curves in the terminal: sparklines, and charts in Braille dots."""

import itertools
import math
from collections.abc import Mapping, Sequence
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
    values = ((row["step"], row.get(name)) for row in history)
    return [(step, value) for step, value in values if isinstance(value, int | float) and math.isfinite(value)]


def sparkline(values: Sequence[float], width: int) -> str:
    """The whole series, thinned to the width."""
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
    """Each series is its points and its colour. They lie over steps or, on a log scale, over learning rates."""
    along = math.log if over_rates else float
    values = [value for each, _ in series.values() for _, value in each]
    steps = [step for each, _ in series.values() for step, _ in each]
    scale, unscale = (math.log, math.exp) if wants_log(values) else (float, float)
    low, high, first, last = scale(min(values)), scale(max(values)), min(steps), max(steps)
    columns = width - _AXIS_WIDTH - 1

    def placed(each: Points) -> Points:
        span = along(last) - along(first) or 1
        return [((along(x) - along(first)) / span, (scale(y) - low) / (high - low or 1)) for x, y in each]

    layers = [(_dots(placed(each), columns, height), style) for each, style in series.values()]
    text = Text(" " * (_AXIS_WIDTH + 1), no_wrap=True, overflow="crop")
    for name, (_, style) in series.items():
        text.append(f"━ {safe(name)}  ", style)
    text.append("log\n" if scale is math.log else "\n", "dim")
    labels = {0: high, (height - 1) // 2: high - (high - low) * ((height - 1) // 2) / (height - 1), height - 1: low}
    for line in range(height):
        label = formats.number(unscale(labels[line])) if line in labels else ""
        text.append(f"{label:>{_AXIS_WIDTH}}{'┤' if label else '│'}", "dim")
        for column in range(columns):
            drawn = [(ord(dots[line][column]), style) for dots, style in layers if dots[line][column] != _BLANK]
            merged = 0
            for code, _ in drawn:
                merged |= code
            text.append(*((chr(merged), drawn[0 if first_on_top else -1][1]) if drawn else (" ", None)))
        text.append("\n")
    start, end = (f"rate {first:.2g}", f"{last:.2g}") if over_rates else (f"step {first:,.0f}", f"{last:,.0f}")
    return text.append(f"{'':{_AXIS_WIDTH}}└{start:─<{max(0, columns - len(end))}}{end}", "dim")


def wants_log(values: Sequence[float]) -> bool:
    """On an even scale, the first few values of a loss flatten all the rest."""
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
