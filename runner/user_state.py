"""What is remembered for this user apart from any run, where no folder from elsewhere can claim it."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

_unwritten: dict[Path, str] = {}  # holds for this process where the home folder is read-only


def read(topic: str, key: str) -> str:
    """Return what was written under this key, or nothing."""
    file = _file(topic, key)
    with suppress(OSError):
        return _unwritten.get(file) or file.read_text()
    return ""


def write(topic: str, key: str, text: str) -> None:
    """Remember a text. Each key has a file of its own, so that any number of processes can write at once."""
    file = _file(topic, key)
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_text(text)
    except OSError:
        _unwritten[file] = text


def _file(topic: str, key: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (never raises)
    return Path(state) / "runner" / topic / hashlib.sha256(os.fsencode(key)).hexdigest()
