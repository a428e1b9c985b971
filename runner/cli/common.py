"""The arguments that commands share, and finding and trusting the run that one names."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.config.paths import expand_home

if TYPE_CHECKING:
    from runner.display.live.reporter import Reporter


Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks and TensorFlow's own logs.")]
Trust = Annotated[bool, typer.Option("--trust", help="Run the code in a run's folder that came from someone else.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The run's folder, or its URL.")]
RunOrSweep = Annotated[str, typer.Argument(metavar="RUN", help="The folder or the URL of a run or a sweep.")]
ConfigArgument = Annotated[
    Path, typer.Argument(metavar="CONFIG", help="A YAML file, which `runner init` writes, or a script.")
]


def path_and_overrides(first: str | None, rest: list[str] | None) -> tuple[Path | None, list[str]]:
    """Return the optional path and the overrides. Without a path, the first argument is already a KEY=VALUE."""
    if first and "=" in first and not expand_home(first).exists():
        return None, [first, *(rest or ())]
    return expand_home(first) if first else None, rest or []


def locate(run: str, checkpoint: str | None = None, with_media: bool = False) -> Path:
    """Return the folder of RUN. Of a URL, the results are fetched, and with a `checkpoint` its weights too."""
    from runner.rundir.urls import is_url

    if not is_url(run):
        return expand_home(run)
    from runner.display.console import warn
    from runner.mirror.fetch import RemoteRun

    remote = RemoteRun(run, warn)
    return remote.fetch_results(with_media) if checkpoint is None else remote.fetch_model(checkpoint)


def admit(folder: Path | None, is_trusted: bool, display: "Reporter | None" = None) -> None:
    """Trust the code in the folder of a run or a sweep from now on, if --trust or the user at a terminal says so.

    This only asks. Code that stays untrusted is refused by whatever would run it.
    """
    from runner.display.console import progress_console, say
    from runner.plugins import trust
    from runner.rundir.code import code_in

    if folder is None or not (is_trusted or (sys.stdin.isatty() and sys.stderr.isatty())):
        return
    code = code_in(folder)
    if not is_trusted and (names := trust.unknown(code)):
        if display:
            display.close()  # which would draw over the question
        say(progress_console(), "\n  ".join([f"{folder} holds code that you haven't run before:", *names]))
        say(progress_console(), "It can do all that you can. Run it? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise trust.UntrustedCodeError("Nothing was run.")
    trust.remember(code)


def admit_config(config: Path | None, is_trusted: bool) -> None:
    """Do the same for the folder of a run's config.yaml, or of a sweep's best.yaml."""
    from runner.config.files import stored_variables

    if config and stored_variables(config) is not None:
        admit(config.resolve().parent, is_trusted)
