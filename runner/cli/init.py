"""`runner init`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from runner.cli.common import path_and_overrides
from runner.cli.outputs import showing_progress
from runner.errors import UsageError


def command(
    data: Annotated[
        str | None, typer.Argument(metavar="DATA", help="A table, a folder of images, or arrays. Default: digits.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Such as data.test_path=b.csv, model=pretrained or plugins=mine.py."),
    ] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The column to predict; repeatable.")
    ] = None,
    time: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="To forecast: the column of times; repeatable, as for a year and a month."),
    ] = None,
    horizon: Annotated[int | None, typer.Option(metavar="N", min=1, help="To forecast: how many steps ahead.")] = None,
    effort: Annotated[
        Literal["quick", "normal", "best"] | None,
        typer.Option(metavar="LEVEL", case_sensitive=False, help="For a table: quick, normal (the default) or best."),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write.")] = Path(
        "config.yaml"
    ),
) -> None:
    """Write a commented config, fitted to your data."""
    from runner.cli import starters
    from runner.data.recipe import InitRequest
    from runner.display.console import results_console, say
    from runner.rundir.ownership import require_replaceable

    if output.exists():
        raise UsageError(f"{output} already exists, and is left as it is. Choose another name with --output.")
    require_replaceable(output)
    path, settings = path_and_overrides(data, overrides)
    if time and horizon is None:
        raise UsageError("A forecast needs both --time COLUMN and --horizon N, the number of steps ahead.")
    if path is None and (target or settings or horizon or effort):
        raise UsageError("Name the data first, as in: runner init sales.csv --target price")
    with showing_progress() as reporter:
        text = (
            starters.for_data(
                InitRequest(path, target or (), settings, time or (), horizon, effort), output.parent, reporter
            )
            if path
            else starters.for_digits()
        )
    _write_new(output, starters.header(output) + text)
    say(results_console(), f"Wrote {output}. Next: runner train {shlex.quote(str(output))}")


def _write_new(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from error
