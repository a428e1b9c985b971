"""Writes that leave either the old file or the new one, whenever the process or the machine dies."""

import errno
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from runner.errors import RunnerError

PARTIAL = ".partial"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_NO_SYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EBADF, errno.EACCES, errno.EPERM)


class DiskFullError(RunnerError):
    """A write failed for lack of space. `resumable` is the run or sweep that it interrupted, if any."""

    def __init__(self, failure: str, resumable: Path | None = None) -> None:
        super().__init__(failure, resumable)
        self.failure, self.resumable = failure, resumable

    def __str__(self) -> str:
        action = f"continue with `runner resume {self.resumable}`" if self.resumable else "try again"
        return f"{self.failure} Free some space, then {action}."


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` means that a disk or a quota is full."""
    return isinstance(error, DiskFullError) or (isinstance(error, OSError) and error.errno in _NO_SPACE)


@contextmanager
def explaining_write_errors(path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into a `RunnerError` that names `path` and the cause."""
    try:
        yield
    except RunnerError:
        raise
    except Exception as error:
        # TensorFlow and `shutil.copytree` pass the system's error on as text only.
        if full := next((cause for cause in map(os.strerror, _NO_SPACE) if cause in str(error)), None):
            raise DiskFullError(f"Can't write {path}: {full}.") from error
        if isinstance(error, OSError):
            raise RunnerError(f"Can't write {path}: {error.strerror or error}.") from error
        raise


@contextmanager
def advising_resume(folder: Path, is_resumable: Callable[[], bool]) -> Iterator[None]:
    """Make a `DiskFullError` in the block say how to continue the run or sweep in `folder`, if it `is_resumable`."""
    try:
        yield
    except DiskFullError as error:
        raise DiskFullError(error.failure, folder if is_resumable() else None) from error


def partial_name(path: Path) -> Path:
    """Return the hidden name under which `path` is written until it is complete."""
    return path.with_name(f".{path.name}{PARTIAL}")


def write_durably(path: Path, content: bytes) -> None:
    """Write `content` to `path`, and wait until it is on the disk."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        _fsync(file.fileno())


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    with suppress(PermissionError):  # some shared file systems don't let a folder be opened
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _fsync(descriptor)
        finally:
            os.close(descriptor)


def _fsync(descriptor: int) -> None:
    """Sync a file, unless its file system can't. Any other error means lost data, and is raised."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NO_SYNC:
            raise


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace the file at `path` with `content` in one step.

    `durable=False` skips waiting for the disk, for a file that can be rebuilt.
    """
    with explaining_write_errors(path), temporary(path) as partial:
        if durable:
            write_durably(partial, content)
        else:
            partial.write_bytes(content)
        partial.replace(path)
        if durable:
            sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a folder, and rename it to `path` if the block succeeds.

    It has the name of `path` and lies in a hidden folder of its own, so that whatever a killed writer put beside it
    is removed with that folder the next time.
    """
    with explaining_write_errors(path), temporary(path) as folder:
        folder.mkdir()
        yield folder / path.name
        (folder / path.name).replace(path)


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Yield the `partial_name` of `path`, and delete whatever is there before and after the block."""
    partial = partial_name(path.absolute())
    delete(partial)
    try:
        yield partial
    finally:
        with suppress(OSError):
            delete(partial)


def delete(path: Path) -> None:
    """Delete a file, a link or a folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def strict_json(value: object, indent: int | None = None) -> str:
    """Return `value` as JSON that every parser reads, with null in place of NaN and the infinities."""
    return json.dumps(finite_or_none(value), indent=indent, allow_nan=False)


def finite_or_none(value: Any) -> Any:
    """Return a copy of nested lists and dicts with None in place of each float that isn't finite."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: finite_or_none(item) for key, item in value.items()}
    return [finite_or_none(item) for item in value] if isinstance(value, list | tuple) else value
