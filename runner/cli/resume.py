"""`runner resume`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.cli.common import RunOrSweep, admit
from runner.cli.running import Overrides, RunOptions, fix_hash_seed, launch_and_exit
from runner.cli.sweep import sweep_and_exit
from runner.config.paths import expand_home
from runner.errors import UsageError

if TYPE_CHECKING:
    from runner.sweep.start import SweepOptions
    from runner.training.launch import Launch


def command(
    run: RunOrSweep,
    overrides: Overrides = None,
    run_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to fetch a URL to, and go on.")] = None,
    into: Annotated[Path | None, typer.Option(metavar="DIR", help="Fork into DIR, and leave RUN untouched.")] = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="C", help="Where to fork: last (the default), best, best-train or a step.")
    ] = None,
    reload_plugins: Annotated[
        bool, typer.Option("--reload-plugins", help="Apply edits made to the plugins since the run began.")
    ] = False,
    *,
    options: RunOptions,
) -> None:
    """Continue a run or a sweep exactly where it left off."""
    from runner.rundir.folder import RunFolder
    from runner.rundir.sweep_folder import SweepFolder
    from runner.rundir.urls import is_url
    from runner.runs import resume
    from runner.runs.command import Command
    from runner.training.resume.origin import Request
    from runner.training.worker import follow_resume

    fix_hash_seed(expand_home(run), is_unknown=is_url(run) or bool(options.mirror))
    admit(None if is_url(run) else expand_home(run), options.trust)  # now too, before any other worker starts
    asked = Request(overrides or [], reload_plugins, into, checkpoint)

    def opened(command: Command) -> AbstractContextManager[tuple[Path, Request]]:
        return command.resuming(run, run_dir, asked, lambda folder: admit(folder, options.trust, command.reporter))

    def join_sweep(command: Command, given: SweepOptions) -> SweepFolder:
        from runner.sweep.start import join

        with opened(command) as (folder, request):
            return join(SweepFolder(folder), request.overrides, given)

    def act(launch: Launch) -> RunFolder | None:
        with opened(Command.of(launch, options.mirror)) as (folder, request):
            if launch.cluster.is_chief:
                return resume(RunFolder(folder), request, launch)
            follow_resume(RunFolder(folder), request, launch)
        return None

    if _is_sweep(run, options.mirror):
        _refuse("a sweep", into=into, checkpoint=checkpoint, reload_plugins=reload_plugins)
        _refuse("a sweep", pause_at_step=options.pause_at_step)
        spread = {name: getattr(options, name) for name in ("processes", "distributed", "wait")}
        _refuse("a sweep, which has --jobs", **spread)
        sweep_and_exit(join_sweep, options)
    launch_and_exit(act, options)


def _is_sweep(run: str, mirror: str | None) -> bool:
    from runner.rundir.sweep_folder import SweepFolder
    from runner.rundir.urls import is_url

    folder = expand_home(run)
    url = run if is_url(run) else mirror if mirror not in (None, "none") and not any(folder.glob("*.json")) else None
    if url is None:
        return SweepFolder(folder).holds_sweep()
    from runner.mirror.store import Store

    return Store(url).has("sweep.json")


def _refuse(kind: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise UsageError(f"--{name.replace('_', '-')} doesn't apply to {kind}.")
