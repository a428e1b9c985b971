"""Taking a stage through the ordinary loop while other code takes the steps."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress

from runner.hooks.context import Context
from runner.script.sequence import Slot
from runner.script.stage import opened
from runner.script.workload import Stage
from runner.training import running
from runner.training.loop import Turn
from runner.training.state import Progress


class Driver:
    """Opens a stage's folder, and hands it one step at a time. Hooks, checkpoints and pauses then work as ever."""

    def __init__(self, stage: Stage, slot: Slot) -> None:
        assert stage.driven
        self.trainer, self._stack = stage.driven, ExitStack()
        found = self._stack.enter_context(opened(stage, slot))
        self._training, self.trains, checkpoint = found.training, found.trains, found.training.checkpoint
        progress = Progress.from_json(checkpoint.state["progress"]) if checkpoint else Progress()
        self.began_at = (progress.epochs_completed, progress.batch)
        self.began_at_step, self.seed = checkpoint.step if checkpoint else 0, found.training.experiment.config.seed
        self._turns = running.turns(found.training, found.launch)
        self._turn: Turn | None = None
        self.has_ended = False
        self._rate = progress.last_rate or 0.0  # of the last step, against which a hook's change is measured
        self._advance(None)

    @property
    def status(self) -> str:
        """How the stage has ended, or else `running`."""
        return self._training.record.status

    @property
    def progress(self) -> Progress:
        """Where the stage stands."""
        assert self._turn
        return self._turn.state.progress

    @property
    def context(self) -> Context:
        """What hooks see."""
        assert self._turn
        return self._turn.context

    def begin_step(self) -> bool:
        """Return whether to take another step. If not, the stage has been paused or stopped, and is closed."""
        if not self.has_ended:
            self._advance(True)
        if not self.has_ended:
            self._follow_hooks()
            self._rate = self.trainer.rate
        return not self.has_ended

    def end_step(self, values: Mapping[str, float], rows: int, ends_epoch: bool) -> None:
        """Record the step that `begin_step` allowed."""
        trainer, record = self.trainer, self._training.record
        trainer.report(values, rows, self._rate, ends_epoch)
        if record.weight_names != trainer.info.weight_names:
            record.weight_names, record.parameters = trainer.info.weight_names, trainer.info.parameters
            self._training.folder.write_record(record)
        self._advance(True)

    def end_epoch(self) -> None:
        """Record that the epoch had no data left for the step that `begin_step` allowed."""
        self._advance(False)

    def finish(self) -> None:
        """End the stage as completed, unless it has ended otherwise."""
        if not self.has_ended:
            self._advance(False)

    def fail(self, error: BaseException) -> None:
        """End the stage for an error in the driver's own code, which the caller goes on to raise."""
        if not self.has_ended:
            self.has_ended = True
            with suppress(type(error)), self._stack:
                self._turns.throw(error)

    def _follow_hooks(self) -> None:
        """Pass a hook's change of the rate on to the optimizers, which may have been changed by hand as well.

        It comes just before a step, so that no checkpoint has it and a resume makes it once.
        """
        wanted = self.context.learning_rate
        if self.trainer.info.takes_rate and self._rate and self.context.global_step and wanted != self._rate:
            self.trainer.scale_rates(wanted / self._rate)

    def _advance(self, answer: bool | None) -> None:
        try:
            self._turn = self._turns.send(answer)
        except BaseException as error:
            self.has_ended = True
            if isinstance(error, StopIteration):
                self._stack.close()
                return
            with self._stack:
                raise
