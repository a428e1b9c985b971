"""`runner sweep`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli import running
from runner.cli.common import ConfigArgument, Debug, Trust, admit, admit_config, reporting_errors
from runner.cli.running import GpusPerJob, JobCount, Mirror, Overrides, PauseAfter, Quiet, Ray
from runner.errors import MirrorBehindError

if TYPE_CHECKING:
    from runner.rundir.sweep_folder import SweepFolder
    from runner.sweep.start import SweepOptions
    from runner.training.launch import Jobs

_LEADERS = 10


def command(
    config: ConfigArgument,
    overrides: Overrides = None,
    run_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty folder. Default: runs/<name>-<time>.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Start, or continue or join the sweep in --run-dir or at the mirror.")
    ] = False,
    mirror: Mirror = None,
    jobs: JobCount = None,
    ray: Ray = None,
    gpus_per_job: GpusPerJob = None,
    pause_after: PauseAfter = None,
    quiet: Quiet = False,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Search for the best hyperparameters, over a config's sweep section or a script's 'flag=[1,2]'."""
    with reporting_errors() as debugging:
        from runner.training.launch import Jobs

        running.fix_hash_seed(config)
        admit_config(config, trust)

        def start_sweep(options: SweepOptions) -> SweepFolder:
            from runner.config.compose import compose
            from runner.runs.command import Command
            from runner.sweep.start import start

            document = compose(config, overrides or [], expand=False, sweeps=True)
            command = Command(options.reporter, options.command, options.pause, mirror)
            with command.starting(document, run_dir, resume, sweeps=True) as folder:
                admit(folder if resume else None, trust, options.reporter)
                return start(document, folder, options, or_join=resume)

        sweep_and_exit(start_sweep, Jobs(jobs, ray, gpus_per_job), pause_after, quiet, debugging)


def sweep_and_exit(
    action: Callable[[SweepOptions], SweepFolder], jobs: Jobs, pause_after: str | None, quiet: bool, debug: bool
) -> None:
    """Run `action`, which starts or joins a sweep, then print the leading trials and exit with the sweep's code.

    The other arguments are the command's flags.
    """
    deadline = time.monotonic() + running.parse_duration(pause_after) if pause_after is not None else None

    from runner.display.console import progress_console, results_console
    from runner.display.live.sweep import SweepReporter
    from runner.display.terminal.sweep import print_sweep
    from runner.pausing import Pause
    from runner.results.sweep_summary import summarize_sweep
    from runner.rundir.sweep_folder import SweepFolder
    from runner.sweep.start import SweepOptions

    pause, behind = Pause(None, deadline, running.quit_at_once), None
    try:
        with closing(SweepReporter(progress_console(), quiet)) as reporter:
            folder = action(SweepOptions(reporter, ["runner", *sys.argv[1:]], jobs, pause, debug))
    except MirrorBehindError as error:
        folder, behind = SweepFolder(error.folder), error
    summary = summarize_sweep(folder)
    print_sweep(results_console(), summary, folder.shown, _LEADERS)
    paused = 128 + pause.received if pause.received else running.PAUSED  # though other processes may go on
    code = {"completed": 0, "failed": 1, "diverged": running.DIVERGED}.get(summary["status"], paused)
    raise typer.Exit(running.with_mirror(code, behind))
