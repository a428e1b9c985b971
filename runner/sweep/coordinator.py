"""Keeping an executor busy with a sweep's trials."""

from concurrent.futures import Future
from functools import partial

from runner import secrets
from runner.config.compose import assign
from runner.config.document import Document, Place
from runner.config.space import Point
from runner.config.sweep import Sweep
from runner.display.live.sweep import SweepReporter
from runner.jobs.executor import Executor
from runner.jobs.queue import JobQueue
from runner.pausing import Pause
from runner.plugins.snapshot import Snapshot
from runner.results.folds import mean_and_spread
from runner.rundir.sweep_folder import Trial
from runner.sweep.checks import data_context, preset_of
from runner.sweep.study import Study
from runner.sweep.tasks import RunResult, TrainRun


class Coordinator(JobQueue[RunResult]):
    """Takes trials from `study`, runs them on `executor`, and records their results.

    Each process that works on a sweep has one. `command` is stored in the runs that it starts.
    """

    noun = "trial"
    reporter: SweepReporter

    def __init__(
        self, study: Study, sweep: Sweep, executor: Executor, reporter: SweepReporter, pause: Pause, command: list[str]
    ) -> None:
        super().__init__(executor, reporter, pause, study.folder.guard)
        self.study, self.sweep, self.command = study, sweep, command
        self.folder, self.record = study.folder, study.record
        self.plugins = Snapshot.read(self.folder.source).as_listed(self.folder.source.name)
        self._trials: dict[int, Trial] = {}  # that are running here

    def run(self) -> None:
        """Run trials until the sweep is finished, or is paused and every run has saved its work."""
        self.drain()
        while not (self.pause.is_urgent() or self.study.is_finished()):
            # Stay, to take over the trials of a coordinator that dies, and to end with the full result.
            self.reporter.note("Waiting for trials that other processes are running. Ctrl-C leaves them to it.")
            self.executor.keep_ready(0)
            self.collect()
            self.drain()

    def take(self) -> int | None:
        if trial := self.study.take():
            self._trials[trial.number] = trial
            return trial.number
        return None

    def submit(self, number: int) -> Future[RunResult]:
        trial = self._trials[number]
        record, index = self.record, len(trial.values)
        name = f"{record.name}-{trial.number:03d}"
        settings: dict[str, object] = {} if self.sweep.names_its_runs else {"name": name}
        settings |= {"seed": record.seeds[index]} if record.seeds else {}
        # Only a trial's first seed can be pruned: after that, its mean needs the others in full.
        task = TrainRun(
            self.document_at(trial.parameters, settings),
            self.folder.runs(trial.number, record.seeds)[index],
            record.objective,
            record.prune and index == 0,
            self.command,
            data_context(record),
        )
        return self.executor.submit(task, partial(self.study.should_prune, trial))

    def ended(self, number: int, result: RunResult) -> None:
        trial = self._trials[number]
        if result.status != "paused":
            add_outcome(trial, result, len(self.record.seeds or [0]), self.record.is_to_target)
        if trial.status == "running":  # with its next seed
            self.start(number)
        else:
            self.study.finish(self._trials.pop(number))
            ledger = self.study.ledger
            is_best = ledger.best is not None and ledger.best.number == number
            self.reporter.finished(trial, is_best, f"{ledger.finished}/{self.study.total()}", self.record.objective)

    def lost(self, number: int, cause: str) -> None:
        self.ended(number, RunResult("failed", f"its process {cause}"))

    def refresh(self) -> None:
        self.reporter.refresh()

    def document_at(self, point: Point, settings: dict[str, object]) -> Document:
        """Return the config of a run at `point`, with further `settings` and the sweep's plugins and threads."""
        document, place = self.sweep.document_at(point | settings), Place(str(self.folder.shown), self.folder.path)
        document.kept_in = [self.folder.source]
        fixed = self.record.fixed | {
            "plugins": self.plugins,
            "training.threads": self.record.threads,
            "training.onednn": self.record.onednn,
        }
        if document.has("script"):
            fixed |= {"plugins": self.plugins[:-1], "script": self.plugins[-1]}
        fixed |= {f"model.{key}": value for key, value in self.record.resolved.get(preset_of(document), {}).items()}
        for key, value in (settings | fixed).items():
            assign(document, key, value, place)
        return document


def add_outcome(trial: Trial, outcome: RunResult, runs: int, is_to_target: bool) -> None:
    """Add the `outcome` of one run to `trial`, and finish the trial if that was its last of `runs`, or a failure.

    A mean needs every seed. If the objective `is_to_target`, though, a seed that diverges has only missed the target.
    """
    trial.values.append(outcome.value)
    trial.diverged_runs += outcome.status == "diverged"
    trial.steps += outcome.steps
    trial.seconds += outcome.seconds
    trial.reason = secrets.hide(outcome.reason) or trial.reason
    has_result = outcome.status == "completed" or (is_to_target and outcome.status == "diverged")
    if has_result and len(trial.values) < runs:
        return
    trial.value = mean_and_spread(trial.values)[0] if has_result or outcome.status == "pruned" else None
    trial.status = "completed" if has_result and trial.diverged_runs < runs else outcome.status
