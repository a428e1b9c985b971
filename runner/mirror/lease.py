"""The lease that gives a mirror one writer at a time.

Leases are numbered, and the highest counts. Each is made by a conditional put, so of two machines that find a mirror
free, one gets it. Its holder writes it again every few seconds.
"""

import hashlib
import json
import os
import socket
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from runner.aliases import Note
from runner.errors import UsageError
from runner.mirror.store import OWN, Store
from runner.rundir.lock import STALE_SECONDS, is_running
from runner.validation import from_json

_POLL_SECONDS = 0.5
_EXIT_SECONDS = 3  # that the sender of a killed run may take to end


@dataclass(frozen=True)
class Holder:
    """The content of a lease."""

    host: str = "another machine"
    machine: str = ""  # tells apart the containers and the clones that have one name
    pid: int = 0
    renewed: float = 0.0  # 0 once it is released

    @property
    def is_local(self) -> bool:
        """Whether its process can be looked up here."""
        return self.machine == _this_machine()

    def is_alive(self) -> bool:
        """Return whether it may still be writing."""
        return time.time() - self.renewed < STALE_SECONDS and (not self.is_local or is_running(self.pid))


def read_holder(store: Store) -> tuple[int, Holder | None]:
    """Return the number of the lease that counts, or 0, and its holder if that can be read."""
    numbers = store.numbers()
    with suppress(FileNotFoundError, ValueError):
        for number in numbers["lease"][-1:]:
            return max([number, *numbers["manifest"]]), from_json(Holder, json.loads(store.read(_name(number))))
    return max([0, *numbers["lease"], *numbers["manifest"]]), None if numbers["lease"] else Holder()


class Lease:
    """The right to write to `store`. Making one takes it, or raises `UsageError` if another process has it."""

    def __init__(self, store: Store, note: Note) -> None:
        self._store, self.number = store, _wait_until_free(store, note) + 1
        try:
            store.create(_name(self.number), _content(time.time()))
        except FileExistsError:
            raise _in_use(store, read_holder(store)[1]) from None
        self.check()  # a slow process may have made a number that was used and deleted long ago

    def check(self) -> list[int]:
        """Raise `UsageError` if another process has taken over. Returns the numbers of the manifests."""
        numbers = self._store.numbers()
        if max([0, *numbers["lease"], *numbers["manifest"]]) > self.number:
            raise UsageError(f"Another process has taken over {self._store.url}.")
        return numbers["manifest"]

    def renew(self) -> None:
        """Show that the holder is alive."""
        self._store.write(_name(self.number), _content(time.time()))

    def release(self) -> None:
        """Let the next writer begin at once."""
        self._store.write(_name(self.number), _content(0.0))


def _wait_until_free(store: Store, note: Note) -> int:
    """Return the last lease's number once its holder is gone. A vanished machine is known only by its silence."""
    started, (number, first) = time.monotonic(), read_holder(store)
    holder = first
    while holder is None or holder.is_alive():
        if holder and holder.is_local and holder.pid == os.getpid():  # this writer's own, from before a failure
            break
        waited = time.monotonic() - started
        if waited > (STALE_SECONDS if holder else _EXIT_SECONDS):  # its clock is ahead, or it died in mid-write
            break
        if holder and holder.is_local and waited > _EXIT_SECONDS:
            raise _in_use(store, holder)
        if holder and not holder.is_local:
            note(f"{store.url} was in use on {holder.host} just now. Waiting up to {STALE_SECONDS} s for a sign of it.")
        time.sleep(_POLL_SECONDS)
        number, holder = read_holder(store)
        if holder and holder != first and holder.is_alive():
            raise _in_use(store, holder)
    return number


def _in_use(store: Store, holder: Holder | None) -> UsageError:
    who = f"a run on {holder.host}" if holder else "another run"
    return UsageError(f"{store.url} is in use by {who}. Wait for it, or pause it first.")


def _name(number: int) -> str:
    return f"{OWN}/lease-{number}"


def _content(renewed: float) -> bytes:
    return json.dumps(asdict(Holder(socket.gethostname(), _this_machine(), os.getpid(), renewed))).encode()


def _this_machine() -> str:
    facts = [socket.gethostname()]
    with suppress(OSError):
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return hashlib.sha256(" ".join(facts).encode()).hexdigest()[:16]
