"""What every command gets: --debug, `~` in its paths, groups of options, and its errors as messages and exit codes."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import Parameter
from pathlib import Path
from typing import Any

import typer

from runner.cli.common import Debug
from runner.config.paths import expand_home
from runner.errors import RunnerError

INTERRUPTED = 130


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Return the function for typer. A parameter whose type is a dataclass stands for its fields, each an option.

    `debug`, as a parameter or as such a field, is true if --debug comes before the command or after it.
    """
    own = inspect.signature(function, eval_str=True).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if dataclasses.is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(kind).parameters for name, kind in groups.items()}
    flat = {key: each for name in own for key, each in members.get(name, {name: own[name]}).items()}
    flat["debug"] = Parameter("debug", Parameter.KEYWORD_ONLY, default=False, annotation=Debug)

    def command(context: typer.Context, **given: Any) -> None:
        given = {name: _with_home(value) for name, value in given.items()}
        given["debug"] |= context.find_root().params["debug"]
        given |= {name: kind(**{key: given[key] for key in members[name]}) for name, kind in groups.items()}
        with _reporting_errors(given["debug"]):
            function(**{name: given[name] for name in own})

    first = Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [first, *(each.replace(kind=Parameter.KEYWORD_ONLY) for each in flat.values())]
    vars(command)["__signature__"], command.__doc__ = inspect.Signature(parameters), function.__doc__
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _with_home(value: object) -> object:
    return expand_home(value) if isinstance(value, Path) else value


@contextmanager
def _reporting_errors(debug: bool) -> Iterator[None]:
    if debug:
        from runner import runtime

        runtime.show_tensorflow_logs()
    try:
        yield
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
