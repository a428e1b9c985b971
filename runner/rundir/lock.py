"""One writer per run.

The operating system's lock ends with its process, so a dead writer needs no clean-up. Some shared file systems don't
carry locks between machines; there, the owner's host and its heartbeat tell a live run from a dead one.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from runner.errors import UsageError
from runner.rundir.atomic import explaining_write_errors, write_atomically

LOCK_FILE = ".lock"
OWNER_FILE = ".owner.json"
HEARTBEAT_SECONDS = 10
STALE_SECONDS = 60
_READER_SECONDS = 0.25  # a reader holds the lock for an instant, to see whether it is free


@dataclass(frozen=True)
class Owner:
    host: str
    pid: int
    silent_seconds: float

    @property
    def is_alive_elsewhere(self) -> bool:
        return self.host != socket.gethostname() and self.silent_seconds < STALE_SECONDS


def read_owner(folder: Path) -> Owner | None:
    path = folder / OWNER_FILE
    try:
        owner = json.loads(path.read_bytes())
        return Owner(owner["host"], owner["pid"], max(0.0, time.time() - path.stat().st_mtime))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def is_held(folder: Path) -> bool:
    """Whether a writer is at work. Changes nothing, so it works on a read-only folder."""
    import fcntl

    owner = read_owner(folder)
    if owner and owner.is_alive_elsewhere:
        return True
    try:
        with (folder / LOCK_FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    except OSError:  # no locks on this file system
        return owner is not None and owner.silent_seconds < STALE_SECONDS
    return False


@contextmanager
def hold_lock(folder: Path) -> Iterator[None]:
    import filelock

    lock = filelock.FileLock(folder / LOCK_FILE, timeout=_READER_SECONDS)
    with explaining_write_errors(folder):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise _in_use(folder, read_owner(folder)) from None
    try:
        owner = read_owner(folder)
        if owner and owner.is_alive_elsewhere:
            raise _in_use(folder, owner)
        with _heartbeat(folder / OWNER_FILE):
            yield
    finally:
        lock.release()


@contextmanager
def _heartbeat(path: Path) -> Iterator[None]:
    write_atomically(path, json.dumps({"host": socket.gethostname(), "pid": os.getpid()}).encode(), durable=False)
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(path)

    thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with suppress(OSError):
            path.unlink()


def _in_use(folder: Path, owner: Owner | None) -> UsageError:
    who = f"process {owner.pid} on {owner.host}" if owner else "another process"
    advice = "Wait for it, or pause it first."
    if owner and owner.is_alive_elsewhere:
        advice = f"If that process is dead, try again in {STALE_SECONDS - owner.silent_seconds:.0f} s."
    return UsageError(f"{folder} is in use by {who}. {advice}")
