"""`runner diff` and `runner reproduce`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.common import Debug, RunArgument, Trust, admit, locate
from runner.cli.outputs import AsJson, print_json
from runner.cli.running import Quiet


def diff_command(
    first: Annotated[str, typer.Argument(metavar="A", help="A run's folder, or its URL.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The run to compare it with.")],
    whole: Annotated[bool, typer.Option("--all", help="Show every line, however many there are.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what differs between two runs, and the first step at which they part."""
    from runner.display.console import results_console
    from runner.display.terminal.difference import print_difference
    from runner.results.difference import diff
    from runner.rundir.folder import RunFolder

    found = diff(RunFolder(locate(first)), RunFolder(locate(second)))
    if as_json:
        print_json(found.to_json())
    else:
        print_difference(results_console(), found, (first, second), whole)


def reproduce_command(
    given: RunArgument,
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Such as data.path=FILE, for data that has moved.")
    ] = None,
    run_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the new run in this folder. Default: delete it.")
    ] = None,
    as_json: AsJson = False,
    quiet: Quiet = False,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Train a run again from its folder, and say whether every weight is the same."""
    from runner.display.console import results_console, say
    from runner.display.terminal.difference import print_difference
    from runner.rundir.folder import RunFolder
    from runner.runs.reproduce import reproduce

    original = RunFolder(locate(given, "last"))
    admit(original.path, trust)
    with tempfile.TemporaryDirectory(prefix="reproduce-") as scratch:
        copy = RunFolder(run_dir or Path(scratch, "run"))
        outcome = reproduce(original, copy, overrides or [], ["--quiet"] * quiet + ["--debug"] * debug)
    console = results_console()
    if as_json:
        verdict = {"reproduced": outcome.is_same, "causes": outcome.causes}
        print_json(verdict | outcome.difference.to_json())
    elif outcome.is_same:
        where = f", at step {outcome.step:,}" if outcome.step else ""
        say(console, f"{given} reproduces: every weight is the same{where}.", style="green")
    else:
        print_difference(console, outcome.difference, (given, str(run_dir or "its reproduction")))
        say(console, f"{given} does not reproduce. The likely cause: {'; or '.join(outcome.causes)}", style="red")
    raise typer.Exit(0 if outcome.is_same else 1)
