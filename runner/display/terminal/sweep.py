"""Searches as text: the leaderboard of a sweep and what to do next, and the curve of `runner find-lr`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.text import Text

from runner.aliases import JsonObject
from runner.display import formats
from runner.display.console import safe
from runner.display.csv_output import write_csv
from runner.display.live.reporter import fact_line
from runner.display.terminal import curves, text_table
from runner.display.terminal.text_table import TableRow, TextTable
from runner.results.summary import Summary
from runner.rundir.sweep_folder import TRIAL_ENDS

TrialRow = JsonObject

_ORDER = ("running", "paused", "crashed", "completed", "pruned", "diverged", "failed")
_REASONS_SHOWN = 5
_CHART_HEIGHT = 12


def print_sweep(console: Console, summary: Summary, folder: Path, most: int | None = None) -> None:
    """Print a sweep's ranking, its failures and the commands that come next. `most` limits the ranking's rows."""
    trials = ranked(summary)
    lines = [headline(summary), *(fact_line(label, value) for label, value in facts(summary).items())]
    if trials:
        lines += [Text(), *text_table.render(ranking_table(summary, trials[:most]), console)]
        lines += [Text(f"and {len(trials) - most:,} more", "dim")] if most and len(trials) > most else []
    lines += [Text(), *(fact_line(label, Text(safe(text), "red")) for label, text in failures(summary))]
    lines += [
        fact_line(label, Text(safe(text), "cyan"))
        for label, text in _next_commands(summary, folder, bool(most)).items()
    ]
    console.print(Text("\n").join(lines), soft_wrap=True)


def headline(summary: Summary) -> Text:
    """Return the line with the sweep's name, status and numbers of trials."""
    status, counts = summary["status"], Counter(trial["status"] for trial in summary["trials"])
    others = ", ".join(f"{counts[each]} {each}" for each in _ORDER if counts[each] and each != "completed")
    return Text.assemble(
        (safe(summary["name"]), "bold"),
        " ",
        (status, f"bold {text_table.STATUS_STYLES.get(status, 'red')}"),
        f": {summary['finished']:,} of {formats.count(summary['total'], 'trial')}" + (f" ({others})" if others else ""),
    )


def facts(summary: Summary) -> dict[str, str]:
    """Return the lines about the search and its best trial, by label."""
    seeds = f", over {len(summary['seeds'])} seeds" if len(summary["seeds"] or ()) > 1 else ""
    goal = f"{'lowest' if summary['mode'] == 'min' else 'highest'} {summary['objective']}{seeds}"
    found = {"search": f"{summary['method']}{' with pruning' if summary['prune'] else ''}, for the {goal}"}
    if best := summary["best"]:
        found["best"] = f"trial {best['number']}: {value_of(best, summary)} with {settings_of(best)}"
    elif summary["status"] == "completed":
        found["best"] = "none: no trial reached the target"
    return found


def failures(summary: Summary) -> list[tuple[str, str]]:
    """Return a labelled line for each cause of failure, with the trials that it ended."""
    numbers: dict[str, list[str]] = {}
    for trial in summary["trials"]:
        if trial["status"] == "failed":
            numbers.setdefault(trial["reason"], []).append(str(trial["number"]))
    found = [("failed", f"trial {', '.join(each)}: {reason}") for reason, each in numbers.items()]
    if len(found) > _REASONS_SHOWN:
        found[_REASONS_SHOWN:] = [("", f"({len(found) - _REASONS_SHOWN} more causes are in --json)")]
    return found


def ranked(summary: Summary) -> list[TrialRow]:
    """Return the trials from best to worst, and then those without a rank."""
    sign = 1 if summary["mode"] == "min" else -1

    def sort_key(trial: TrialRow) -> tuple[bool, int, int, float]:
        return trial["rank"] is None, trial["rank"] or 0, _ORDER.index(trial["status"]), sign * (trial["value"] or 0)

    return sorted(summary["trials"], key=sort_key)


def ranking_table(summary: Summary, trials: list[TrialRow]) -> TextTable:
    """Return a table of these trials, with a column for each swept setting."""
    counts_seeds = summary["objective"].endswith("_to_target") and len(summary["seeds"] or ()) > 1
    keys, rows = list(summary["trials"][0]["parameters"]), []
    for trial in trials:
        reached = [_seeds_reached(trial, summary)] if counts_seeds else []
        spent = [f"{trial['steps']:,}", formats.duration(trial["seconds"])]
        cells = [str(trial["rank"] or ""), str(trial["number"]), value_of(trial, summary), *reached, *spent]
        settings = [formats.setting(trial["parameters"][key]) for key in keys]
        rows.append(TableRow([*cells, trial["status"]], settings, "bold" if trial["rank"] == 1 else ""))
    titles = ["#", "trial", summary["objective"], *(["reached"] if counts_seeds else []), "steps", "time", "status"]
    return TextTable(titles, ("status",), keys, rows, optional=("steps", "time"))


