"""Writing checkpoints behind the loop's back, and choosing which to keep."""

import copy
from concurrent.futures import Future, ThreadPoolExecutor

from runner.rundir.atomic import explaining_write_errors, sync
from runner.rundir.checkpoints import Checkpoint
from runner.rundir.folder import RunFolder
from runner.rundir.training_stats import TrainingStats
from runner.training.progress import Progress


class Saver:
    """One save at a time, in a thread. A failed one is raised by the next `check`, `save` or `wait`."""

    def __init__(self, folder: RunFolder, keep: int) -> None:
        self.folder = folder
        self.keep = keep
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._pending: Future[None] | None = None

    def save(self, checkpoint: Checkpoint, stats: TrainingStats) -> None:
        self.wait()
        self._pending = self._writer.submit(self._write, checkpoint, copy.copy(stats))

    def check(self) -> None:
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        self._writer.shutdown()

    def prune(self, newest: Checkpoint) -> None:
        """The checkpoint itself says what may go, so that a resume can finish a prune that a kill cut short."""
        store, progress = self.folder.checkpoints, Progress.from_json(newest.state["progress"])
        steps = store.steps()
        latest = [step for step in steps if step not in newest.state["outdated"]][-self.keep :]
        store.remove(set(steps) - {*latest, *progress.best_steps(), *progress.fallback_steps, newest.step})

    def _write(self, checkpoint: Checkpoint, stats: TrainingStats) -> None:
        with explaining_write_errors(self.folder.log.path):
            sync(self.folder.log.path)  # the checkpoint holds its length
        self.folder.checkpoints.save(checkpoint)
        stats.save(self.folder.stats_file)
        self.prune(checkpoint)
