"""What `runner compare` prints: the ranking with its curves, or CSV."""

import os
import statistics
from typing import IO

from rich.console import Console
from rich.text import Text

from runner.display import formats
from runner.display.console import safe
from runner.display.csv_output import write_csv
from runner.display.terminal import curves, text_table
from runner.display.terminal.text_table import TableRow, TextTable
from runner.results.comparison import ComparedRun, Comparison, SeedGroup

_COLOURS = ("green", "magenta", "cyan", "yellow", "blue", "red")
_CHART_HEIGHT = 12


def print_comparison(console: Console, comparison: Comparison) -> None:
    """Print the ranking, and below it the curves of the best groups."""
    console.print(Text(safe(heading(comparison)), "bold"), soft_wrap=True)
    console.print(Text("\n").join(text_table.render(ranking_table(comparison), console)), soft_wrap=True)
    leaders = list(enumerate(zip(comparison.groups, _COLOURS, strict=False), start=1))
    series = {
        f"#{rank}": (found, colour)
        for rank, (group, colour) in leaders
        if (found := mean_curve(group, comparison.monitor))
    }
    if series:
        more = f", the best {len(leaders)}" if len(comparison.groups) > len(leaders) else ""
        console.print(Text(f"\n{safe(comparison.monitor)}{more}", "dim"))
        console.print(curves.chart(series, max(24, min(console.width, 120)), _CHART_HEIGHT, first_on_top=True))


def heading(comparison: Comparison) -> str:
    """Return the title, such as "3 runs in runs, by lowest val_loss"."""
    where = f" in {folder}" if (folder := _common_folder(comparison)) else ""
    better = "lowest" if comparison.mode == "min" else "highest"
    return f"{formats.count(len(comparison.runs), 'run')}{where}, by {better} {comparison.monitor}"


def labels(comparison: Comparison) -> list[str]:
    """Return each group's label for a legend."""
    titles, found = formats.short_keys(comparison.keys), []
    for rank, group in enumerate(comparison.groups, start=1):
        pairs = zip(titles, _settings(comparison, group), strict=True)
        settings = " ".join(f"{title}={value}" for title, value in pairs if value != formats.setting(None))
        name = settings if 0 < len(settings) <= 50 else group.runs[0].path.name
        found.append(f"#{rank} {name}" + (f" ({len(group.runs)} seeds)" if len(group.runs) > 1 else ""))
    return found


def mean_curve(group: SeedGroup, metric: str) -> curves.Points:
    """Return the mean of a metric over the group's runs.

    It covers the steps that all of them have reached, so that the end of one makes no jump.
    """
    each = [dict(found) for run in group.runs if (found := curves.points(run.summary["history"], metric))]
    shared = [step for step in (each[0] if each else ()) if all(step in values for values in each)]
    return [(step, statistics.fmean(values[step] for values in each)) for step in shared]


def ranking_table(comparison: Comparison) -> TextTable:
    """Return the ranking, with the first test metric, or the test loss where there is none."""
    tested = sorted(comparison.test_metrics, key=lambda name: name == "loss")[:1]
    folder, rows = _common_folder(comparison), []

    def cells(run: ComparedRun) -> list[str]:
        summary = run.summary
        scores = [formats.number((summary["test"] or {}).get(name)) for name in tested]
        spent = [f"{summary['step']:,}", formats.duration(summary["seconds"] or 0)]
        name = str(run.path.relative_to(folder) if folder else run.path)
        return [name, formats.number(run.best), *scores, *spent, summary["status"]]

    for rank, group in enumerate(comparison.groups, start=1):
        settings = _settings(comparison, group)
        colour = _COLOURS[rank - 1] if rank <= len(_COLOURS) else ""
        if len(group.runs) == 1:
            rows.append(TableRow([str(rank), *cells(group.runs[0])], settings, colour=colour))
            continue
        means = [formats.with_spread(*pair) for pair in (group.best(), *map(group.test, tested))]
        rows.append(TableRow([str(rank), f"{len(group.runs)} seeds", *means, "", "", ""], settings, colour=colour))
        rows += [TableRow(["", *cells(run)], style="dim") for run in group.runs]
    titles = ["#", "run", "best", *(f"test {name}" for name in tested), "steps", "time", "status"]
    return TextTable(titles, ("run", "status"), comparison.keys, rows, shrinking="run")


def write_comparison_csv(stream: IO[str], comparison: Comparison) -> None:
    """Write a row per run, with every test metric and the settings that differ."""
    data = comparison.to_json()
    rows = []
    for run in data["runs"]:
        group = data["groups"][run["rank"] - 1]
        row = {name: value for name, value in run.items() if name not in ("settings", "test", "tags")}
        row |= {
            "seeds": len(group["seeds"]),
            "best_mean": group["best"]["mean"],
            "best_spread": group["best"]["spread"],
        }
        row |= {f"test_{name}": value for name, value in (run["test"] or {}).items()} | run["settings"]
        rows.append(row | ({"tags": " ".join(run["tags"])} if run["tags"] else {}))
    write_csv(stream, rows)


def _settings(comparison: Comparison, group: SeedGroup) -> list[str]:
    """Return a group's settings as cells. A hook that is listed under its own name shows as `on`."""
    values = comparison.settings_of(group.runs[0])
    return ["on" if key == f"hooks.{value}.name" else formats.setting(value) for key, value in values.items()]


def _common_folder(comparison: Comparison) -> str:
    try:
        return os.path.commonpath([run.path.parent for run in comparison.runs])
    except ValueError:  # some are absolute and some not
        return ""
