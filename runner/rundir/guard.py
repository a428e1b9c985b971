"""Noticing that a folder was moved, deleted or replaced while this process writes to it by path."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.errors import RunnerError
from runner.rundir.atomic import explaining_write_errors

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


class FolderLostError(RunnerError):
    """The path of a run or a sweep no longer leads to the folder that this process locked."""


class FolderGuard:
    """Stops the writes to a folder once it is no longer at its path, where another run may be by then.

    It keeps a file of the folder's lock open. A copy of the folder has another file there, as does a new run, and so
    does the folder itself once another machine has taken its lock over. `shown` names the folder in messages.
    """

    def __init__(self, shown: Path) -> None:
        self.shown = shown
        self._watched: tuple[Path, int] | None = None

    @contextmanager
    def watching(self, file: Path) -> Iterator[None]:
        """Recognise the folder by `file` during the block. At other times, the guard lets every write pass."""
        descriptor = os.open(file, os.O_RDONLY)
        self._watched = file.absolute(), descriptor
        try:
            yield
        finally:
            self._watched = None
            os.close(descriptor)

    def is_in_place(self) -> bool:
        """Return whether the folder is still at its path."""
        if self._watched is None:
            return True
        file, descriptor = self._watched
        try:
            return os.path.samestat(file.stat(), os.fstat(descriptor))
        except OSError as error:
            return error.errno not in _GONE  # the next write reports any other fault

    def check(self) -> None:
        """Raise `FolderLostError` unless the folder is still at its path."""
        if not self.is_in_place():
            raise FolderLostError(
                f"{self.shown} was moved, deleted or replaced, or another machine took it over, so this process has "
                "stopped. `runner resume` on the folder, wherever it is now, continues from its last checkpoint."
            )

    @contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        """Check the folder before a block that writes to `path`, and explain the block's errors."""
        self.check()
        try:
            with explaining_write_errors(path):
                yield
        except RunnerError:
            self.check()  # it may have gone in the middle of the write
            raise
