"""The command line. Each command's module parses, calls and shows, and imports what is slow only when it runs."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from runner.cli import clean, compare, components, diff, find_lr, inference, init, resume, running, stats, sweep, train
from runner.cli.common import Debug
from runner.cli.wrapper import as_command
from runner.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich's help pages take a third of a second to load
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "init": init.command,
    "train": train.command,
    "resume": resume.command,
    "stats": stats.command,
    "compare": compare.command,
    "diff": diff.diff_command,
    "reproduce": diff.reproduce_command,
    "sweep": sweep.command,
    "find-lr": find_lr.command,
    "evaluate": inference.evaluate_command,
    "predict": inference.predict_command,
    "export": inference.export_command,
    "clean": clean.command,
    "list": components.list_command,
    "schema": components.schema_command,
}
for _name, _function in _COMMANDS.items():
    app.command(_name, cls=running.TakingScriptArguments if _name in ("train", "sweep") else None)(
        as_command(_function)
    )


def _print_version(asked: bool) -> None:
    if asked:
        print(f"runner {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Debug = False,
) -> None:
    """Train Keras models from a YAML file: fast, and with bit-identical resume.

    To begin: runner init && runner train config.yaml
    """


def main() -> None:
    """Run the `runner` command."""
    running.is_own_process = True
    try:
        app(prog_name="runner")
    finally:
        # With a closed pipe or terminal, Python's own last flush would print an error and change the exit code.
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                with suppress(OSError):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
