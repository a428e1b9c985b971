"""`runner sweep`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli import running
from runner.cli.common import ConfigArgument, admit, admit_config
from runner.cli.running import Options, Overrides, RunDir
from runner.errors import MirrorBehindError

if TYPE_CHECKING:
    from runner.rundir.sweep_folder import SweepFolder
    from runner.runs.command import Command
    from runner.sweep.start import SweepOptions

_LEADERS = 10


def command(
    config: ConfigArgument,
    overrides: Overrides = None,
    run_dir: RunDir = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Start, or continue or join the sweep in --run-dir or at the mirror.")
    ] = False,
    *,
    options: Options,
) -> None:
    """Search for the best hyperparameters, over a config's sweep section or a script's 'flag=[1,2]'."""

    running.fix_hash_seed(config)
    admit_config(config, options.trust)

    def start_sweep(command: Command, given: SweepOptions) -> SweepFolder:
        from runner.config.compose import compose
        from runner.sweep.start import start

        document = compose(config, overrides or [], expand=False, sweeps=True)
        with command.starting(document, run_dir, resume, sweeps=True) as folder:
            admit(folder if resume else None, options.trust, command.reporter)
            return start(document, folder, given, or_join=resume)

    sweep_and_exit(start_sweep, options)


def sweep_and_exit(action: Callable[[Command, SweepOptions], SweepFolder], options: Options) -> None:
    """Run `action`, which starts or joins a sweep, then print the leading trials and exit with the sweep's code."""
    pause, behind = options.pause(), None
    from runner.display.console import progress_console, results_console
    from runner.display.live.sweep import SweepReporter
    from runner.display.terminal.sweep import print_sweep
    from runner.results.sweep_summary import summarize_sweep
    from runner.rundir.sweep_folder import SweepFolder
    from runner.runs.command import Command
    from runner.sweep.start import SweepOptions

    try:
        with closing(SweepReporter(progress_console(), options.quiet)) as reporter:
            command = Command(reporter, ["runner", *sys.argv[1:]], pause, options.mirror)
            folder = action(command, SweepOptions(reporter, command.words, options.placement(), pause, options.debug))
    except MirrorBehindError as error:
        folder, behind = SweepFolder(error.folder), error
    summary = summarize_sweep(folder)
    print_sweep(results_console(), summary, folder.shown, _LEADERS)
    paused = running.paused_code(pause)  # though other processes may go on
    code = {"completed": 0, "failed": 1, "diverged": running.DIVERGED}.get(summary["status"], paused)
    raise typer.Exit(running.with_mirror(code, behind))
