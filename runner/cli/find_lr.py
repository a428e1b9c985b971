"""`runner find-lr`."""

import math
import sys
from contextlib import closing, redirect_stdout
from typing import Annotated

import typer

from runner.cli import outputs
from runner.cli.common import ConfigArgument, Debug, Trust, admit_config, reporting_errors
from runner.cli.outputs import AsJson, Plot
from runner.cli.running import Overrides
from runner.errors import RunnerError, UsageError


def command(
    config: ConfigArgument,
    overrides: Overrides = None,
    min_rate: Annotated[float, typer.Option(metavar="RATE", help="The learning rate of the first step.")] = 1e-6,
    max_rate: Annotated[float, typer.Option(metavar="RATE", help="The learning rate of the last step.")] = 10.0,
    steps: Annotated[
        int, typer.Option(min=20, max=5000, metavar="N", help="The number of training steps in the test.")
    ] = 200,
    as_json: AsJson = False,
    plot: Plot = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Suggest a learning rate, from a short range test. Writes no run folder."""
    with reporting_errors():
        from runner.display.console import progress_console, results_console
        from runner.display.live.panel import make_reporter
        from runner.display.terminal.sweep import print_range_test
        from runner.rundir.atomic import strict_json
        from runner.sweep.find_lr import find_rate

        if not 0 < min_rate < max_rate < math.inf:
            raise UsageError(f"--min-rate ({min_rate:g}) must be above 0 and below --max-rate ({max_rate:g}).")
        admit_config(config, trust)
        outputs.check_files(plot)
        # What a plugin prints is no part of the result.
        with redirect_stdout(sys.stderr), closing(make_reporter(progress_console(), quiet=False)) as reporter:
            test = find_rate(config, overrides or [], min_rate, max_rate, steps, reporter)
            if test["still_falling"]:
                reporter.warn("The loss was still falling at the last rate, so try a higher --max-rate too.")
        if plot:
            from runner.display.plots.sweeps import draw_range_test

            outputs.write_plot(plot, lambda: draw_range_test(test))
        if as_json:
            print(strict_json(test, indent=2))
        else:
            print_range_test(results_console(), test, [str(config), *(overrides or ())])
        if test["suggested"] is None:
            advice = "Try more --steps, a larger training.batch_size, or another --min-rate and --max-rate."
            raise RunnerError(f"The loss never clearly fell, so there is no rate to suggest. {advice}")
