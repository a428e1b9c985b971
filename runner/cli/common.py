"""Options that commands share, and turning errors into messages and exit codes."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runner.config.paths import expand_home
from runner.errors import RunnerError

if TYPE_CHECKING:
    from runner.display.live.reporter import Reporter

INTERRUPTED = 130


@dataclass
class _Mode:
    debug: bool = False


_mode = _Mode()


def _note_debug(asked: bool) -> bool:
    """Remember `--debug`, which may come before the command or after it."""
    _mode.debug = _mode.debug or asked
    return asked


Debug = Annotated[
    bool, typer.Option("--debug", callback=_note_debug, help="Show tracebacks and TensorFlow's own logs.")
]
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
    from runner.display.console import progress_console, say
    from runner.mirror.fetch import RemoteRun

    remote = RemoteRun(run, lambda text: say(progress_console(), text, "warning: ", "yellow"))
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


def expanding_home(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that `~` is the home folder in each of its path arguments."""

    def expanded(value: object) -> object:
        if isinstance(value, list):
            return [expanded(item) for item in value]
        return expand_home(value) if isinstance(value, Path) else value

    @functools.wraps(command)
    def wrapper(**arguments: object) -> None:
        command(**{name: expanded(value) for name, value in arguments.items()})

    return wrapper


@contextmanager
def reporting_errors() -> Iterator[bool]:
    """Show an error in the block as a message, and exit with its code. Yields whether --debug is on."""
    debug, _mode.debug = _mode.debug, False
    if debug:
        from runner import runtime

        runtime.show_tensorflow_logs()
    try:
        yield debug
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    except BrokenPipeError:  # as after `| head`
        raise typer.Exit(1) from None
    except typer.Exit:
        raise
    except Exception as error:
        _show(error, debug)
        raise typer.Exit(error.exit_code if isinstance(error, RunnerError) else 1) from None


def _show(error: Exception, debug: bool) -> None:
    import traceback

    from runner.display.console import progress_console, say
    from runner.plugins.user_code import is_users_fault, user_traceback

    console = progress_console()
    if debug:
        say(console, "".join(traceback.format_exception(error)))
    if isinstance(error, RunnerError):
        say(console, str(error), "error: ", "red")
    elif is_users_fault(error):
        say(console, user_traceback(error))
    elif isinstance(error, UnicodeEncodeError) and error.encoding != "utf-8":
        cause = f"{error.object[:80]!r} can't be written in this locale's encoding, {error.encoding}."
        say(console, f"{cause} Run the command with PYTHONUTF8=1, or in a UTF-8 locale.", "error: ", "red")
    else:
        message = f"{type(error).__name__}: {error}\nRun the command with --debug for the traceback."
        say(console, message, "error: ", "red")
