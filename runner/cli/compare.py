"""`runner compare`."""

from typing import Annotated

import typer

from runner.cli import outputs
from runner.cli.common import locate
from runner.cli.outputs import AsJson, Html, Plot, print_json


def command(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Runs, sweeps, or folders that hold them; also as URLs.")
    ],
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="TEST", help="Only runs that pass, such as 'optimizer.learning_rate<1e-3'; repeatable."),
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="WORD", help="Only runs with this tag; repeatable.")] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the best N ranks.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row per run as CSV.")] = False,
    plot: Plot = None,
    html: Html = None,
) -> None:
    """Rank runs, and show the settings that differ."""
    from runner.display.console import results_console, results_stream, warn
    from runner.display.terminal.comparison import print_comparison, write_comparison_csv
    from runner.results.comparison import compare
    from runner.results.selection import Condition, Selection
    from runner.rundir import urls

    outputs.require_one_form(json=as_json, csv=as_csv)
    comparison = compare([*map(locate, runs)], Selection([*map(Condition.parse, where or ())], tag or (), top))
    outputs.check_files(plot, html, [each.path for each in comparison.runs])
    for run in comparison.runs:
        run.path = urls.shown(run.path)
    for warning in (*(f"Left out: {cause}" for cause in comparison.unreadable.values()), *comparison.warnings):
        warn(warning)
    if plot:
        from runner.display.plots.runs import draw_comparison

        outputs.write_plot(plot, lambda: draw_comparison(comparison))
    if html:
        from runner.display.html.pages import comparison_page

        outputs.write_file(html, comparison_page(comparison))
    if as_json:
        print_json(comparison.to_json())
    elif as_csv:
        write_comparison_csv(results_stream(), comparison)
    else:
        print_comparison(results_console(), comparison)