def _seeds_reached(trial: TrialRow, summary: Summary) -> str:
    return f"{trial['reached']}/{len(summary['seeds'])}" if trial["status"] in TRIAL_ENDS else ""


def value_of(trial: TrialRow, summary: Summary) -> str:
    """Format a trial's objective. The value so far of a pruned or unfinished trial is in brackets."""
    if trial["status"] == "pruned" or trial.get("so_far") is not None:
        return f"({formats.number(trial.get('so_far', trial['value']))})"
    if trial["value"] is None:
        return "missed" if trial["status"] == "completed" else "-"
    if summary["objective"] == "steps_to_target":
        return f"{trial['value']:,.0f}" + ("" if trial["spread"] is None else f" ±{trial['spread']:,.0f}")
    return formats.with_spread(trial["value"], trial["spread"])


def settings_of(trial: TrialRow) -> str:
    """Format a trial's swept values on one line."""
    titles = formats.short_keys(list(trial["parameters"]))
    values = map(formats.setting, trial["parameters"].values())
    return ", ".join(f"{title}={value}" for title, value in zip(titles, values, strict=True))


def trial_line(trial: TrialRow, summary: Summary) -> str:
    """Return one line about a finished trial."""
    result = f"{trial['status']}  {summary['objective']} {value_of(trial, summary)}"
    return f"trial {trial['number']}  {result}  {settings_of(trial)}{'  best' if trial['rank'] == 1 else ''}"


def write_trials_csv(stream: IO[str], summary: Summary) -> None:
    """Write a row per trial, best first."""
    names = ("number", "rank", "status", "value", "spread", "reached", "steps", "seconds", "reason")
    rows = [
        {name: trial[name] for name in names if name in trial}
        | trial["parameters"]
        | {"paths": " ".join(trial["paths"])}
        for trial in ranked(summary)
    ]
    write_csv(stream, rows, names[:4])


def _next_commands(summary: Summary, folder: Path, with_stats: bool) -> dict[str, str]:
    def quoted(*inside: str) -> str:
        return shlex.quote(str(folder.joinpath(*inside)))

    commands = {"look": f"runner stats {quoted()}"} if with_stats else {}
    if summary["best"]:
        commands["best run"] = f"runner stats {quoted(*summary['best']['paths'][:1])}"
        commands["repeat it"] = f"runner train {quoted('best.yaml')}"
    if summary["status"] in ("paused", "crashed"):
        commands["continue"] = f"runner resume {quoted()}"
    elif summary["status"] == "completed" and summary["config"]["sweep"].get("trials") == summary["total"]:
        commands["extend"] = f"runner resume {quoted()} sweep.trials={2 * summary['total']}"
    return commands


def print_range_test(console: Console, test: JsonObject, arguments: Sequence[str]) -> None:
    """Print the loss curve, the suggested rate, and the command that trains with it. `arguments` are find-lr's."""
    if test["curve"]:
        ceiling = loss_ceiling(test)
        found = [(each["learning_rate"], min(each["smoothed"], ceiling)) for each in test["curve"]]
        series = {"loss, smoothed": (found, curves.TRAINING_STYLE)}
        if rate := test["suggested"]:
            series["suggested"] = ([(rate, min(y for _, y in found)), (rate, max(y for _, y in found))], "green")
        console.print(curves.chart(series, max(24, min(console.width, 120)), _CHART_HEIGHT, over_rates=True))
        console.print()
    if test["suggested"] is None:
        return
    overrides = formats.rate_overrides(test["section"], test["configured"] is None, f"{test['suggested']:g}")
    command = shlex.join(["runner", "train", *arguments, *overrides])
    basis = f"for {test['optimizer']}; the loss was lowest at {test['lowest_at']:.2g}"
    for label, value in (
        ("suggested", Text.assemble((formats.rate(test["suggested"]), "bold green"), f" {basis}")),
        ("config", formats.rate(test["configured"]) if test["configured"] else "a schedule gives the rate"),
        ("train", Text(safe(command), "cyan")),
    ):
        console.print(fact_line(label, value), soft_wrap=True)


def loss_ceiling(test: JsonObject) -> float:
    """Return the highest loss to draw. The explosion at the end would otherwise flatten the fall before it."""
    smoothed = [each["smoothed"] for each in test["curve"]]
    fall = smoothed[0] - min(smoothed)
    return float(smoothed[0] + fall / 2 if test["suggested"] else max(smoothed))
