"""A sweep as text: its leaderboard, and what to do next."""

import shlex
from collections import Counter
from pathlib import Path
from typing import IO, Any

from rich.console import Console
from rich.text import Text

from runner.display import formats
from runner.display.console import safe
from runner.display.csv_output import write_csv
from runner.display.live.reporter import fact_line
from runner.display.terminal import boards
from runner.display.terminal.boards import Board, Row
from runner.results.summary import Summary
from runner.rundir.sweep_folder import FINISHED

TrialRow = dict[str, Any]

_ORDER = ("running", "paused", "crashed", "completed", "pruned", "diverged", "failed")
_REASONS_SHOWN = 5


def print_sweep(console: Console, summary: Summary, folder: Path, most: int | None = None) -> None:
    """With `most`, only the top of the ranking, as at a sweep's end."""
    trials = ranked(summary)
    lines = [headline(summary), *(fact_line(label, value) for label, value in facts(summary).items())]
    if trials:
        lines += [Text(), *boards.lines(board_of(summary, trials[:most]), console)]
        lines += [Text(f"and {len(trials) - most:,} more", "dim")] if most and len(trials) > most else []
    lines += [Text(), *(fact_line(label, Text(safe(text), "red")) for label, text in failures(summary))]
    lines += [fact_line(label, Text(safe(text), "cyan")) for label, text in _next(summary, folder, bool(most)).items()]
    console.print(Text("\n").join(lines), soft_wrap=True)


def headline(summary: Summary) -> Text:
    status, counts = summary["status"], Counter(trial["status"] for trial in summary["trials"])
    others = ", ".join(f"{counts[each]} {each}" for each in _ORDER if counts[each] and each != "completed")
    return Text.assemble(
        (safe(summary["name"]), "bold"),
        " ",
        (status, f"bold {boards.STATUS_STYLES.get(status, 'red')}"),
        f": {summary['finished']:,} of {formats.count(summary['total'], 'trial')}" + (f" ({others})" if others else ""),
    )


def facts(summary: Summary) -> dict[str, str]:
    seeds = f", over {len(summary['seeds'])} seeds" if len(summary["seeds"] or ()) > 1 else ""
    goal = f"{'lowest' if summary['mode'] == 'min' else 'highest'} {summary['objective']}{seeds}"
    found = {"search": f"{summary['method']}{' with pruning' * summary['prune']}, for the {goal}"}
    if best := summary["best"]:
        found["best"] = f"trial {best['number']}: {value_of(best, summary)} with {settings_of(best)}"
    elif summary["status"] == "completed":
        found["best"] = "none: no trial reached the target"
    return found


def failures(summary: Summary) -> list[tuple[str, str]]:
    """Each cause once, with the trials that it ended."""
    numbers: dict[str, list[str]] = {}
    for trial in summary["trials"]:
        if trial["status"] == "failed":
            numbers.setdefault(trial["reason"], []).append(str(trial["number"]))
    found = [("failed", f"trial {', '.join(each)}: {reason}") for reason, each in numbers.items()]
    more = [("", f"({len(found) - _REASONS_SHOWN} more causes are in --json)")] * (len(found) > _REASONS_SHOWN)
    return found[:_REASONS_SHOWN] + more


def ranked(summary: Summary) -> list[TrialRow]:
    sign = 1 if summary["mode"] == "min" else -1

    def place(trial: TrialRow) -> tuple[Any, ...]:
        return trial["rank"] is None, trial["rank"], _ORDER.index(trial["status"]), sign * (trial["value"] or 0)

    return sorted(summary["trials"], key=place)


def board_of(summary: Summary, trials: list[TrialRow]) -> Board:
    counts_seeds = summary["objective"].endswith("_to_target") and len(summary["seeds"] or ()) > 1
    keys, rows = list(summary["trials"][0]["parameters"]), []
    for trial in trials:
        has_ended = trial["status"] in FINISHED
        reached = [f"{trial['reached']}/{len(summary['seeds'])}" * has_ended] if counts_seeds else []
        spent = [f"{trial['steps']:,}", formats.duration(trial["seconds"])]
        cells = [str(trial["rank"] or ""), str(trial["number"]), value_of(trial, summary), *reached, *spent]
        settings = [boards.setting(trial["parameters"][key]) for key in keys]
        rows.append(Row([*cells, trial["status"]], settings, "bold" if trial["rank"] == 1 else ""))
    titles = ["#", "trial", summary["objective"], *["reached"] * counts_seeds, "steps", "time", "status"]
    return Board(titles, ("status",), keys, rows, optional=("steps", "time"))


def value_of(trial: TrialRow, summary: Summary) -> str:
    """In brackets, what is only a beginning."""
    if trial["status"] == "pruned" or trial.get("so_far") is not None:
        return f"({formats.number(trial.get('so_far', trial['value']))})"
    if trial["value"] is None:
        return "missed" if trial["status"] == "completed" else "-"
    if summary["objective"] == "steps_to_target":
        return f"{trial['value']:,.0f}" + ("" if trial["spread"] is None else f" ±{trial['spread']:,.0f}")
    return boards.with_spread(trial["value"], trial["spread"])


def settings_of(trial: TrialRow) -> str:
    titles = boards.short_keys(list(trial["parameters"]))
    values = map(boards.setting, trial["parameters"].values())
    return ", ".join(f"{title}={value}" for title, value in zip(titles, values, strict=True))


def trial_line(trial: TrialRow, summary: Summary) -> str:
    result = f"{trial['status']}  {summary['objective']} {value_of(trial, summary)}"
    return f"trial {trial['number']}  {result}  {settings_of(trial)}{'  best' * (trial['rank'] == 1)}"


def write_trials_csv(stream: IO[str], summary: Summary) -> None:
    names = ("number", "rank", "status", "value", "spread", "reached", "steps", "seconds", "reason")
    rows = [
        {name: trial[name] for name in names if name in trial}
        | trial["parameters"]
        | {"paths": " ".join(trial["paths"])}
        for trial in ranked(summary)
    ]
    write_csv(stream, rows, names[:4])


def _next(summary: Summary, folder: Path, with_stats: bool) -> dict[str, str]:
    def quoted(*inside: str) -> str:
        return shlex.quote(str(folder.joinpath(*inside)))

    commands = {"look": f"runner stats {quoted()}"} if with_stats else {}
    if summary["best"]:
        commands["best run"] = f"runner stats {quoted(*summary['best']['paths'][:1])}"
        commands["repeat it"] = f"runner train {quoted('best.yaml')}"
    if summary["status"] in ("paused", "crashed"):
        commands["continue"] = f"runner resume {quoted()}"
    elif summary["status"] == "completed" and summary["config"]["sweep"].get("trials") == summary["total"]:
        commands["go on"] = f"runner resume {quoted()} sweep.trials={2 * summary['total']}"
    return commands
