"""The live view of a run in a terminal."""

import sys
import time
from collections import deque
from collections.abc import Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from runner.config.values import NO_MONITOR
from runner.display import formats
from runner.display.console import safe
from runner.display.live.folds import folds_view
from runner.display.live.notebook import NotebookReporter, in_notebook
from runner.display.live.reporter import PlainReporter, Plan, Position, Reporter, Row
from runner.display.terminal import curves
from runner.results.summary import Summary

_REFRESH_SECONDS = 0.5  # drawing takes a core from training for several milliseconds
_SPEED_WINDOW = 20  # positions, so about ten seconds
_EVENTS_SHOWN = 3
_MAX_WIDTH = 120
_CURVE_POINTS = 512
_NAME_WIDTH = 24
_VALUES_WIDTH = 53  # the three columns of numbers, with the gaps and the border


def make_reporter(console: Console, quiet: bool) -> Reporter:
    """Return the reporter for a console: a live view in a terminal or a notebook, and otherwise plain lines."""
    if quiet:
        return Reporter(console)
    if in_notebook():
        return NotebookReporter(console)
    return LiveReporter(console) if console.is_interactive else PlainReporter(console)


class _Series:
    """One metric's curve in bounded memory, however long the run."""

    def __init__(self) -> None:
        self.points: curves.Points = []
        self._seen, self._stride = 0, 1

    def add(self, step: int, value: float) -> None:
        if self._seen % self._stride:  # the newest point stands in only until the next comes
            self.points.pop()
        self.points.append((step, value))
        self._seen += 1
        if len(self.points) >= _CURVE_POINTS and self._seen % self._stride == 0:
            self.points, self._stride, self._seen = self.points[1::2], self._stride * 2, 0


