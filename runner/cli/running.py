"""What `train` and `resume` share: their options, and how their end is shown."""

from __future__ import annotations

import os
import re
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.common import INTERRUPTED
from runner.errors import UsageError

if TYPE_CHECKING:
    from runner.rundir.folder import RunFolder
    from runner.training.launch import Launch

PAUSED = 75  # EX_TEMPFAIL: try again later
DIVERGED = 3
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}

Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings to change, such as training.epochs=50.")
]
PauseAtStep = Annotated[int | None, typer.Option(min=1, metavar="N", help="Pause once N steps are trained in all.")]
PauseAfter = Annotated[str | None, typer.Option(metavar="TIME", help="Pause after this much wall time, such as 3h50m.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show only warnings and the summary.")]


def parse_duration(text: str) -> float:
    """Seconds, from 90, 90s, 3h50m or 3:50:00."""
    compact = text.replace(" ", "").lower()
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", compact):
        compact = "{}h{}m{}s".format(*clock.groups())
    compact = f"{compact}s" if re.fullmatch(r"[\d.]+", compact) else compact.replace("min", "m")
    part = r"(\d+(?:\.\d+)?)([dhms])"
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(part, compact))
    if not re.fullmatch(f"(?:{part})+", compact) or not seconds:
        raise UsageError(f"--pause-after {text}: write a time such as 90s, 45m, 3h50m or 3:50:00.")
    return seconds


def launch_and_exit(
    action: Callable[[Launch], RunFolder], pause_at_step: int | None, pause_after: str | None, quiet: bool
) -> None:
    started = time.monotonic()
    deadline = started + parse_duration(pause_after) if pause_after is not None else None

    from runner.display.console import progress_console, results_console
    from runner.display.live import make_reporter
    from runner.display.summary import print_summary
    from runner.rundir.summary import summarize
    from runner.training.launch import Launch
    from runner.training.pausing import Pause

    pause = Pause(pause_at_step, deadline, _quit_at_once)
    with closing(make_reporter(progress_console(), quiet)) as reporter, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: reporter.warn(str(message))  # without a library's source line
        folder = action(Launch(reporter, ["runner", *sys.argv[1:]], pause, started=started))
    summary = summarize(folder)
    print_summary(results_console(), summary, folder.shown)
    if summary["status"] == "paused":
        raise typer.Exit(128 + pause.received if pause.received else PAUSED)
    raise typer.Exit(DIVERGED if summary["status"] == "diverged" else 0)


def _quit_at_once() -> None:
    """Every write is atomic, so there is nothing to clean up but the hidden cursor."""
    try:
        os.write(2, b"\x1b[?25h\n" if os.isatty(2) else b"")
    finally:
        os._exit(INTERRUPTED)
