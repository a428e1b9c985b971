"""Writing checkpoints in the background, and deleting those that are no longer needed."""

import copy
from concurrent.futures import Future, ThreadPoolExecutor

from runner.rundir.checkpoints import Checkpoint
from runner.rundir.folder import RunFolder
from runner.rundir.training_stats import TrainingStats
from runner.training.state import Progress

_LARGE_BYTES = 250_000_000


class CheckpointWriter:
    """Writes one checkpoint at a time, in a thread. A failure is raised by the next `check`, `save` or `wait`.

    With `shares_memory`, the arrays are views of the variables, which TensorFlow copies if a step changes them
    meanwhile. So a large checkpoint is written before training goes on, and the model is never in memory twice.
    """

    def __init__(self, folder: RunFolder, keep: int, shares_memory: bool) -> None:
        self.folder = folder
        self.keep = keep
        self._shares_memory = shares_memory
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._pending: Future[None] | None = None

    def save(self, checkpoint: Checkpoint, stats: TrainingStats) -> None:
        """Start writing, once the previous checkpoint is on disk."""
        self.wait()
        size = sum(array.nbytes for group in checkpoint.arrays.values() for array in group)
        if self._shares_memory and size > _LARGE_BYTES:
            self._write(checkpoint, stats)
        else:
            self._pending = self._writer.submit(self._write, checkpoint, copy.copy(stats))

    def check(self) -> None:
        """Raise an error if the folder is gone or a write has failed, without waiting for one under way."""
        self.folder.guard.check()
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        """Return once all is written."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        """End the thread."""
        self._writer.shutdown()

    def prune(self, newest: Checkpoint) -> None:
        """Delete what the newest checkpoint no longer needs. It alone decides, so a resume can finish after a kill."""
        store, progress = self.folder.checkpoints, Progress.from_json(newest.state["progress"])
        steps = store.steps()
        latest = [step for step in steps if step not in newest.state["outdated"]][-self.keep :]
        store.remove(set(steps) - {*latest, *progress.best_steps(), *progress.fallback_steps, newest.step})

    def _write(self, checkpoint: Checkpoint, stats: TrainingStats) -> None:
        self.folder.log.sync()  # the checkpoint holds its length
        self.folder.checkpoints.save(checkpoint)
        with self.folder.guard.writing(self.folder.stats_file):
            stats.save(self.folder.stats_file)
        self.prune(checkpoint)