class LiveReporter(PlainReporter):
    """Shows a run's progress, metrics and events in a panel that is redrawn in place."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._reset()

    def _reset(self) -> None:
        self.plan: Plan | None = None
        self.positions: deque[Position] = deque(maxlen=_SPEED_WINDOW)
        self.latest: Row = {}
        self.best: Row | None = None
        self.best_row: Row = {}
        self.series: dict[str, _Series] = {}
        self.events: deque[tuple[int, str]] = deque(maxlen=_EVENTS_SHOWN)
        self.folds: Sequence[Summary | None] = ()
        self.activity = ""
        self._spinner = Spinner("dots", style="cyan")
        self._shown_at = 0.0
        self._live = Live(
            console=self.console,
            get_renderable=self.render,
            refresh_per_second=1 / _REFRESH_SECONDS,
            redirect_stdout=sys.stdout.isatty(),  # a hook's prints then scroll above the panel
            redirect_stderr=True,
        )

    def stage(self, name: str) -> None:
        self.activity = name
        self._live.start(refresh=True)

    def progress(self, text: str) -> None:
        if self._live.is_started or time.monotonic() - self._last_line > 1:
            self.stage(text)

    def begin(self, plan: Plan, best: Row | None) -> None:
        self.activity = ""
        super().begin(plan, best)
        for row in plan.log.get("validation", []):
            self.validated(row, best)
        self.events.extend((event["step"], event["text"]) for event in plan.log.get("event", []))
        self.plan = plan

    def wants_position(self) -> bool:
        return time.monotonic() - self._shown_at >= _REFRESH_SECONDS

    def advance(self, position: Position) -> None:
        self.positions.append(position)
        self._shown_at = time.monotonic()

    def validated(self, row: Row, best: Row | None) -> None:
        self.latest, self.best = row, best
        if best and best["step"] == row["step"]:
            self.best_row = row
        for name in formats.metrics_of(row):
            for step, value in curves.points([row], name):
                self.series.setdefault(name, _Series()).add(int(step), value)

    def event(self, step: int, text: str) -> None:
        self.events.append((step, text))

    def rewind(self, step: int) -> None:
        self.positions.clear()
        for series in self.series.values():
            series.points = [point for point in series.points if point[0] <= step] or series.points[:1]

    def show_folds(self, folds: Sequence[Summary | None]) -> None:
        self.folds, self._shown_at = folds, time.monotonic()

    def fold_ended(self, number: int, fold: Summary) -> None:
        """Leave it to the panel."""

    def close(self) -> None:
        self.activity = ""
        self._live.transient = not (self.positions or self.folds)
        self._live.stop()
        self._reset()

    def render(self) -> RenderableType:
        """Return the panel as it now stands.

        The display's own thread calls this, so it works on copies of what the training loop appends to.
        """
        self._spinner.update(text=Text(self.activity, "dim"))
        positions = list(self.positions)
        if self.plan is None or not (positions or self.folds):
            return self._spinner if self.activity else Text()
        width = min(self.console.width - 2, _MAX_WIDTH)  # room for an echoed ^C, whose wrapping would tear the panel
        if self.folds:
            body = folds_view(self.plan, self.folds, width, self.console.height)
        else:
            body = self._run_view(self.plan, positions, width)
        title = Text(safe(self.plan.config["name"]), "bold")
        subtitle = Text(self.activity, "dim") if self.activity else None
        return Panel(
            Group(body, *self._mirror_lines()),
            box.ROUNDED,
            title=title,
            title_align="left",
            subtitle=subtitle,
            width=width,
            border_style="dim",
        )

    def _run_view(self, plan: Plan, positions: list[Position], width: int) -> RenderableType:
        events = [Text.assemble((f"step {step:,}  ", "dim"), safe(text), no_wrap=True) for step, text in [*self.events]]
        metrics, gauges = self._metrics(plan, positions[-1], width), self._gauges(positions[-1])
        usage = [Text(formats.usage(positions[-1].usage), "dim", no_wrap=True)] if positions[-1].usage else []
        return Group(self._progress(plan, positions), Text(), metrics, Text(), gauges, *usage, *events)

    def _progress(self, plan: Plan, positions: list[Position]) -> RenderableType:
        first, now = positions[0], positions[-1]
        epochs = plan.config["training"]["epochs"]
        elapsed = now.seconds - first.seconds
        bar = Table.grid(padding=(0, 2), expand=True)
        for ratio in (None, 1, None):
            bar.add_column(no_wrap=True, ratio=ratio)
        bar.add_row(
            Text(f"epoch {now.epoch}" + (f"/{epochs}" if epochs else ""), "bold"),
            ProgressBar(now.total_steps, now.step, complete_style="cyan", finished_style="green"),
            f"step {now.step:,}" + (f"/{now.total_steps:,}" if now.total_steps else ""),
        )
        facts = [f"{formats.duration(now.seconds)} elapsed"]
        if elapsed > 0 and now.step > first.step:
            if now.total_steps and not now.final:
                seconds_per_step = elapsed / (now.step - first.step)
                facts.append(f"{formats.duration((now.total_steps - now.step) * seconds_per_step)} left")
            facts.append(f"{(now.examples - first.examples) / elapsed:,.0f} examples/s")
        return Group(bar, Text(" · ".join(facts), "dim"))

    def _metrics(self, plan: Plan, position: Position, width: int) -> RenderableType:
        current = formats.metrics_of(self.latest) | position.means
        names = list(dict.fromkeys(name.removeprefix("val_") for name in (*plan.metrics, *current)))
        monitor = plan.config["training"]["monitor"]
        table = Table(box=None, pad_edge=False, header_style="dim")
        table.add_column(no_wrap=True, max_width=_NAME_WIDTH)
        at_best = f"at best (epoch {self.best['epoch']})" if self.best else "at best"
        for title in ("train", "validation", "" if monitor == NO_MONITOR else at_best):
            table.add_column(title, justify="right", no_wrap=True, min_width=8)
        table.add_column(no_wrap=True)
        name_width = min(_NAME_WIDTH, max(map(len, names), default=4))
        curve_width = max(8, width - name_width - _VALUES_WIDTH)
        for name in names:
            shown = name if name == monitor or f"val_{name}" not in current else f"val_{name}"
            values = [value for _, value in list(self.series.get(shown, _Series()).points)]
            table.add_row(
                Text(safe(name), "bold" if shown == monitor else ""),
                Text(formats.number(current.get(name)), curves.TRAINING_STYLE),
                Text(formats.number(current.get(f"val_{name}")), curves.VALIDATION_STYLE),
                Text(formats.number(self.best_row.get(shown)), "bold green" if shown == monitor else ""),
                Text(
                    curves.sparkline(values, curve_width),
                    curves.TRAINING_STYLE if shown == name else curves.VALIDATION_STYLE,
                ),
            )
        return table

    def _gauges(self, position: Position) -> Text:
        text = Text.assemble(("rate ", "dim"), formats.rate(position.learning_rate))
        for label, used, total in position.gauges:
            cells = int(min(total, 10)) or 1
            filled = min(cells, int(cells * used / total)) if total else 0
            text.append(f"   {safe(label)} ", "dim")
            text.append("●" * filled, "yellow")
            text.append("○" * (cells - filled), "dim")
            text.append(f" {used:g}/{total:g}")
        return text
