"""`runner resume`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.cli.common import Debug, RunArgument, reporting_errors
from runner.cli.running import Overrides, PauseAfter, PauseAtStep, Quiet, launch_and_exit


def command(
    run: RunArgument,
    overrides: Overrides = None,
    into: Annotated[Path | None, typer.Option(metavar="DIR", help="Fork into DIR, and leave RUN untouched.")] = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="C", help="Where to fork: last (the default), best, best-train or a step.")
    ] = None,
    reload_plugins: Annotated[bool, typer.Option("--reload-plugins", help="Take edits to the plugins.")] = False,
    pause_at_step: PauseAtStep = None,
    pause_after: PauseAfter = None,
    quiet: Quiet = False,
    debug: Debug = False,
) -> None:
    """Continue a run exactly where it left off."""
    with reporting_errors():
        from runner.rundir.folder import RunFolder
        from runner.training.resume import Request, resume

        request = Request(overrides or [], reload_plugins, into, checkpoint)
        launch_and_exit(lambda launch: resume(RunFolder(run), request, launch), pause_at_step, pause_after, quiet)
