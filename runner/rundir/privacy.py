"""Keeping a run's folder no more readable than the files that went into it."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_CLASSES = {stat.S_IRGRP: stat.S_IRWXG, stat.S_IROTH: stat.S_IRWXO}  # the right to read, and all of that class's


def restrict(path: Path, sources: Iterable[Path]) -> None:
    """Close `path` to the group and to others, unless they may read each of `sources`."""
    closed = 0
    for source in sources:
        with suppress(OSError):
            closed |= _closed(source)
    _close(path, closed)


def restrict_contents(folder: Path) -> None:
    """Close each file as far as its folder is closed, so that it stays so in a copy or an archive."""
    with suppress(OSError):
        if closed := _closed(folder):
            for parent, _, names in os.walk(folder):
                for name in names:
                    _close(Path(parent, name), closed)


def _closed(path: Path) -> int:
    mode = path.stat().st_mode
    return sum(rights for reading, rights in _CLASSES.items() if not mode & reading)


def _close(path: Path, closed: int) -> None:
    with suppress(OSError):  # some file systems have no modes
        if (mode := path.lstat().st_mode) & closed and not stat.S_ISLNK(mode):
            path.chmod(stat.S_IMODE(mode) & ~closed)
