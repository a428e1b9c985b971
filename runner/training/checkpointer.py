"""Saving a run's state as a checkpoint in the background, restoring it, and deleting those that are outdated."""

import copy
from concurrent.futures import Future, ThreadPoolExecutor

from runner.aliases import JsonObject
from runner.hooks.builtin.checkpoint import CheckpointPolicy
from runner.rundir.checkpoints import FROZEN, Checkpoint, DamagedCheckpointError, needed_steps
from runner.rundir.folder import RunFolder
from runner.rundir.training_stats import TrainingStats
from runner.training.hooks.runner import HookRunner
from runner.training.resume.changes import apply_changes
from runner.training.run_log import RunLog
from runner.training.setup import Experiment
from runner.training.state import Progress, Stage, TrainState

_LARGE_BYTES = 250_000_000


class DivergedError(Exception):
    """The loss or a weight is no longer finite."""

    def __init__(self, what: str, step: int, in_step: bool = False) -> None:
        super().__init__(f"{what} became non-finite at step {step}")
        self.step = step
        self.in_step = in_step  # found by that step, and not only when saving


class Checkpointer:
    """Knows what goes into a checkpoint, and when one is due."""

    def __init__(self, experiment: Experiment, hooks: HookRunner, log: RunLog) -> None:
        self._rates, self._engine, self._clock = experiment.rates, experiment.engine, experiment.clock
        self._hooks, self._log, self._folder = hooks, log, log.folder
        self._policy = hooks.find(CheckpointPolicy) or CheckpointPolicy()
        self.writer = CheckpointWriter(log.folder, self._policy.keep, shares_memory=not self._engine.info.accelerators)
        self._saved_at: tuple[int, Stage | None] | None = None

    @property
    def saved_step(self) -> int | None:
        """The step of the checkpoint that was last saved or restored."""
        return self._saved_at[0] if self._saved_at else None

    def save_if_due(self, state: TrainState) -> None:
        """Save if a hook or a new best has asked for it, if the run is ending, or if the last save is long ago."""
        progress = state.progress
        if progress.wanted_save or progress.stop:
            self.save(state)
        elif self._clock.seconds - progress.seconds >= self._policy.every_seconds:
            self.save(state, transient=True)

    def save(self, state: TrainState, transient: bool = False) -> None:
        """Start writing a checkpoint of the current step.

        A transient one, made for a pause or by the clock, is one that an uninterrupted run might not have. So the next
        ordinary checkpoint replaces it, and every run ends with the same ones.
        """
        progress = state.progress
        if transient and self._saved_at == (state.step, progress.stage):
            return
        with self._clock.spending("checkpoints"):
            arrays = self._engine.get_state()
            if not self._engine.weights_are_finite(arrays):
                raise DivergedError("a weight", state.step)
            outdated = self._note_save(progress, state.step, transient)
            hooks, hook_arrays = self._hooks.get_state()
            saved = self._to_json(state) | {"hooks": hooks, "outdated": outdated}
            if frozen := self._engine.frozen_positions():
                saved[FROZEN] = frozen
            arrays |= hook_arrays
            self.writer.save(Checkpoint(state.step, saved, arrays | state.observations.to_arrays()), state.stats)
            self._saved_at = (state.step, progress.stage)

    def restore(self, state: TrainState, checkpoint: Checkpoint) -> None:
        """Put the variables, the state, the hooks and the log back as they were, and apply changed settings.

        The checkpoint's arrays can't be used afterwards.
        """
        saved = checkpoint.state
        self._engine.set_state(checkpoint.arrays)
        state.stats.restore(saved["stats"])
        state.stats.peak_rate = saved["peak_rate"]
        state.progress = Progress.from_json(saved["progress"])
        state.observations.load(checkpoint.arrays)
        self._folder.log.cut_back(saved["log_length"])
        self._clock.start_at(state.progress.seconds)
        self._hooks.set_state(saved["hooks"], checkpoint.arrays)
        self._saved_at = (checkpoint.step, state.progress.stage)
        apply_changes(self._log.record.changes, self._rates, state.stats, state.progress)
        checkpoint.release()

    def load(self, step: int) -> Checkpoint | None:
        """Return one of this run's checkpoints or, with a warning, None if it is damaged."""
        self.writer.wait()
        try:
            return self._folder.checkpoints.load(step)
        except DamagedCheckpointError as error:
            self._log.reporter.warn(str(error))
            return None

    def remove_after(self, step: int) -> None:
        """Delete the checkpoints that are newer than a step."""
        store = self._folder.checkpoints
        store.remove([each for each in store.steps() if each > step])

    def _note_save(self, progress: Progress, step: int, transient: bool) -> list[int]:
        """Enter the new checkpoint into the progress, and return the steps of the transient ones that it replaces."""
        progress.seconds = self._clock.seconds
        if transient:
            progress.transient_steps = [*progress.transient_steps[-self._policy.keep :], step]
            return []
        outdated = [each for each in progress.transient_steps if each != step]
        if progress.wanted_save == "regular":
            progress.fallback_steps = [step, *progress.best_steps()]
        progress.transient_steps, progress.wanted_save = [], None
        return outdated

    def _to_json(self, state: TrainState) -> JsonObject:
        return {
            "stats": state.stats.state(),
            "peak_rate": state.stats.peak_rate,
            "progress": state.progress.to_json(),
            "log_length": self._folder.log.length(),
            "averages": self._engine.info.average_positions,
            "config": self._log.record.config,
            "environment": self._log.record.environment,
            "format_version": self._log.record.format_version,
        }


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
        store = self.folder.checkpoints
        steps = store.steps()
        latest = [step for step in steps if step not in newest.state["outdated"]][-self.keep :]
        store.remove(set(steps) - {*latest, *needed_steps(newest.state)})

    def _write(self, checkpoint: Checkpoint, stats: TrainingStats) -> None:
        self.folder.log.sync()  # the checkpoint holds its length
        self.folder.checkpoints.save(checkpoint)
        with self.folder.guard.writing(self.folder.stats_file):
            stats.save(self.folder.stats_file)
        self.prune(checkpoint)
