"""A run in a few lines, with the commands that come next."""

import shlex
from pathlib import Path

from rich.console import Console
from rich.text import Text

from runner.display import formats
from runner.display.console import safe
from runner.display.reporter import fact_line
from runner.rundir.summary import Summary

_STYLES = {"completed": "green", "stopped": "green", "running": "cyan", "paused": "yellow"}
_WAY_PAST = {"early_stopping": "patience", "time_limit": "seconds"}


def print_summary(console: Console, summary: Summary, folder: Path) -> None:
    for line in (*headline(summary), *result_lines(summary)):
        console.print(line, soft_wrap=True)
    print_next_commands(console, summary, folder, with_stats=True)


def headline(summary: Summary) -> list[Text]:
    status = summary["status"]
    where = f"{formats.count(summary['epochs_completed'], 'epoch')}, {formats.count(summary['step'], 'step')}"
    title = Text.assemble((safe(summary["name"]), "bold"), " ", (status, f"bold {_STYLES.get(status, 'red')}"))
    title.append(f"{':' if status == 'running' else ' after'} {where}, {formats.duration(summary['seconds'] or 0)}")
    reason = summary["stop_reason"] or ("its process is gone, and left no word" if status == "crashed" else None)
    return [title, *([fact_line("reason", reason)] if reason else [])]


def result_lines(summary: Summary) -> list[Text]:
    lines = []
    if best := summary["best"]:
        value = f"{summary['monitor']} {formats.number(best['value'])}"
        lines.append(fact_line("best", f"{value} at epoch {best['epoch']}, step {best['step']:,}"))
    if summary["test"]:
        is_best = best and best["step"] == summary["test_step"]
        scores = Text(safe(formats.listing(summary["test"])), "bold")
        lines.append(
            fact_line("test", scores.append(f"  ({'best' if is_best else 'last'} checkpoint)", "not bold dim"))
        )
    if summary["steps_to_target"] is not None:
        took = f"{formats.count(summary['steps_to_target'], 'step')}, {formats.duration(summary['seconds_to_target'])}"
        lines.append(fact_line("target", f"reached after {took}"))
    return lines


def print_next_commands(console: Console, summary: Summary, folder: Path, with_stats: bool) -> None:
    where = shlex.quote(str(folder))
    commands = {"look": f"runner stats {where}"} if with_stats else {}
    if with_stats and summary["status"] in ("completed", "stopped") and summary["config"]["data"].get("path"):
        commands["use"] = f"runner predict {where} FILE"
    if summary["status"] != "running":
        label, overrides = _way_on(summary)
        commands[label] = " ".join(["runner resume", where, *map(shlex.quote, overrides)])
    for label, command in commands.items():
        console.print(fact_line(label, Text(safe(command), "cyan")), soft_wrap=True)


def _way_on(summary: Summary) -> tuple[str, list[str]]:
    status, config = summary["status"], summary["config"]
    training = config["training"]
    if status == "diverged":
        rate = summary["learning_rate"] or config["optimizer"]["learning_rate"]
        return "retry", [f"optimizer.learning_rate={rate / 10:.3g}"]
    if status not in ("completed", "stopped"):
        return "continue", []
    reached = {"epochs": summary["epochs_completed"], "steps": summary["step"]}
    overrides = [f"training.{key}={2 * training[key]}" for key in reached if reached[key] >= (training[key] or 1e99)]
    if hook := config["hooks"].get(summary["stopped_by"]):
        setting = _WAY_PAST.get(hook["name"])
        overrides.append(
            f"hooks.{summary['stopped_by']}" + (f".{setting}={2 * hook[setting]:g}" if setting else "=false")
        )
    return "go on", overrides
