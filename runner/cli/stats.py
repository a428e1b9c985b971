"""`runner stats`."""

import sys
from typing import Annotated

import typer

from runner.cli.common import Debug, RunArgument, reporting_errors
from runner.errors import UsageError


def command(
    run: RunArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the history as CSV.")] = False,
    debug: Debug = False,
) -> None:
    """Show a run, also while it trains."""
    with reporting_errors():
        from runner.rundir.atomic import strict_json
        from runner.rundir.folder import RunFolder
        from runner.rundir.summary import summarize

        if as_json and as_csv:
            raise UsageError("Choose --json or --csv, not both.")
        summary = summarize(RunFolder(run))
        if as_json:
            print(strict_json(summary, indent=2))
            return
        from runner.display.console import results_console
        from runner.display.report import print_report, write_csv

        if as_csv:
            write_csv(sys.stdout, summary["history"])
        else:
            print_report(results_console(), summary, run)
