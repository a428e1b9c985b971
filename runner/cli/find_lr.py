"""`runner find-lr`."""

import math
from typing import Annotated

import typer

from runner.cli import outputs
from runner.cli.common import ConfigArgument, Trust, admit_config
from runner.cli.outputs import AsJson, Plot, print_json, showing_progress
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
) -> None:
    """Suggest a learning rate, from a short range test. Writes no run folder."""
    from runner.display.console import results_console
    from runner.display.terminal.sweep import print_range_test
    from runner.sweep.find_lr import find_rate

    if not 0 < min_rate < max_rate < math.inf:
        raise UsageError(f"--min-rate ({min_rate:g}) must be above 0 and below --max-rate ({max_rate:g}).")
    admit_config(config, trust)
    outputs.check_files(plot)
    with showing_progress() as reporter:
        test = find_rate(config, overrides or [], min_rate, max_rate, steps, reporter)
        if test["still_falling"]:
            reporter.warn("The loss was still falling at the last rate, so try a higher --max-rate too.")
    if plot:
        from runner.display.plots.sweeps import draw_range_test

        outputs.write_plot(plot, lambda: draw_range_test(test))
    if as_json:
        print_json(test)
    else:
        print_range_test(results_console(), test, [str(config), *(overrides or ())])
    if test["suggested"] is None:
        advice = "Try more --steps, a larger training.batch_size, or another --min-rate and --max-rate."
        raise RunnerError(f"The loss never clearly fell, so there is no rate to suggest. {advice}")
