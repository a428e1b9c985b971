"""The errors that users see, and the wording that they share."""

import difflib
import unicodedata
from collections.abc import Iterable
from pathlib import Path

KeyPath = tuple[str | int, ...]


class RunnerError(Exception):
    """A failure whose message says all that the user needs, so it is shown without a traceback."""

    exit_code = 1


class UsageError(RunnerError):
    """Bad usage, config or data."""

    exit_code = 2


class MirrorBehindError(RunnerError):
    """The run in `folder` has ended or paused, but its mirror lacks some of it."""

    exit_code = 4

    def __init__(self, message: str, folder: Path) -> None:
        super().__init__(message)
        self.folder = folder


class ConfigError(UsageError):
    """A mistake in a config file or an override."""


class DataError(UsageError):
    """Data that can't be read or trained on."""


class IgnoredChangeError(RunnerError):
    """A user's code has changed the model in a way that its compiled step doesn't see."""


class SettingError(ConfigError):
    """A mistake at a known key. `Document.placing_errors` adds the file and the line."""

    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(message)
        self.path = path


def bad_setting(path: KeyPath, cause: str) -> SettingError:
    """Return the error for the key at `path`, with the message "KEY: cause"."""
    return SettingError(path, f"{dotted(path)}: {cause}")


def dotted(path: KeyPath) -> str:
    """Return a key path as users write it, such as `model.layers.0`."""
    return ".".join(map(str, path))


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known name that `word` is most likely a misspelling of, or None."""
    word = unicodedata.normalize("NFKC", word)  # full-width letters, as some keyboards type them
    by_lower_case = {name.lower(): name for name in known}
    swapped = [name for name in by_lower_case if sorted(name) == sorted(word.lower())]
    matches = difflib.get_close_matches(word.lower(), swapped or by_lower_case, n=1, cutoff=0.65)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists the known names."""
    names = list(known)
    if match := closest(word, names):
        return f"Did you mean {match!r}?"
    if not names:
        return "There is none to choose from."
    more = ", ..." if len(names) > 24 else "."
    return f"Choose from: {', '.join(names[:24])}{more}"


def first_lines(error: BaseException) -> str:
    """Return a library's message on one line, without the arguments or graph nodes that Keras and TensorFlow add."""
    text = str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split("Arguments received by")[0]
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith(("  ", "\t", "Detected at"))]
    return " ".join(" ".join(lines).split())[:600] or type(error).__name__
