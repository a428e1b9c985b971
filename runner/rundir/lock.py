"""The lock that gives a folder one writer at a time.

It has two parts. `flock` ends with its process, so it is exact, but some file systems lack it or don't carry it
between machines. For those, the holder also keeps a lease: a file that it touches every few seconds.
"""

import errno
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from runner.errors import UsageError
from runner.rundir.atomic import explaining_write_errors, write_atomically
from runner.rundir.guard import FolderGuard

LOCK_FILE = ".lock"
LEASE_FILE = ".lease"
OWNER_FILE = ".owner.json"
HEARTBEAT_SECONDS = 10
STALE_SECONDS = 60
_READER_SECONDS = 0.25  # a reader holds the lock for an instant, to see whether it is free
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


@dataclass(frozen=True)
class Owner:
    """The process that last took a folder's lock, and how long ago its last heartbeat was."""

    host: str
    pid: int
    silent_seconds: float

    @property
    def is_local(self) -> bool:
        """Whether it ran on this machine."""
        return self.host == socket.gethostname()

    def is_alive(self, has_flock: bool) -> bool:
        """Return whether it still holds the lock, given that `flock` is either free or, if not `has_flock`, missing."""
        if self.silent_seconds >= STALE_SECONDS:
            return False
        return not self.is_local or (not has_flock and is_running(self.pid))


def read_owner(folder: Path) -> Owner | None:
    """Return the owner that `folder` names, alive or not. There is none after a clean exit."""
    try:
        owner = json.loads((folder / OWNER_FILE).read_bytes())
        return Owner(owner["host"], owner["pid"], _seconds_since_touched(folder / LEASE_FILE))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def is_held(folder: Path) -> bool:
    """Return whether a live process holds the lock of `folder`. Writes nothing, so the folder may be read-only."""
    import fcntl  # filelock has no shared lock that leaves the folder untouched

    has_flock = True
    try:
        with (folder / LOCK_FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        has_flock = isinstance(error, FileNotFoundError)
    owner = read_owner(folder)
    return owner is not None and owner.is_alive(has_flock)


def mark_held_elsewhere(folder: Path, is_alive: bool) -> None:
    """Make the fetched copy of a folder look as held as its original."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OWNER_FILE).write_text(json.dumps({"host": "", "pid": 0} if is_alive else None))
    (folder / LEASE_FILE).touch()


def is_lock_file(name: str) -> bool:
    """Return whether a file called `name` belongs to the lock. filelock adds suffixes while it takes over a lease."""
    return name in (LOCK_FILE, OWNER_FILE) or name.startswith(LEASE_FILE)


@contextmanager
def hold_lock(folder: Path, guard: FolderGuard | None = None) -> Iterator[None]:
    """Hold the lock of `folder` during the block, or raise `UsageError` at once if a live process has it.

    Meanwhile, `guard` tells whether the folder is still in place.
    """
    import filelock

    guard, owner_file = guard or FolderGuard(folder), folder.absolute() / OWNER_FILE
    with ExitStack() as held:
        with explaining_write_errors(folder):
            try:
                has_flock = _take_flock(folder, held)
                _remove_dead_lease(folder, has_flock)
                lease = filelock.SoftFileLease(
                    folder / LEASE_FILE, lease_duration=STALE_SECONDS, heartbeat_interval=HEARTBEAT_SECONDS
                )
                held.enter_context(lease.acquire(timeout=_READER_SECONDS))
            except filelock.Timeout:
                raise _in_use(folder, read_owner(folder)) from None
            owner = {"host": socket.gethostname(), "pid": os.getpid()}
            write_atomically(owner_file, json.dumps(owner).encode(), durable=False)
            held.enter_context(guard.watching(owner_file))
        try:
            yield
        finally:
            if guard.is_in_place():  # or the file is another process's
                with suppress(OSError):
                    owner_file.unlink()


def _take_flock(folder: Path, held: ExitStack) -> bool:
    """Take the `flock` until `held` closes. Returns False if the file system has none."""
    import filelock

    try:
        held.enter_context(filelock.FileLock(folder / LOCK_FILE, timeout=_READER_SECONDS, fallback_to_soft=False))
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return False
    return True


def _remove_dead_lease(folder: Path, has_flock: bool) -> None:
    """Remove the lease of a dead owner, or raise `UsageError` if the owner is alive.

    filelock alone would first watch another machine's lease for its full duration, however old it is.
    """
    owner, lease = read_owner(folder), folder / LEASE_FILE
    if owner and owner.is_alive(has_flock):
        raise _in_use(folder, owner)
    with suppress(FileNotFoundError):
        if owner or has_flock or _seconds_since_touched(lease) >= STALE_SECONDS:
            lease.unlink()


def _seconds_since_touched(file: Path) -> float:
    return max(0.0, time.time() - file.stat().st_mtime)


def is_running(pid: int) -> bool:
    """Return whether this machine has such a process."""
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _in_use(folder: Path, owner: Owner | None) -> UsageError:
    who = f"process {owner.pid} on {owner.host}" if owner else "another process"
    advice = "Wait for it, or pause it first."
    if owner and not owner.is_local and owner.silent_seconds < STALE_SECONDS:
        advice = f"If that process is dead, try again in {STALE_SECONDS - owner.silent_seconds:.0f} s."
    return UsageError(f"{folder} is in use by {who}. {advice}")
