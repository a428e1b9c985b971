"""Optuna's journal file, made safe against a process that is killed while it writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from runner.errors import RunnerError
from runner.rundir.sweep_folder import SweepFolder

_LEASE_SECONDS = 30


class Journal:
    """The journal of the sweep in `folder`, and the lock that its writers share."""

    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        # A marker file, since not every shared file system carries locks. Optuna's own would make everyone wait out
        # a dead holder; this one is taken over at once on the holder's machine.
        self._lock = filelock.SoftFileLease(folder.lock_file, lease_duration=_LEASE_SECONDS, poll_interval=0.01)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from changing the sweep during the block, so that a read and a write are one step."""
        with self.folder.guard.writing(self.folder.shown):
            self.folder.coordinators.mkdir(parents=True, exist_ok=True)
            with self._lock:
                _drop_incomplete_line(self.folder.journal_file)
                yield

    def open(self) -> JournalStorage:
        """Return Optuna's storage on the journal. Call this, and use the storage, only while `locked`."""
        file = self.folder.journal_file
        try:
            return JournalStorage(JournalFileBackend(str(file), self._lock))  # type: ignore[arg-type]
        except (ValueError, KeyError, TypeError, AssertionError) as error:
            raise RunnerError(f"{file} is damaged ({error}). The runs in trials/ are not affected.") from error


def _drop_incomplete_line(file: Path) -> None:
    """Remove a last line that a kill cut short, since appending to it would make the study unreadable."""
    if file.exists() and file.stat().st_size:
        with file.open("rb") as journal:
            journal.seek(-1, os.SEEK_END)
            is_incomplete = journal.read() != b"\n"
        if is_incomplete:
            os.truncate(file, file.read_bytes().rfind(b"\n") + 1)
