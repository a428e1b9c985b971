"""Writes that leave either the old file or the new one, whenever the process or the machine dies."""

import errno
import glob
import hashlib
import json
import math
import os
import shutil
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from runner.errors import RunnerError

PARTIAL = ".partial"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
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
    return isinstance(error, DiskFullError) or _lack_of_space(error) is not None


def _lack_of_space(error: BaseException | None) -> str | None:
    """Return the system's words for it. Libraries pass them on as text, or fail again as they clean up."""
    while error:
        code = getattr(error, "errno", None)
        if found := next((each for each in _NO_SPACE if each == code or os.strerror(each) in str(error)), None):
            return os.strerror(found)
        error = error.__cause__ or error.__context__
    return None


@contextmanager
def explaining_write_errors(path: Path | str) -> Iterator[None]:
    """Turn an `OSError` in the block into a `RunnerError` that names `path` and the cause."""
    try:
        with explaining_full_disk(path):
            yield
    except OSError as error:
        raise RunnerError(f"Can't write {path}: {error.strerror or error}.") from error


@contextmanager
def explaining_full_disk(path: Path | str) -> Iterator[None]:
    """Turn any error that a full disk has caused into a `DiskFullError` that names `path`."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, DiskFullError) and (cause := _lack_of_space(error)):
            raise DiskFullError(f"Can't write {path}: {cause}.") from error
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
    with explaining_write_errors(path), _temporary(partial_name(path.absolute())) as partial:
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

    It has the name of `path`, and lies in a hidden folder of this writer's own. So of several writers the last wins
    whole, and whatever a killed one has left is removed with its folder the next time.
    """
    prefix = f".{path.name[:100]}.{socket.gethostname()}."
    folder = path.absolute().with_name(f"{prefix}{os.getpid()}.{threading.get_native_id()}{PARTIAL}")
    with explaining_write_errors(path), _temporary(folder):
        _delete_abandoned(folder.parent, prefix)
        folder.mkdir(parents=True)
        yield folder / path.name
        (folder / path.name).replace(path)


def _delete_abandoned(folder: Path, prefix: str) -> None:
    import psutil

    for other in folder.glob(f"{glob.escape(prefix)}*{PARTIAL}"):
        process = other.name.removeprefix(prefix).partition(".")[0]
        if process.isdecimal() and not psutil.pid_exists(int(process)):
            shutil.rmtree(other, ignore_errors=True)


@contextmanager
def _temporary(partial: Path) -> Iterator[Path]:
    """Delete whatever is at this path before and after the block."""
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


def file_digest(file: Path) -> str:
    """Return the SHA-256 of a file."""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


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
