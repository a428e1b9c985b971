"""The live view of a cross-validation: a line for each fold."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from runner.config.values import NO_MONITOR
from runner.display import formats
from runner.display.console import safe
from runner.display.live.reporter import Plan
from runner.display.terminal import curves
from runner.display.terminal.text_table import STATUS_STYLES
from runner.results.folds import mean_and_spread
from runner.results.summary import Summary
from runner.results.sweep_summary import metric_at_best
from runner.rundir.run_record import FINISHED

_FIXED_WIDTH = 52  # the columns other than the bar and the curve, with the gaps and the border
_OTHER_LINES = 6


def folds_view(plan: Plan, folds: Sequence[Summary | None], width: int, height: int) -> RenderableType:
    """Return the folds' progress and their mean so far. A low terminal shows the running folds first."""
    monitor = plan.config["training"]["monitor"]
    metric = "val_loss" if monitor == NO_MONITOR else monitor
    half = max(4, (width - _FIXED_WIDTH) // 2)
    table = Table(box=None, pad_edge=False, header_style="dim")
    for title in ("fold", "", "", "epoch", "last" if monitor == NO_MONITOR else "best", metric):
        table.add_column(Text(safe(title)), no_wrap=True, justify="right" if title in ("epoch", "best") else "left")
    running_first = sorted(enumerate(folds, start=1), key=lambda each: (each[1] or {}).get("status") != "running")
    for number, fold in sorted(running_first[: max(1, height - _OTHER_LINES)], key=lambda each: each[0]):
        table.add_row(str(number), *(_cells(fold, plan, metric, half) if fold else [Text("waiting", "dim")]))
    finished = [metric_at_best(fold, metric) for fold in folds if fold and fold["status"] in FINISHED]
    footer = f"{len(finished)} of {len(folds)} finished"
    if finished:
        footer += f" · {metric} {formats.with_spread(*mean_and_spread(finished))}"
    running = [
        fold["machine"]["history"][-1] for fold in folds if fold and fold["status"] == "running" and fold["machine"]
    ]
    if running:
        sums = {name: sum(each.get(name, 0) for each in running) for name in ("cpu_cores", "memory_bytes")}
        footer += f" · {formats.usage(sums)}"
    return Group(table, Text(), Text(safe(footer), "dim"))


def _cells(fold: Summary, plan: Plan, metric: str, width: int) -> list[RenderableType]:
    status, values = fold["status"], [value for _, value in curves.points(fold["history"], metric)]
    done, total = (1, 1) if status in FINISHED else (fold["step"], plan.total_steps)
    return [
        Text(status, STATUS_STYLES.get(status, "red")),
        ProgressBar(total, done, width, complete_style="cyan", finished_style="green"),
        str(fold["history"][-1]["epoch"] if fold["history"] else ""),
        formats.number(metric_at_best(fold, metric)),
        Text(curves.sparkline(values, width), curves.VALIDATION_STYLE),
    ]
