"""Optuna's journal file, made safe against a process that is killed while it writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from runner.errors import RunnerError
from runner.rundir.atomic import explaining_write_errors
from runner.rundir.sweep_folder import SweepFolder

_LEASE_SECONDS = 30


class Journal:
    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder
        # A marker file, since not every shared file system carries locks. Optuna's own would make everyone wait out
        # a dead holder; this one is taken over at once on the holder's machine.
        self._lock = filelock.SoftFileLease(folder.lock_file, lease_duration=_LEASE_SECONDS, poll_interval=0.01)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Nobody else changes the sweep meanwhile, so that reading and then writing is one step."""
        with explaining_write_errors(self.folder.shown):
            self.folder.coordinators.mkdir(parents=True, exist_ok=True)
            with self._lock:
                _drop_torn_line(self.folder.journal_file)
                yield

    def open(self) -> JournalStorage:
        """Use this, and the storage that it gives, only while `locked`."""
        file = self.folder.journal_file
        try:
            return JournalStorage(JournalFileBackend(str(file), self._lock))  # type: ignore[arg-type]
        except (ValueError, KeyError, TypeError, AssertionError) as error:
            raise RunnerError(f"{file} is damaged ({error}). The runs in trials/ are not affected.") from error


def _drop_torn_line(file: Path) -> None:
    """The next entry would be appended to it, and the two would make the whole study unreadable."""
    if file.exists() and file.stat().st_size:
        with file.open("rb") as journal:
            journal.seek(-1, os.SEEK_END)
            is_torn = journal.read() != b"\n"
        if is_torn:
            os.truncate(file, file.read_bytes().rfind(b"\n") + 1)
