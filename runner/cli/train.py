"""`runner train`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.common import ConfigArgument, Debug, Trust, admit, admit_config, reporting_errors
from runner.cli.running import (
    Distributed,
    GpusPerJob,
    JobCount,
    Mirror,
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
from runner.errors import UsageError

if TYPE_CHECKING:
    from runner.rundir.folder import RunFolder
    from runner.training.launch import Launch


def command(
    config: ConfigArgument,
    overrides: Overrides = None,
    run_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty folder. Default: runs/<name>-<time>.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Start, or continue the run in --run-dir or at the mirror.")
    ] = False,
    mirror: Mirror = None,
    pause_at_step: PauseAtStep = None,
    pause_after: PauseAfter = None,
    processes: Processes = None,
    distributed: Distributed = False,
    wait: Wait = None,
    jobs: JobCount = None,
    ray: Ray = None,
    gpus_per_job: GpusPerJob = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, show the plan, write nothing.")] = False,
    quiet: Quiet = False,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Train a model from a config, or run a Keras script as it is. What follows -- is the script's command line."""
    with reporting_errors() as debugging:
        from runner import runs
        from runner.config.compose import compose
        from runner.runs.command import Command
        from runner.training import worker
        from runner.training.launch import Jobs

        fix_hash_seed(config)
        admit_config(config, trust)
        admit(run_dir if resume else None, trust)  # now too, before any other worker starts
        changes = overrides or []
        where = Jobs(jobs, ray, gpus_per_job)
        options = Options(pause_at_step, pause_after, quiet, processes, distributed, wait, where, debugging)
        if dry_run and (processes or distributed or wait or where.given_flag):
            flags = f"--processes, --distributed, --wait and {where.given_flag or '--jobs'}"
            raise UsageError(f"--dry-run checks one process. Leave out {flags}.")
        if dry_run:
            _dry_run(config, changes, None if resume else run_dir, mirror, quiet)
            return

        def act(launch: Launch) -> RunFolder | None:
            document = compose(config, changes)
            with Command.of(launch, mirror).starting(document, run_dir, resume) as folder:
                admit(folder if resume else None, trust, launch.reporter)
                if not launch.cluster.is_chief:
                    worker.follow_train(document, folder, resume, launch)
                    return None
                if resume and folder:
                    return runs.train_or_resume(document, folder, launch)
                return runs.train(document, folder, launch)

        launch_and_exit(act, options)


def _dry_run(config: Path, overrides: list[str], run_dir: Path | None, mirror: str | None, quiet: bool) -> None:
    from runner.config import yaml_io
    from runner.config.compose import compose
    from runner.display.console import progress_console, results_console, say
    from runner.display.live.panel import make_reporter
    from runner.display.live.reporter import fact_line
    from runner.runs import scripts
    from runner.runs.command import Command
    from runner.runs.notifications import subscribe
    from runner.training import start
    from runner.training.launch import Launch

    document = compose(config, overrides)
    with closing(make_reporter(progress_console(), quiet)) as reporter:
        Command.of(Launch(reporter, []), mirror).take_mirror(document)
        subscribe(document, reporter.warn)
        if document.has("script"):
            found = scripts.rehearse(document, Launch(reporter, []))
            plan, layers, shown = found.plan, found.layers, {"flags": found.flags}
        else:
            plan, layers = start.dry_run(document, run_dir, Launch(reporter, []))
            shown = plan.config
    console = results_console()
    say(console, yaml_io.dump(shown))
    say(console, layers)
    for label, value in plan.facts().items():
        console.print(fact_line(label, value), soft_wrap=True)
    say(console, "Everything checks out. Nothing was trained or written.", style="green")
