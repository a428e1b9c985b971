"""The command line. Each command's module parses, calls and shows, and imports what is slow only when it runs."""

import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from runner.cli import clean, compare, components, diff, find_lr, inference, init, resume, running, stats, sweep, train
from runner.cli.common import Debug, expanding_home
from runner.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich's help pages take a third of a second to load
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("init")(init.command)
app.command("train", cls=running.TakingScriptArguments)(train.command)
app.command("resume")(resume.command)
app.command("stats")(stats.command)
app.command("compare")(compare.command)
app.command("diff")(diff.diff_command)
app.command("reproduce")(diff.reproduce_command)
app.command("sweep", cls=running.TakingScriptArguments)(sweep.command)
app.command("find-lr")(find_lr.command)
app.command("evaluate")(inference.evaluate_command)
app.command("predict")(inference.predict_command)
app.command("export")(inference.export_command)
app.command("clean")(clean.command)
app.command("list")(components.list_command)
app.command("schema")(components.schema_command)
for _command in app.registered_commands:
    _command.callback = _command.callback and expanding_home(_command.callback)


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
