"""Paths as users type them."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Return the path with a leading `~` or `~user` replaced by that home folder.

    A shell leaves `~` alone in quotes and in `--run-dir=~/x`. A name that is no user's, such as `~$book.xlsx`, stays.
    """
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)
