"""Optuna's journal, made safe against a kill in mid-write, and a coordinator's mirror of it."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
from optuna.storages import BaseStorage, JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial

from runner.errors import RunnerError
from runner.results.sweep_summary import ranking
from runner.rundir.atomic import strict_json
from runner.rundir.sweep_folder import SweepFolder, Trial
from runner.sweep.sampling import key_of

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


class Ledger:
    """Mirrors the journal. A finished trial never changes, so only the open ones and the new ones are read again."""

    def __init__(self, storage: BaseStorage, study_id: int, mode: str) -> None:
        self._storage, self._study_id, self._mode = storage, study_id, mode
        self.frozen: list[FrozenTrial] = []  # as Optuna has them, by number
        self.texts: list[str] = []  # as JSON
        self.open: dict[int, Trial] = {}
        self.tried: set[str] = set()
        self.best: Trial | None = None

    @property
    def finished(self) -> int:
        """How many trials have finished."""
        return len(self.frozen) - len(self.open)

    def id_of(self, number: int) -> int:
        """Return Optuna's id of a trial. Raises `KeyError` if it has none of this number."""
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def refresh(self) -> None:
        """Read what any process has written since. Call this while the journal is locked."""
        for number in itertools.chain([*self.open], itertools.count(len(self.frozen))):
            try:
                frozen = self._storage.get_trial(self.id_of(number))
            except KeyError:
                return
            self._enter(number, frozen)

    def _enter(self, number: int, frozen: FrozenTrial) -> None:
        # A result is written before Optuna's state, and counts only once that is final.
        trial = Trial(**frozen.user_attrs["trial"] | ({} if frozen.state.is_finished() else {"status": "running"}))
        self.frozen[number : number + 1], self.texts[number : number + 1] = [frozen], [strict_json(vars(trial))]
        self.tried.add(key_of(frozen.params))
        if trial.status == "running":
            self.open[number] = trial
        else:
            self.open.pop(number, None)
            self.best = next(iter(ranking([trial, *filter(None, [self.best])], self._mode)), None)
