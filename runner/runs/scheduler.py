"""Keeping an executor busy with a run's folds, and recording how the run ended."""

import copy
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future

from runner.aliases import JsonObject
from runner.errors import RunnerError
from runner.jobs.executor import MOST_DEATHS, Executor, WorkerDiedError
from runner.jobs.worker import describe
from runner.results.folds import FINISHED, combined_digest, was_pruned
from runner.results.summary import Summary, summarize_if_begun
from runner.rundir.atomic import strict_json
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord
from runner.runs import blends
from runner.runs.tasks import ScoreMean, TrainFold
from runner.training.launch import Launch


def ends_the_run(fold: Summary | None) -> bool:
    """Whether a fold has ended in a way that makes the others pointless."""
    return fold is not None and (fold["status"] == "diverged" or was_pruned(fold["stopped_by"]))


class Scheduler:
    """Trains folds on `executor`. The caller holds the folder's lock, and catches signals."""

    def __init__(
        self, folder: RunFolder, record: RunRecord, executor: Executor, launch: Launch, task: Callable[[int], TrainFold]
    ) -> None:
        self.folder, self.record, self.executor, self.task = folder, record, executor, task
        self.launch, self.reporter, self.pause = launch, launch.reporter, launch.pause
        self.hooks = [(hook, copy.deepcopy(hook.state_dict())) for hook in launch.hooks]
        self.summaries = dict(enumerate(map(_summary, folder.members(record)), start=1))
        self.running: dict[Future[None], int] = {}
        self.deaths: Counter[int] = Counter()
        self.error: Exception | None = None
        self.is_pointless = False
        executor.on_progress = self._show

    def run(self, numbers: list[int]) -> None:
        """Train the folds with these numbers, score the mean if all have finished, and record the status."""
        try:
            self._train(deque(numbers))
            self._conclude()
        except Exception as error:
            if self.folder.guard.is_in_place():  # its path may be another run's by now
                self.record.status, self.record.stop_reason = "failed", describe(error)[:500]
                self.folder.write_record(self.record)
            raise

    def _train(self, waiting: deque[int]) -> None:
        self._show()
        while (waiting or self.running) and not self._must_stop():
            while waiting and len(self.running) < self.executor.size:
                self._submit(waiting.popleft())
            self._collect()
        if self.running:
            self.reporter.stage("Pausing")
            self.executor.pause()
        while self.running:
            self._collect()
        self._show()
        if self.error:
            raise self.error

    def _must_stop(self) -> bool:
        return self.pause.is_urgent() or self.error is not None or self.is_pointless

    def _submit(self, number: int) -> None:
        for hook, state in self.hooks:  # a script's hooks serve every fold, and begin each as they were given
            hook.load_state_dict(copy.deepcopy(state))
        self.running[self.executor.submit(self.task(number))] = number

    def _collect(self) -> None:
        self.executor.poll()
        self.folder.guard.check()
        for future in [each for each in self.running if each.done()]:
            number = self.running.pop(future)
            self.summaries[number] = _summary(self.folder.fold(number))
            try:
                future.result()
            except WorkerDiedError as error:
                self._record_death(number, str(error))
            except Exception as error:
                self.error = self.error or error
            else:
                self.is_pointless |= ends_the_run(self.summaries[number])
                self.reporter.fold_ended(number, self.summaries[number] or {})
        if self.reporter.wants_position():
            self._show()

    def _record_death(self, number: int, cause: str) -> None:
        self.deaths[number] += 1
        if self._must_stop():
            return
        if self.deaths[number] < MOST_DEATHS:
            self.reporter.warn(f"The process of fold {number} {cause}. A new one resumes the fold.")
            self._submit(number)
        else:
            fix = f"If memory ran out, go on with fewer at a time: runner resume {self.folder.shown} --jobs 1"
            self.error = RunnerError(f"The process of fold {number} {cause}. {fix}")

    def _show(self) -> None:
        self.summaries |= {number: _summary(self.folder.fold(number)) for number in self.running.values()}
        self.reporter.show_folds(list(self.summaries.values()))

    def _conclude(self) -> None:
        record, folds = self.record, self.summaries
        mean: JsonObject | None = None
        if ended := next((number for number, fold in folds.items() if ends_the_run(fold)), None):
            self._end_as(ended, f"fold {ended}: ")
            mean = {"test": None}
        elif all(fold and fold["status"] in FINISHED for fold in folds.values()):
            mean = self._score_mean()
            stopped = [number for number, fold in folds.items() if fold and fold["status"] == "stopped"]
            self._end_as(stopped[0] if stopped else 1, f"{len(stopped)} of {len(folds)} folds stopped; the first: ")
        if mean is None:
            record.status, record.stop_reason, record.stopped_by = "paused", None, None
        elif mean:
            mean["weights_sha256"] = combined_digest(list(folds.values()))
            self.folder.write_file(self.folder.mean_file, strict_json(mean, indent=2).encode())
        self.folder.write_record(record)

    def _score_mean(self) -> JsonObject | None:
        """Return the results to store, or None after a request to pause. A blend stores its own."""
        if self.record.config.get("blend"):
            return {} if blends.blend(self.folder, self.executor, self.launch) else None
        self.reporter.stage("Scoring the folds' mean")
        return self.executor.call(ScoreMean(self.folder), "scoring the folds' mean", self.pause.is_urgent)

    def _end_as(self, number: int, prefix: str) -> None:
        """Give the run the status of one of its folds."""
        record, fold = self.record, self.summaries[number] or {}
        record.status, record.stopped_by, record.diverged_at = fold["status"], fold["stopped_by"], fold["diverged_at"]
        record.stop_reason = fold["stop_reason"] and prefix + fold["stop_reason"]


def _summary(fold: RunFolder) -> Summary | None:
    try:
        return summarize_if_begun(fold)
    except RunnerError:  # a damaged run.json, which the fold's own resume restores
        return None
