"""`runner resume`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.cli.common import Debug, RunOrSweep, Trust, admit, reporting_errors
from runner.cli.running import (
    Distributed,
    GpusPerJob,
    JobCount,
    Options,
    Overrides,
    PauseAfter,
    PauseAtStep,
    Processes,
    Quiet,
    Ray,
    Wait,
    fix_hash_seed,
    launch_and_exit,
)
from runner.cli.sweep import sweep_and_exit
from runner.errors import UsageError


def command(
    run: RunOrSweep,
    overrides: Overrides = None,
    into: Annotated[Path | None, typer.Option(metavar="DIR", help="Fork into DIR, and leave RUN untouched.")] = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="C", help="Where to fork: last (the default), best, best-train or a step.")
    ] = None,
    reload_plugins: Annotated[
        bool, typer.Option("--reload-plugins", help="Apply edits made to the plugins since the run began.")
    ] = False,
    pause_at_step: PauseAtStep = None,
    pause_after: PauseAfter = None,
    processes: Processes = None,
    distributed: Distributed = False,
    wait: Wait = None,
    jobs: JobCount = None,
    ray: Ray = None,
    gpus_per_job: GpusPerJob = None,
    quiet: Quiet = False,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Continue a run or a sweep exactly where it left off."""
    with reporting_errors() as debugging:
        from runner.rundir.folder import RunFolder
        from runner.rundir.sweep_folder import SweepFolder
        from runner.runs import resume
        from runner.training.launch import Jobs
        from runner.training.resume.origin import Request
        from runner.training.worker import follow_resume

        fix_hash_seed(run)
        admit(run, trust)
        where = Jobs(jobs, ray, gpus_per_job)
        if (sweep := SweepFolder(run)).holds_sweep():
            from runner.sweep.start import join

            _refuse(
                "a sweep", into=into, checkpoint=checkpoint, reload_plugins=reload_plugins, pause_at_step=pause_at_step
            )
            _refuse("a sweep, which has --jobs", processes=processes, distributed=distributed, wait=wait)
            sweep_and_exit(lambda launch: join(sweep, overrides or [], launch), where, pause_after, quiet, debugging)
        request = Request(overrides or [], reload_plugins, into, checkpoint)
        options = Options(pause_at_step, pause_after, quiet, processes, distributed, wait, where, debugging)
        launch_and_exit(
            lambda launch: resume(RunFolder(run), request, launch),
            lambda launch: follow_resume(RunFolder(run), request, launch),
            options,
        )


def _refuse(kind: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise UsageError(f"--{name.replace('_', '-')} doesn't apply to {kind}.")
