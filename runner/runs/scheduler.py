"""Running a task for each of a run's folds, and recording how their training has ended the run."""

import copy
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from runner.aliases import JsonObject
from runner.errors import RunnerError
from runner.jobs.executor import Executor, Result, Task
from runner.jobs.queue import JobQueue
from runner.results.folds import combined_digest, was_pruned
from runner.results.summary import Summary, summarize_if_begun
from runner.rundir.atomic import strict_json
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import FINISHED, RunRecord
from runner.runs.tasks import TrainFold
from runner.training.launch import Launch


def ends_the_run(status: str, stopped_by: str | None) -> bool:
    """Whether a fold has ended in a way that makes the others pointless."""
    return status == "diverged" or was_pruned(stopped_by)


class FoldQueue(JobQueue[Result]):
    """Runs `task` for some of the folds in `folder`."""

    noun = "fold"

    def __init__(
        self, folder: RunFolder, executor: Executor, launch: Launch, task: Callable[[int], Task[Result]]
    ) -> None:
        super().__init__(executor, launch.reporter, launch.pause, folder.guard)
        self.folder, self._task = folder, task
        self._waiting: Iterator[int] = iter(())
        self._results: dict[int, Result] = {}

    def run(self, numbers: Iterable[int]) -> dict[int, Result]:
        """Return the results of those tasks that have ended."""
        self._waiting = iter(numbers)
        self.drain()
        return self._results

    def take(self) -> int | None:
        return next(self._waiting, None)

    def submit(self, number: int) -> Future[Result]:
        return self.executor.submit(self._task(number))

    def ended(self, number: int, result: Result) -> None:
        self._results[number] = result

    def lost(self, number: int, cause: str) -> None:
        fix = f"If memory ran out, go on with fewer at a time: runner resume {self.folder.shown} --jobs 1"
        raise RunnerError(f"The process of fold {number} {cause}. {fix}")


class Scheduler(FoldQueue[None]):
    """Trains the folds."""

    def __init__(
        self, folder: RunFolder, record: RunRecord, executor: Executor, launch: Launch, task: Callable[[int], TrainFold]
    ) -> None:
        super().__init__(folder, executor, launch, task)
        self.record, self._hooks = record, [(hook, copy.deepcopy(hook.state_dict())) for hook in launch.hooks]
        self._summaries = dict(enumerate(map(_summary, folder.members(record)), start=1))
        executor.on_progress = self._show

    def train(self, numbers: list[int], score: Callable[[], JsonObject | None]) -> None:
        """Train these folds and record the status. Once all finish, `score` gives the results, or None to pause."""
        with self.folder.recording_failure(self.record):
            self._show()
            self.run(numbers)
            self._record_end(score)

    def submit(self, number: int) -> Future[None]:
        for hook, state in self._hooks:  # a script's hooks serve every fold, and begin each as they were given
            hook.load_state_dict(copy.deepcopy(state))
        return super().submit(number)

    def ended(self, number: int, result: None) -> None:
        fold = self._summaries[number] = _summary(self.folder.fold(number))
        self.is_cancelled |= fold is not None and ends_the_run(fold["status"], fold["stopped_by"])
        self.reporter.fold_ended(number, fold or {})
        self.reporter.show_folds(list(self._summaries.values()))

    def refresh(self) -> None:
        if self.reporter.wants_position():
            self._show()

    def _show(self) -> None:
        self._summaries |= {number: _summary(self.folder.fold(number)) for number in self.running.values()}
        self.reporter.show_folds(list(self._summaries.values()))

    def _record_end(self, score: Callable[[], JsonObject | None]) -> None:
        record, folds = self.record, self._summaries
        ending = (number for number, fold in folds.items() if fold and ends_the_run(fold["status"], fold["stopped_by"]))
        mean: JsonObject | None = None
        if ended := next(ending, None):
            self._end_as(ended, f"fold {ended}: ")
            mean = {"test": None}
        elif all(fold and fold["status"] in FINISHED for fold in folds.values()):
            mean = score()
            stopped = [number for number, fold in folds.items() if fold and fold["status"] == "stopped"]
            self._end_as(stopped[0] if stopped else 1, f"{len(stopped)} of {len(folds)} folds stopped; the first: ")
        if mean is None:
            record.status, record.stop_reason, record.stopped_by = "paused", None, None
        elif mean:
            mean["weights_sha256"] = combined_digest(list(folds.values()))
            self.folder.write_file(self.folder.mean_file, strict_json(mean, indent=2).encode())
        self.folder.write_record(record)

    def _end_as(self, number: int, prefix: str) -> None:
        """Give the run the status of one of its folds."""
        record, fold = self.record, self._summaries[number] or {}
        record.status, record.stopped_by, record.diverged_at = fold["status"], fold["stopped_by"], fold["diverged_at"]
        record.stop_reason = fold["stop_reason"] and prefix + fold["stop_reason"]


def _summary(fold: RunFolder) -> Summary | None:
    try:
        return summarize_if_begun(fold)
    except RunnerError:  # a damaged run.json, which the fold's own resume restores
        return None
