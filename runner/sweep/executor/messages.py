"""What a worker process sends to its pool, and how an error is turned into one."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from runner.errors import RunnerError, UsageError, first_lines
from runner.plugins.user_code import is_users_fault, user_frames, user_traceback
from runner.rundir.atomic import DiskFullError, is_disk_full


@dataclass(frozen=True)
class Notice:
    """A line for the user."""

    text: str
    is_warning: bool


@dataclass(frozen=True)
class Report:
    """The objective's value at a validation. The worker waits to hear whether its trial is pruned."""

    validation: int
    value: float


@dataclass(frozen=True)
class Done:
    """A task's result, and the state of the worker that ran it."""

    result: object
    memory: int  # resident bytes
    is_exiting: bool  # after a signal


Message: TypeAlias = Notice | Report | Done | RunnerError


def picklable(error: Exception) -> RunnerError:
    """Return `error` as one of our own types, since neither a traceback nor a plugin's class can be sent."""
    if is_disk_full(error):
        return error if isinstance(error, DiskFullError) else DiskFullError(f"{describe(error)}.")
    if isinstance(error, RunnerError):
        return (UsageError if isinstance(error, UsageError) else RunnerError)(str(error))
    return RunnerError(user_traceback(error) if is_users_fault(error) else describe(error))


def describe(error: Exception) -> str:
    """Return `error` on one line, with its place in the user's code."""
    if isinstance(error, RunnerError):
        return str(error)
    where = "".join(f" ({Path(frame.filename).name}:{frame.lineno})" for frame in user_frames(error)[-1:])
    return f"{type(error).__name__}: {first_lines(error)}{where}"
