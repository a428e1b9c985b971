"""`runner stats`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.aliases import JsonObject
from runner.cli import outputs
from runner.cli.common import RunOrSweep, locate
from runner.cli.outputs import AsJson, Html, Plot, print_json
from runner.errors import UsageError


def command(
    given: RunOrSweep,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the history, or a sweep's trials, as CSV.")] = False,
    plot: Plot = None,
    html: Html = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow the run or sweep until it ends or pauses.")] = False,
) -> None:
    """Show a run or a sweep, also while it trains."""
    from runner.results.sweep_summary import is_sweep, summarize_folder
    from runner.rundir import urls

    outputs.require_one_form(json=as_json, csv=as_csv)
    if watch and urls.is_url(given):
        raise UsageError("--watch follows a folder on this machine. For a URL, repeat the command.")
    run = locate(given, with_media=bool(html))
    outputs.check_files(plot, html, [run])
    if watch:
        from runner.display.console import progress_console
        from runner.display.live import watch as watching

        watching.watch(progress_console(), run)
    summary = summarize_folder(run)
    if plot or html:
        _write_files(summary, run, is_sweep(summary), plot, html)
    if as_json:
        print_json(summary)
    elif is_sweep(summary):
        _print_sweep(summary, urls.shown(run), as_csv)
    else:
        _print_run(summary, urls.shown(run), as_csv)


def _print_run(summary: JsonObject, folder: Path, as_csv: bool) -> None:
    from runner.display.console import results_console, results_stream
    from runner.display.csv_output import write_csv
    from runner.display.terminal.report import print_report

    if as_csv:
        write_csv(results_stream(), summary["history"], ["epoch", "step"])
    else:
        print_report(results_console(), summary, folder)


def _print_sweep(summary: JsonObject, folder: Path, as_csv: bool) -> None:
    from runner.display.console import results_console, results_stream
    from runner.display.terminal.sweep import print_sweep, write_trials_csv

    if as_csv:
        write_trials_csv(results_stream(), summary)
    else:
        print_sweep(results_console(), summary, folder)


def _write_files(summary: JsonObject, folder: Path, is_sweep: bool, plot: Path | None, html: Path | None) -> None:
    from runner.display.html.pages import run_page, sweep_page
    from runner.display.plots.runs import draw_run
    from runner.display.plots.sweeps import draw_sweep

    draw = draw_sweep if is_sweep else draw_run
    if plot:
        outputs.write_plot(plot, lambda: draw(summary))
    if html:
        outputs.write_file(html, sweep_page(summary) if is_sweep else run_page(summary, folder))
