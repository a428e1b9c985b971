"""A run in a few lines, with the commands that come next."""

import shlex
from pathlib import Path

from rich.console import Console
from rich.text import Text

from runner.display import formats
from runner.display.console import safe
from runner.display.live.reporter import fact_line
from runner.display.terminal.boards import STATUS_STYLES
from runner.results.summary import Summary

_WAY_PAST = {"early_stopping": "patience", "time_limit": "seconds"}


def print_summary(console: Console, summary: Summary, folder: Path) -> None:
    for line in (*headline(summary), *result_lines(summary)):
        console.print(line, soft_wrap=True)
    print_next_commands(console, summary, folder, with_stats=True)


def headline(summary: Summary) -> list[Text]:
    status = summary["status"]
    where = f"{formats.count(summary['epochs_completed'], 'epoch')}, {formats.count(summary['step'], 'step')}"
    title = Text.assemble((safe(summary["name"]), "bold"), " ", (status, f"bold {STATUS_STYLES.get(status, 'red')}"))
    title.append(f"{':' if status == 'running' else ' after'} {where}, {formats.duration(summary['seconds'] or 0)}")
    reason = summary["stop_reason"] or ("its process is gone, and left no word" if status == "crashed" else None)
    return [title, *([fact_line("reason", reason)] if reason else [])]


def results(summary: Summary) -> dict[str, str]:
    found = {}
    if best := summary["best"]:
        value = f"{summary['monitor']} {formats.number(best['value'])}"
        found["best"] = f"{value} at epoch {best['epoch']}, step {best['step']:,}"
    if summary["test"]:
        is_best = best and best["step"] == summary["test_step"]
        found["test"] = f"{formats.listing(summary['test'])}  ({'best' if is_best else 'last'} checkpoint)"
    if summary["steps_to_target"] is not None:
        took = f"{formats.count(summary['steps_to_target'], 'step')}, {formats.duration(summary['seconds_to_target'])}"
        found["target"] = f"reached after {took}"
    return found


def result_lines(summary: Summary) -> list[Text]:
    texts = {label: Text(safe(value)) for label, value in results(summary).items()}
    if test := texts.get("test"):
        remark = test.plain.rindex("(")
        test.stylize("bold", 0, remark)
        test.stylize("dim", remark)
    return [fact_line(label, text) for label, text in texts.items()]


def print_next_commands(console: Console, summary: Summary, folder: Path, with_stats: bool) -> None:
    where = shlex.quote(str(folder))
    commands = {"look": f"runner stats {where}"} if with_stats else {}
    if with_stats and summary["status"] in ("completed", "stopped") and summary["config"]["data"].get("path"):
        commands["use"] = f"runner predict {where} FILE"
    # A hook from outside the config, such as a sweep's pruner, has no setting to lift its stop with.
    if summary["status"] != "running" and summary["stopped_by"] in (None, *summary["config"]["hooks"]):
        label, overrides = _way_on(summary)
        commands[label] = " ".join(["runner resume", where, *map(shlex.quote, overrides), *_replica_flags(summary)])
    for label, command in commands.items():
        console.print(fact_line(label, Text(safe(command), "cyan")), soft_wrap=True)


def _replica_flags(summary: Summary) -> list[str]:
    """Only as many replicas as before give the same bits."""
    if summary["replicas"] == 1:
        return []
    is_local = summary["workers"] > 1 and "--distributed" not in summary["command"]
    return ["--processes", str(summary["workers"])] if is_local else ["--distributed"]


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
