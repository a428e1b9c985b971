"""Pieces of HTML for a notebook. They have only inline styles, so that they suit any theme and change no other cell."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass

from runner.config.values import NO_MONITOR
from runner.display import formats
from runner.display.html.pages import render_page
from runner.display.live.reporter import Plan, Position, Row
from runner.display.plots import canvas
from runner.display.plots.runs import draw_run
from runner.display.terminal import curves
from runner.display.terminal.folds import fold_line
from runner.display.terminal.summary import headline, results
from runner.results.summary import Summary
from runner.rundir.run_record import FINISHED

_MOST_CHARTS, _MOST_POINTS = 4, 200


@dataclass(frozen=True)
class Bar:
    """A progress bar and its text."""

    done: int
    total: int | None
    text: str


@dataclass(frozen=True)
class LiveChart:
    """Curves in a box of 100 by 100. They are redrawn every second, for which matplotlib is too slow."""

    title: str
    lines: list[tuple[str, str, str]]  # a label, a colour, and the points of an SVG polyline
    low: str
    high: str

    @classmethod
    def of(cls, title: str, series: dict[str, curves.Points]) -> "LiveChart":
        """Scale curves, given by their labels, into the box. At least one must have a point."""
        steps, values = zip(*(point for points in series.values() for point in points), strict=True)
        scale = math.log if curves.wants_log(values) else float
        left, width = min(steps), max(steps) - min(steps) or 1
        top, height = scale(max(values)), scale(max(values)) - scale(min(values)) or 1
        lines = []
        for index, (label, points) in enumerate(series.items()):
            thinned = [*points[:: len(points) // _MOST_POINTS + 1], *points[-1:]]
            placed = (f"{100 * (x - left) / width:.1f},{100 * (top - scale(y)) / height:.1f}" for x, y in thinned)
            lines += [(label, canvas.COLOURS[index % (len(canvas.COLOURS) - 1)], " ".join(placed))] if points else []
        return cls(title, lines, formats.number(min(values)), formats.number(max(values)))


def training_view(plan: Plan, position: Position | None, history: Sequence[Row]) -> str:
    """Return a run's progress, with a chart for each of its first metrics."""
    bar = Bar(0, plan.total_steps, "starting")
    if position:
        text = f"epoch {position.epoch}, step {position.step:,}, {formats.duration(position.seconds)}"
        bar = Bar(position.step, plan.total_steps, f"{text}  {formats.listing(position.means)}")
    charts = []
    for name in dict.fromkeys(name.removeprefix("val_") for name in formats.metrics_of(history[-1] if history else {})):
        found = {"train": curves.points(history, name), "validation": curves.points(history, f"val_{name}")}
        if series := {f"{label} {formats.number(points[-1][1])}": points for label, points in found.items() if points}:
            charts.append(LiveChart.of(name, series))
    return _piece(bars=[bar], charts=charts[:_MOST_CHARTS])


def folds_view(plan: Plan, folds: Sequence[Summary | None]) -> str:
    """Return a bar for each fold, and their curves of the monitor in one chart."""
    monitor = plan.config["training"]["monitor"]
    metric, bars, series = "val_loss" if monitor == NO_MONITOR else monitor, [], {}
    for number, fold in enumerate(folds, start=1):
        if not fold:
            bars.append(Bar(0, 1, f"fold {number}  waiting"))
            continue
        done, total = (1, 1) if fold["status"] in FINISHED else (fold["step"], plan.total_steps)
        bars.append(Bar(done, total, fold_line(number, fold)))
        series[str(number)] = curves.points(fold["history"], metric)
    return _piece(bars=bars, charts=[LiveChart.of(metric, series)] if any(series.values()) else [])


def run_card(summary: Summary) -> str:
    """Return a run's results and curves."""
    facts = ([("reason", summary["stop_reason"])] if summary["stop_reason"] else []) + [*results(summary).items()]
    picture = canvas.render(lambda: canvas.untitled(draw_run(summary)), "png") if summary["history"] else b""
    return _piece(title=headline(summary)[0].plain, facts=facts, picture=base64.b64encode(picture).decode())


def _piece(**content: object) -> str:
    empty = {"title": "", "facts": [], "bars": [], "charts": [], "picture": ""}
    return render_page("notebook.html", **empty | content).decode()
