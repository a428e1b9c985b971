"""`runner init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.common import Debug, reporting_errors
from runner.errors import UsageError


def command(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write.")] = Path(
        "config.yaml"
    ),
    debug: Debug = False,
) -> None:
    """Write a commented config to start from."""
    with reporting_errors():
        from runner.display.console import results_console, say

        name = shlex.quote(str(output))
        _write_new(output, Path(__file__).with_name("starter.yaml").read_text().replace("{file}", name))
        say(results_console(), f"Wrote {output}. Next: runner train {name}")


def _write_new(path: Path, text: str) -> None:
    if path.exists():
        raise UsageError(f"{path} already exists, and is left as it is. Choose another name with --output.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from error
