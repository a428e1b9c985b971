"""`runner clean`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.errors import RunnerError


def command(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A run, a sweep, or a folder with any of them.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete them. Without this, they are only listed.")] = False,
) -> None:
    """List or delete the checkpoints of finished runs that are neither best nor last."""
    from rich.filesize import decimal

    from runner.display import formats
    from runner.display.console import results_console, say, warn
    from runner.results.spare_checkpoints import SpareFinder, runs_under

    console, finder, sizes, unfinished = results_console(), SpareFinder(), list[int](), 0
    for run in runs_under(folder):
        try:
            spare = finder.of(run)
            if spare and spare.sizes and yes:
                spare.delete()
        except (RunnerError, OSError, LookupError, TypeError) as error:
            warn(f"{run.shown} is left as it is. {error}")
            continue
        unfinished += spare is None
        for step, size in spare.sizes.items() if spare else ():
            say(console, f"{decimal(size):>9}  {run.shown / run.checkpoints.path(step).relative_to(run.path)}")
            sizes.append(size)
    found = f"{formats.count(len(sizes), 'checkpoint')}, {decimal(sum(sizes))}"
    total = f"Deleted {found}." if yes else f"{found}. Add --yes to delete them."
    left = f" Left alone, as unfinished: {formats.count(unfinished, 'run')}." if unfinished else ""
    say(console, (total if sizes else "There is nothing to delete.") + left)
