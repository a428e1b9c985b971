"""Training a run's folds, and recording how the run ended."""

import copy
from collections.abc import Callable, Iterable

from runner.aliases import JsonObject
from runner.errors import RunnerError
from runner.jobs.executor import Executor
from runner.results.folds import FINISHED, combined_digest, was_pruned
from runner.results.summary import Summary, summarize_if_begun
from runner.rundir.atomic import strict_json
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord
from runner.runs import blends
from runner.runs.fold_queue import FoldQueue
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
        self.queue = FoldQueue(folder, executor, launch, self._fresh_task)
        executor.on_progress = self._show

    def run(self, numbers: list[int]) -> None:
        """Train the folds with these numbers, score the mean if all have finished, and record the status."""
        with self.folder.recording_failure(self.record):
            self._show()
            try:
                self.queue.run(numbers, self._note_end, self._refresh)
            finally:
                self._show(numbers)
            self._conclude()

    def _fresh_task(self, number: int) -> TrainFold:
        for hook, state in self.hooks:  # a script's hooks serve every fold, and begin each as they were given
            hook.load_state_dict(copy.deepcopy(state))
        return self.task(number)

    def _note_end(self, number: int) -> None:
        fold = self.summaries[number] = _summary(self.folder.fold(number))
        if ends_the_run(fold):
            self.queue.cancel()
        self.reporter.fold_ended(number, fold or {})

    def _refresh(self) -> None:
        if self.reporter.wants_position():
            self._show()

    def _show(self, stale: Iterable[int] = ()) -> None:
        numbers = (*self.queue.running.values(), *stale)
        self.summaries |= {number: _summary(self.folder.fold(number)) for number in numbers}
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
