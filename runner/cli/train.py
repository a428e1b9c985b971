"""`runner train`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.common import ConfigArgument, admit, admit_config
from runner.cli.running import Overrides, RunDir, RunOptions, fix_hash_seed, launch_and_exit
from runner.errors import UsageError

if TYPE_CHECKING:
    from runner.config.document import Document
    from runner.rundir.folder import RunFolder
    from runner.training.launch import Launch


def command(
    config: ConfigArgument,
    overrides: Overrides = None,
    run_dir: RunDir = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Start, or continue the run in --run-dir or at the mirror.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, show the plan, write nothing.")] = False,
    *,
    options: RunOptions,
) -> None:
    """Train a model from a config, or run a Keras script as it is. What follows -- is the script's command line."""
    from runner import runs
    from runner.config.compose import compose
    from runner.runs.command import Command
    from runner.training import worker

    fix_hash_seed(config)
    admit_config(config, options.trust)
    admit(run_dir if resume else None, options.trust)  # now too, before any other worker starts
    if dry_run:
        _dry_run(compose(config, overrides or []), None if resume else run_dir, options)
        return

    def act(launch: Launch) -> RunFolder | None:
        document = compose(config, overrides or [])
        with Command.of(launch, options.mirror).starting(document, run_dir, resume) as folder:
            admit(folder if resume else None, options.trust, launch.reporter)
            if not launch.cluster.is_chief:
                worker.follow_train(document, folder, resume, launch)
                return None
            if resume and folder:
                return runs.train_or_resume(document, folder, launch)
            return runs.train(document, folder, launch)

    launch_and_exit(act, options)


def _dry_run(document: Document, run_dir: Path | None, options: RunOptions) -> None:
    from runner.config import yaml_io
    from runner.display.console import progress_console, results_console, say
    from runner.display.live.panel import make_reporter
    from runner.display.live.reporter import fact_line
    from runner.runs import scripts
    from runner.runs.command import Command
    from runner.runs.notifications import subscribe
    from runner.training import start
    from runner.training.launch import Launch

    flag = options.placement().given_flag
    if flag or options.processes or options.distributed or options.wait:
        flags = f"--processes, --distributed, --wait and {flag or '--jobs'}"
        raise UsageError(f"--dry-run checks one process. Leave out {flags}.")
    with closing(make_reporter(progress_console(), options.quiet)) as reporter:
        Command.of(Launch(reporter, []), options.mirror).take_mirror(document)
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
