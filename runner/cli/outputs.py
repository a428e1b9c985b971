"""The forms in which commands give their results."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.errors import UsageError

if TYPE_CHECKING:
    from runner.display.live.reporter import Reporter
    from runner.display.plots.canvas import Drawing

AsJson = Annotated[bool, typer.Option("--json", help="Print everything as JSON.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Save a plot as .png, .svg or .pdf.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report as one .html file.")]


def require_one_form(**flags: bool) -> None:
    """Refuse more than one of the given flags, such as --json with --csv."""
    if len(given := [f"--{name}" for name, is_given in flags.items() if is_given]) > 1:
        raise UsageError(f"Choose {given[0]} or {given[1]}, not both.")


def check_files(
    plot: Path | None, html: Path | None = None, runs: Sequence[Path] = (), inputs: Sequence[Path] = ()
) -> None:
    """Check the names given to --plot and --html. Requiring the ending keeps a typo from overwriting other files."""
    from runner.rundir.ownership import require_replaceable

    for option, file, endings in (("--plot", plot, (".png", ".svg", ".pdf")), ("--html", html, (".html", ".htm"))):
        if file and file.suffix.lower() not in endings:
            raise UsageError(f"{option} {file}: the name must end in {', '.join(endings[:-1])} or {endings[-1]}.")
        if file and file.is_dir():
            raise UsageError(f"{option} {file} is a folder. Give a file's name.")
        if file:
            require_replaceable(file, runs, inputs)


def write_plot(file: Path, drawing: Drawing) -> None:
    """Draw a figure into `file`, in the format of its ending."""
    from runner.display.plots.canvas import render

    write_file(file, render(drawing, file.suffix[1:].lower()))


def write_file(file: Path, content: bytes) -> None:
    """Write or replace `file`, creating its folder, and tell the user."""
    from runner.display.console import progress_console, say
    from runner.rundir.atomic import replacing

    with replacing(file) as partial:
        partial.write_bytes(content)
    say(progress_console(), f"Wrote {file}.")


def print_json(value: object) -> None:
    """Print a result for --json."""
    from runner.rundir.atomic import strict_json

    print(strict_json(value, indent=2))


@contextmanager
def showing_progress() -> Iterator[Reporter]:
    """Yield a reporter on standard error. What a plugin prints goes there too, since it is no part of the result."""
    from runner.display.console import progress_console
    from runner.display.live.panel import make_reporter

    with redirect_stdout(sys.stderr), closing(make_reporter(progress_console(), quiet=False)) as reporter:
        yield reporter
