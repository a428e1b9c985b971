"""A sweep's trials in an Optuna study, which any number of processes share."""

import copy
import math
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import optuna
from optuna.study import StudyDirection
from optuna.trial import TrialState

from runner.config.sweep import Sweep
from runner.errors import RunnerError
from runner.rundir.atomic import write_atomically
from runner.rundir.lock import hold_lock, is_held
from runner.rundir.sweep_folder import SweepFolder, SweepRecord, Trial
from runner.sweep.journal import Journal, Ledger
from runner.sweep.sampling import Sampler

STUDY_NAME = "sweep"
_MISSED_TARGET = 1e12  # for each seed: more than any number of seconds or steps
_PRUNER = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2)


class Study:
    """One coordinator's access to the trials of the sweep in `folder`.

    Optuna can't tell a running trial from a killed one, so each trial stores the id of its coordinator.
    """

    def __init__(self, folder: SweepFolder, record: SweepRecord, sweep: Sweep) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.folder, self.record = folder, record
        self.coordinator_id = uuid.uuid4().hex[:12]
        self._journal = Journal(folder)
        direction = StudyDirection.MINIMIZE if record.mode == "min" else StudyDirection.MAXIMIZE
        self._sampler = Sampler(sweep, direction)
        with self._journal.locked():
            self._storage = self._journal.open()
            self._study = optuna.create_study(
                storage=self._storage, study_name=STUDY_NAME, direction=direction, load_if_exists=True
            )
            self.ledger = Ledger(self._storage, self._storage.get_study_id_from_name(STUDY_NAME), record.mode)
            self.ledger.refresh()
            if not self.ledger.frozen and (folder.path / "trials").exists():
                raise RunnerError(f"{folder.shown} has trials, but its journal.log is lost. Start a new sweep.")
            self._write_results()

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Hold this coordinator's lock during the block, which tells the others that its trials are running."""
        mine = self.folder.coordinators / self.coordinator_id
        with ExitStack() as held:
            with self._journal.locked():
                self._forget_dead_coordinators()
                mine.mkdir()
                held.callback(shutil.rmtree, mine, ignore_errors=True)
                held.enter_context(hold_lock(mine, self.folder.guard))
            yield

    def is_finished(self) -> bool:
        """Return whether as many trials have finished as the sweep is to have."""
        with self._journal.locked():
            self.ledger.refresh()
            return self.ledger.finished >= self.total()

    def take(self) -> Trial | None:
        """Claim and return an interrupted trial, or else a new one. Returns None if there is neither."""
        with self._journal.locked():
            self.ledger.refresh()
            if trial := self._abandoned():
                trial.launch = self.coordinator_id
                self._store(trial)
            elif len(self.ledger.frozen) < self.total():
                trial = self._add()
            else:
                return None
            self._write_results()
            return trial

    def should_prune(self, trial: Trial, validation: int, value: float) -> bool:
        """Record the `value` of `trial` at a `validation`, and return whether it is behind the median."""
        with self._journal.locked():
            self._storage.set_trial_intermediate_value(self._id(trial), validation, value)
            frozen = copy.copy(self._storage.get_trial(self._id(trial)))
            # After a kill, the journal may be ahead of the run's checkpoint.
            reports = frozen.intermediate_values
            frozen.intermediate_values = {each: reports[each] for each in reports if each <= validation}
            return _PRUNER.prune(self._study, frozen)

    def finish(self, trial: Trial) -> None:
        """Record the result of `trial`, unless another coordinator has taken it over."""
        with self._journal.locked():
            self.ledger.refresh()
            stored = self.ledger.open.get(trial.number)
            if not stored or stored.launch != self.coordinator_id:  # taken over, as this one seemed dead
                return
            self._store(trial)
            state = {"failed": TrialState.FAIL, "pruned": TrialState.PRUNED}.get(trial.status, TrialState.COMPLETE)
            self._study.tell(trial.number, self._score(trial) if state == TrialState.COMPLETE else None, state)
            self._write_results()

    def total(self) -> int:
        """Read the number of trials, which another process may have raised."""
        return self.folder.read_record().total

    def _abandoned(self) -> Trial | None:
        """Return an unfinished trial whose coordinator and workers are gone, with its results cleared."""
        alive = self.folder.coordinator_states()
        for trial in self.ledger.open.values():
            if not alive.get(trial.launch):
                runs = self.folder.runs(trial.number, self.record.seeds)
                if not any(is_held(run.path) for run in runs):  # a worker outlives its coordinator by a moment
                    return Trial(trial.number, trial.parameters, trial.launch)
        return None

    def _add(self) -> Trial:
        earlier = self.ledger.frozen
        trial = Trial(len(earlier), self._sampler.next_point(earlier, self.ledger.tried), self.coordinator_id)
        self._study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING,
                params=self._sampler.encode(trial.parameters),
                distributions=self._sampler.distributions,
                user_attrs={"trial": copy.deepcopy(vars(trial))},
            )
        )
        return trial

    def _id(self, trial: Trial) -> int:
        return self.ledger.id_of(trial.number)

    def _store(self, trial: Trial) -> None:
        self._storage.set_trial_user_attr(self._id(trial), "trial", copy.deepcopy(vars(trial)))

    def _score(self, trial: Trial) -> float:
        """Return one number for the sampler that orders trials as the ranking does.

        A trial without a value gets the worst score, since TPE ignores failures and would return to what diverges.
        """
        if trial.value is None:
            return math.inf if self.record.mode == "min" else -math.inf
        return trial.value + _MISSED_TARGET * trial.values.count(None)

    def _forget_dead_coordinators(self) -> None:
        for name, is_alive in self.folder.coordinator_states().items():
            if not is_alive:
                shutil.rmtree(self.folder.coordinators / name, ignore_errors=True)

    def _write_results(self) -> None:
        """Write trials.json and best.yaml. Both follow from the journal, so a kill before this loses nothing."""
        self.ledger.refresh()
        if self.ledger.best:
            self._write_best(self.ledger.best)
        self.folder.write_trials(self.ledger.texts)

    def _write_best(self, best: Trial) -> None:
        """Copy the config of `best` to best.yaml. Its plugins are in source/, where the sweep has the same copies."""
        config_file = self.folder.runs(best.number, self.record.seeds)[0].config_file
        if config_file.is_file():
            header = f"# Trial {best.number}, the best of this sweep.\n".encode()
            content, file = header + config_file.read_bytes(), self.folder.best_file
            if not file.exists() or file.read_bytes() != content:
                write_atomically(file, content)
