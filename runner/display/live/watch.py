"""`runner stats --watch`: following a run or a sweep from another terminal."""

from collections.abc import Iterator
from pathlib import Path
from time import sleep

from rich.console import Console, Group, RenderableType
from rich.live import Live

from runner.display.console import say
from runner.display.live.reporter import PlainReporter
from runner.display.live.sweep import leaderboard
from runner.display.terminal import sweep
from runner.display.terminal.report import report_parts
from runner.results.summary import Summary
from runner.results.sweep_summary import is_sweep, summarize_folder
from runner.rundir.sweep_folder import TRIAL_ENDS, SweepFolder

_POLL_SECONDS = 1.0


def watch(console: Console, folder: Path) -> None:
    """Show the progress of a run or a sweep until it ends or pauses."""
    if console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True, vertical_overflow="crop") as live:
            for summary in _while_running(folder):
                live.update(_screen(summary, console), refresh=True)
    elif SweepFolder(folder).holds_sweep():
        _print_trials(console, folder)
    else:
        _print_validations(console, folder)


def _while_running(folder: Path) -> Iterator[Summary]:
    """Yield the folder's summary every second while it is running, and once more when it has stopped."""
    summary = summarize_folder(folder)
    if summary["status"] == "running":
        yield summary
    while summary["status"] == "running":
        sleep(_POLL_SECONDS)
        summary = summarize_folder(folder)
        yield summary


def _screen(summary: Summary, console: Console) -> RenderableType:
    return leaderboard(summary, console) if is_sweep(summary) else Group(*report_parts(summary, console.width))


def _print_validations(console: Console, folder: Path) -> None:
    reporter, shown = PlainReporter(console), 0
    for summary in _while_running(folder):
        for row in summary["history"][shown:]:
            reporter.validated(row, summary["best"])
        shown = len(summary["history"])


def _print_trials(console: Console, folder: Path) -> None:
    shown: set[int] = set()
    for summary in _while_running(folder):
        for trial in summary["trials"]:
            if trial["status"] in TRIAL_ENDS and trial["number"] not in shown:
                shown.add(trial["number"])
                say(console, sweep.trial_line(trial, summary))
