"""Writing checkpoints in the background, and deleting those that are no longer needed."""

import copy
from concurrent.futures import Future, ThreadPoolExecutor

from runner.rundir.atomic import explaining_write_errors, sync
from runner.rundir.checkpoints import Checkpoint
from runner.rundir.folder import RunFolder
from runner.rundir.training_stats import TrainingStats
from runner.training.state import Progress


class CheckpointWriter:
    """Writes one checkpoint at a time, in a thread. A failure is raised by the next `check`, `save` or `wait`."""

    def __init__(self, folder: RunFolder, keep: int) -> None:
        self.folder = folder
        self.keep = keep
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._pending: Future[None] | None = None

    def save(self, checkpoint: Checkpoint, stats: TrainingStats) -> None:
        """Start writing, once the previous checkpoint is on disk."""
        self.wait()
        self._pending = self._writer.submit(self._write, checkpoint, copy.copy(stats))

    def check(self) -> None:
        """Raise the error of a write that has failed, without waiting for one under way."""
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
        with explaining_write_errors(self.folder.log.path):
            sync(self.folder.log.path)  # the checkpoint holds its length
        self.folder.checkpoints.save(checkpoint)
        stats.save(self.folder.stats_file)
        self.prune(checkpoint)
