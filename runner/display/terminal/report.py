"""What `runner stats` prints of a run: the report with its curves."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.aliases import JsonObject
from runner.config.values import optimizer_sections
from runner.display import formats
from runner.display.console import safe
from runner.display.live.reporter import fact_line
from runner.display.terminal import curves, text_table
from runner.display.terminal.folds import blend_table, folds_table
from runner.display.terminal.summary import headline, print_next_commands, result_lines
from runner.results.blend import has_model
from runner.results.summary import Summary

_MOST_CHARTS = 4
_CHART_HEIGHT = 8
_ROWS_SHOWN = 5
_EVENTS_SHOWN = 6
_POSITION_WIDTH = 32  # the columns of the history other than the metrics


def print_report(console: Console, summary: Summary, folder: Path) -> None:
    """Print a run's report, and the commands that come next."""
    for part in report_parts(summary, console.width):
        console.print(part, soft_wrap=isinstance(part, Text))
    console.print()
    print_next_commands(console, summary, folder, with_stats=False)


def report_parts(summary: Summary, width: int) -> Iterator[Text | Table]:
    """Yield the parts of the report from top to bottom: results, facts, charts, history and events."""
    yield from (*headline(summary), *result_lines(summary))
    yield from (fact_line(label, value) for label, value in facts(summary).items())
    yield from (fact_line("inexact", Text(safe(cause), "yellow")) for cause in summary["inexact"])
    if summary.get("blend"):
        yield from (Text(), *text_table.render(blend_table(summary), Console(width=width)))
    if "folds" in summary:
        yield from (Text(), *text_table.render(folds_table(summary), Console(width=width)))
    if history := summary["history"]:
        yield from (Text(), _charts(history, summary["monitor"], min(width, 120)))
        yield from (Text(), _history_table(summary, width))
    if events := timeline(summary, _EVENTS_SHOWN):
        yield Text()
        if (earlier := len(summary["events"]) + len(summary["resumes"]) - _EVENTS_SHOWN) > 0:
            yield fact_line("", f"({earlier:,} earlier events are in --json)")
        yield from (Text.assemble((f"step {step:<7,} ", "dim"), safe(text)) for step, text in events)


def facts(summary: Summary) -> dict[str, str]:
    """Return the lines about the setup, the time spent, the checkpoints and the parent run, by label."""
    config = summary["config"]
    model = f"{formats.model_name(config)}, {formats.count(summary['parameters'], 'parameter')}"
    names = " and ".join(formats.optimizer_name(config, section) for section in optimizer_sections(config).values())
    optimizer = f"{names}, now at {formats.rate(summary['learning_rate'])}"
    data = formats.data_name(config)
    spent = sorted(summary["time_spent"].items(), key=lambda each: -each[1])
    found = {
        "setup": f"{model}, on {data}; {optimizer}" if has_model(config) else f"no network, on {data}",
        "device": formats.device(summary["provenance"]["hardware"].get("accelerators", []), summary["replicas"] > 1),
        "tags": ", ".join(summary["tags"]),
        "time": ", ".join(f"{name} {formats.duration(seconds)}" for name, seconds in spent),
        "machine": formats.total_usage(summary["machine"]) if summary["machine"] else "",
        "saved at": ", ".join(str(each["step"]) for each in summary["checkpoints"] if "fold" not in each),
        "fork of": f"{summary['parent']['path']} at step {summary['parent']['step']:,}" if summary["parent"] else "",
    }
    return {label: value for label, value in found.items() if value}


def timeline(summary: Summary, most: int) -> list[tuple[int, str]]:
    """Return the step and text of every change of settings, and of the `most` latest other events."""
    events = [(each["step"], each.get("text", "")) for each in summary["events"]]
    events = sorted(events + [(each["step"], "resumed") for each in summary["resumes"]], key=lambda each: each[0])
    changes = [(each["step"], f"changed {formats.change(each)}") for each in summary["changes"]]
    return sorted(events[-most:] + changes, key=lambda each: each[0])


def chart_names(history: list[JsonObject], monitor: str) -> list[str]:
    """Return the metrics to chart, without `val_`, with the loss and the monitor first."""
    present = [name.removeprefix("val_") for name in _metric_names(history)] if history else []
    return [name for name in dict.fromkeys(("loss", monitor.removeprefix("val_"), *present)) if name in present]


def _metric_names(history: list[JsonObject]) -> list[str]:
    return list(formats.metrics_of(history[0] | history[len(history) // 2] | history[-1]))


def _charts(history: list[JsonObject], monitor: str, width: int) -> Table:
    charts = []
    for name in chart_names(history, monitor):
        styles = {name: curves.TRAINING_STYLE, f"val_{name}": curves.VALIDATION_STYLE}
        series = {label: (found, style) for label, style in styles.items() if (found := curves.points(history, label))}
        if series:
            charts.append(series)
        if len(charts) == _MOST_CHARTS:
            break
    across = 2 if len(charts) > 1 and width >= 80 else 1
    grid = Table.grid(padding=(1, 2))
    for start in range(0, len(charts), across):
        each_width = max(24, (width - 2 * (across - 1)) // across)
        grid.add_row(*(curves.chart(series, each_width, _CHART_HEIGHT) for series in charts[start : start + across]))
    return grid


def _history_table(summary: Summary, width: int) -> Table:
    """Return the last rows and the best one, with as many metrics as fit."""
    history, best_step = summary["history"], (summary["best"] or {}).get("step")
    rows = [row for row in history[:-_ROWS_SHOWN] if row["step"] == best_step] + history[-_ROWS_SHOWN:]
    names = _names_that_fit(_metric_names(history), summary["monitor"], width - _POSITION_WIDTH)
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name in ("epoch", "step", *names, "rate", ""):
        table.add_column(Text(safe(name)), justify="right", no_wrap=True)
    for row in rows:
        cells = [str(row.get("epoch")), f"{row['step']:,}", *(formats.number(row.get(name)) for name in names)]
        is_best = row["step"] == best_step
        cells += [formats.rate(row.get("learning_rate")), "best" if is_best else ""]
        table.add_row(*cells, style="green" if is_best else "")
    return table


def _names_that_fit(names: list[str], monitor: str, room: int) -> list[str]:
    """Return the metrics that there is room for, in their order. The monitor is kept first, then validation's."""
    kept = set()
    for name in sorted(names, key=lambda name: (name != monitor, not name.startswith("val_"))):
        room -= max(len(name), 8) + 2
        if room >= 0:
            kept.add(name)
    return [name for name in names if name in kept]
