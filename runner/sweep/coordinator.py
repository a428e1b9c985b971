"""Keeping a launch's workers busy until the sweep is finished or paused."""

from collections import Counter
from typing import Any

from runner.config.compose import assign
from runner.config.document import Document, Place
from runner.config.space import Point
from runner.config.sweep import Sweep
from runner.display.live.sweep import SweepReporter
from runner.pausing import Pause
from runner.plugins.snapshot import Snapshot
from runner.results.sweep_summary import mean_and_spread
from runner.rundir.sweep_folder import Trial
from runner.sweep.executor.pool import Pool
from runner.sweep.executor.workers import Worker
from runner.sweep.study import Study
from runner.sweep.tasks import Outcome, TrainRun

_MOST_DEATHS = 2  # the first may be no fault of the trial: the machine ran out of memory, or someone killed it


class Coordinator:
    def __init__(
        self, study: Study, sweep: Sweep, pool: Pool, reporter: SweepReporter, pause: Pause, command: list[str]
    ) -> None:
        self.study, self.sweep, self.pool = study, sweep, pool
        self.reporter, self.pause, self.command = reporter, pause, command
        self.folder, self.record = study.folder, study.record
        self.plugins = Snapshot.read(self.folder.source).as_listed(self.folder.source.name)
        self.trials: dict[Worker, Trial] = {}
        self.deaths: Counter[int] = Counter()

    def run(self) -> None:
        while not self.pause.is_urgent():
            while self.pool.has_room and (trial := self.study.take()):
                self._start_next_run(trial)
            if not self.pool.busy:
                if self.study.is_finished():
                    return
                # Stay, to take over the trials of a launch that dies, and to end with the whole result.
                self.reporter.note("Waiting for trials that other processes are running. Ctrl-C leaves them to it.")
                self.pool.dismiss_idle()
            self._listen()
        self.reporter.stage("Pausing")
        for worker in self.pool.busy:
            worker.pause()
        while self.pool.busy:
            self._listen()

    def _listen(self) -> None:
        for worker, (kind, *content) in self.pool.messages():
            if kind == "report":
                worker.send(self.study.should_prune(self.trials[worker], *content))
            elif kind == "done":
                outcome, memory = content
                self.pool.release(worker, keep=outcome.status != "paused" and not worker.has_grown(memory))
                self._book(self.trials.pop(worker), outcome)
            else:
                self.pool.release(worker, keep=False)
                self._book_death(self.trials.pop(worker), *content)
        self.reporter.refresh()

    def _start_next_run(self, trial: Trial) -> None:
        if self.pause.is_urgent():
            return
        record, index = self.record, len(trial.values)
        settings: dict[str, Any] = {} if self.sweep.names_its_runs else {"name": f"{record.name}-{trial.number:03d}"}
        settings |= {"seed": record.seeds[index]} if record.seeds else {}
        # Only a trial's first seed can be pruned: after that, its mean needs the others in full.
        task = TrainRun(
            self.document_at(trial.parameters, settings),
            self.folder.runs(trial.number, record.seeds)[index],
            record.objective,
            record.prune and index == 0,
            self.command,
        )
        self.trials[self.pool.submit(task)] = trial

    def document_at(self, point: Point, settings: dict[str, Any]) -> Document:
        """The config of a run: on the sweep's copies of the plugins, and with its threads."""
        document, place = self.sweep.document_at(point | settings), Place(str(self.folder.shown), self.folder.path)
        fixed = {
            "plugins": self.plugins,
            "training.threads": self.record.threads,
            "training.onednn": self.record.onednn,
        }
        for key, value in (settings | fixed).items():
            assign(document, key, value, place)
        return document

    def _book_death(self, trial: Trial, cause: str) -> None:
        if self.pause.is_urgent():
            return
        self.deaths[trial.number] += 1
        if self.deaths[trial.number] < _MOST_DEATHS:
            self.reporter.warn(f"The process of trial {trial.number} {cause}. A new one takes the trial up.")
            self._start_next_run(trial)
        else:
            self._book(trial, Outcome("failed", f"its process {cause}"))

    def _book(self, trial: Trial, outcome: Outcome) -> None:
        if outcome.status != "paused":
            add_outcome(trial, outcome, len(self.record.seeds or [0]), self.record.is_to_target)
        if trial.status == "running":
            self._start_next_run(trial)
        else:
            self.study.finish(trial)
            self.reporter.finished(trial.number)


def add_outcome(trial: Trial, outcome: Outcome, runs: int, is_to_target: bool) -> None:
    """A mean needs all of its seeds. On the way to a target, though, one that diverges has merely not got there."""
    trial.values.append(outcome.value)
    trial.diverged_runs += outcome.status == "diverged"
    trial.steps += outcome.steps
    trial.seconds += outcome.seconds
    trial.reason = outcome.reason or trial.reason
    goes_on = outcome.status == "completed" or (is_to_target and outcome.status == "diverged")
    if goes_on and len(trial.values) < runs:
        return
    trial.value = mean_and_spread(trial.values)[0] if goes_on or outcome.status == "pruned" else None
    trial.status = "completed" if goes_on and trial.diverged_runs < runs else outcome.status
