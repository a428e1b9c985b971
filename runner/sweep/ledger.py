"""A sweep's trials as one coordinator knows them, kept up to date at a cost that doesn't grow with their number."""

import itertools

from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from runner.results.sweep_summary import ranking
from runner.rundir.atomic import strict_json
from runner.rundir.sweep_folder import Trial
from runner.sweep.sampling import key_of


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
