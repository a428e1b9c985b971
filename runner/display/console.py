"""Consoles that print users' text as it is, and that survive a closed terminal."""

import re
import sys
from contextlib import suppress
from typing import IO, cast

from rich.console import Console
from rich.text import Text

from runner import secrets
from runner.rundir import urls

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _SafeStream:
    """A stream that ignores a closed terminal or pipe, and writes `?` for what it can't encode."""

    def __init__(self, stream: IO[str]) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        encoding = getattr(self.stream, "encoding", None) or "utf-8"
        with suppress(OSError, ValueError):
            self.stream.write(text.encode(encoding, "replace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            self.stream.flush()

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)


class _Terminal(_SafeStream):
    def write(self, text: str) -> int:
        return super().write(safe(text))


def results_stream() -> IO[str]:
    """Return standard output for data such as CSV. A terminal shows its control characters as text."""
    return cast(IO[str], _Terminal(sys.stdout)) if sys.stdout.isatty() else sys.stdout


def make_console(stream: IO[str]) -> Console:
    """Return a console on `stream` that reads no markup in what it prints."""
    # In a notebook too, write to the stream: rich would make each line an output cell of its own.
    file = cast(IO[str], _SafeStream(stream))
    return Console(file=file, markup=False, emoji=False, highlight=False, force_jupyter=False)


def results_console() -> Console:
    """Return the console for results: standard output."""
    return make_console(sys.stdout)


def progress_console() -> Console:
    """Return the console for progress, warnings and errors: standard error."""
    return make_console(sys.stderr)


def safe(text: object) -> str:
    """Return the text with control characters escaped, so that it can't move the cursor or recolour the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def say(console: Console, message: str, label: str = "", style: str = "") -> None:
    """Print a message without wrapping it, so that a path or a command in it can be copied.

    `style` applies to the `label`, such as "warning: ", or to the message if there is none.
    """
    text = safe(secrets.hide(urls.in_text(message)))
    line = Text.assemble((label, f"bold {style}"), text) if label else Text(text, style)
    console.print(line, soft_wrap=True)


def warn(message: str) -> None:
    """Show a warning on standard error."""
    say(progress_console(), message, "warning: ", "yellow")
