"""The training loop."""

import math
from collections.abc import Generator
from typing import NamedTuple, TypeVar

from runner.display.live.reporter import Position
from runner.hooks.builtin.checkpoint import RecoverDivergence
from runner.hooks.context import Context
from runner.pausing import PausedError
from runner.rundir.checkpoints import Checkpoint
from runner.rundir.run_record import Status
from runner.training.checkpointer import DivergedError
from runner.training.services import Services
from runner.training.setup import Experiment
from runner.training.state import Stop, TrainState
from runner.training.steps.stepper import Stepper
from runner.training.validation import Validator


class Turn(NamedTuple):
    """What the loop hands to code that takes the steps itself."""

    state: TrainState
    context: Context


Result = TypeVar("Result")
# For a driven trainer, the loop yields twice a step: to be sent whether there is one, and whether it was taken.
Turns = Generator[Turn, bool | None, Result]


class Loop:
    """Trains until the run ends or pauses. `_train` is the list of what happens, in order."""

    def __init__(self, experiment: Experiment, services: Services) -> None:
        self.settings = experiment.config.training
        self.engine, self.hooks, self.checkpointer = services.engine, services.hooks, services.checkpointer
        self.log, self.reporter = services.log, services.reporter
        self.clock, self.pause, self.usage = services.clock, services.pause, services.usage
        self.stepper = Stepper(experiment, services)
        self.validator = Validator(services, experiment.data.splits, self.settings)
        self.recovery = self.hooks.find(RecoverDivergence)
        self._is_step_new = True  # if not, the hooks that count steps have had it

    def run(self, state: TrainState, checkpoint: Checkpoint | None) -> Turns[Status]:
        """Train from the checkpoint, or from the start, and return how it ended."""
        self._start(state, checkpoint)
        while True:
            try:
                return (yield from self._train_or_pause(state))
            except DivergedError as error:
                if not self._recover(state, error):
                    self._record_divergence(error)
                    return "diverged"

    def _train(self, state: TrainState) -> Turns[Stop]:
        """Repeat the stages until the run ends.

        The stage is part of a checkpoint, so a run that paused inside a validation goes on from there.
        """
        progress = state.progress
        while progress.stage or not progress.stop:
            if progress.stage is None:
                yield from self._train_steps(state)
            if progress.enter("record"):
                self._record_steps(state)
            if progress.enter("validate") and self._validation_is_due(state):
                self.validator.validate(state)
            if progress.enter("hooks"):
                self._trigger_hooks(state)
            # A run that stops between validations gets a last one, so that its final weights can be the best.
            if progress.enter("validate_last") and progress.stop and progress.validated_step < state.step:
                self.validator.validate(state)
            if progress.enter("conclude") and progress.row is not None:
                self.validator.conclude(state)
            if progress.stop is None and self._at_limit(state):
                progress.stop = Stop("completed")
            progress.stage = None
            self.usage.sample_if_due(state.step)
            self.checkpointer.save_if_due(state)
            if self.reporter.wants_position():
                self._show_position(state)
        self._show_position(state, final=True)
        self.validator.finish(state)
        return progress.stop

    def _start(self, state: TrainState, checkpoint: Checkpoint | None) -> None:
        self.hooks.call("setup")
        if checkpoint:
            self.checkpointer.restore(state, checkpoint)
            self.checkpointer.writer.prune(checkpoint)
            if self.engine.is_driven and state.progress.stop and state.progress.stop.status == "completed":
                state.progress.stop = None  # only the driver knows whether there is more by now
        else:
            state.progress.changes_applied = len(self.log.record.changes)
        self.stepper.warn_of_late_unfreezing()
        self.hooks.call("before_train")
        self.hooks.media.start_at(state.step)
        self.hooks.get_state()  # a state that can't be saved should fail now, not after an epoch
        self.clock.start_at(state.progress.seconds)
        if self.recovery and not checkpoint:
            self._save_fallback(state)

    def _train_or_pause(self, state: TrainState) -> Turns[Status]:
        try:
            stop = yield from self._train(state)
        except PausedError:
            self._show_position(state, final=True)
            self.reporter.stage("Saving")
            self.checkpointer.save(state, transient=True)
            return "paused"
        self.log.record.stop_reason, self.log.record.stopped_by = stop.reason, stop.hook
        return stop.status

    def _train_steps(self, state: TrainState) -> Turns[None]:
        """Run one compiled call, unless a hook stops the run just before it."""
        progress = state.progress
        self.checkpointer.writer.check()
        has_more = (yield Turn(state, self.hooks.context)) if self.engine.is_driven else True
        if not has_more or self._at_limit(state):  # as after a resume that raised no limit
            progress.stop = Stop("completed")
        elif self.pause.is_due(state.step):
            raise PausedError
        elif not progress.epoch_begun:
            self.stepper.begin_epoch(state)
        if progress.stop is None:
            self.hooks.call("before_step")
        if progress.stop is None:
            if self.engine.is_driven and not (yield Turn(state, self.hooks.context)):
                self._end_epoch_late(state)
                return
            self.stepper.train(state)
            self._is_step_new = True
        progress.stage = "validate_last" if progress.stop else "record"

    def _end_epoch_late(self, state: TrainState) -> None:
        """The data has run out, which Keras finds only as it starts a step. The last one is recorded already."""
        progress, self._is_step_new = state.progress, False
        progress.stage = "validate" if progress.batch else "validate_last"  # an epoch without a step gets no row
        progress.end_epoch()

    def _record_steps(self, state: TrainState) -> None:
        """Give the steps' values to the hooks and the log."""
        progress = state.progress
        if self.hooks.overriding("after_step"):
            self.hooks.call("after_step", state.observations.last_step())
        if progress.epoch_just_ended or any(_falls_on(state.step, period) for period in self.stepper.periods):
            self.hooks.deliver_observations()
        if _falls_on(state.step, self.settings.log_every_steps):
            means, progress.since_log = self.engine.training_metrics(progress.since_log, stateful=False), {}
            self.log.write_metrics("training", state, means)

    def _validation_is_due(self, state: TrainState) -> bool:
        every = self.settings.validate_every_steps
        on_cadence = _falls_on(state.step, every) if every else state.progress.epoch_just_ended
        return bool(on_cadence) or self._at_limit(state) or state.progress.validating

    def _trigger_hooks(self, state: TrainState) -> None:
        ended = state.progress.epoch_just_ended
        step = state.step if self._is_step_new else None
        self.hooks.call("trigger", where=lambda hook: hook.cadence.unit == "call" or hook.cadence.is_due(step, ended))
        if ended:
            self.hooks.call("after_epoch")

    def _at_limit(self, state: TrainState) -> bool:
        epochs, steps = self.settings.epochs or math.inf, self.settings.steps or math.inf
        return not self.engine.is_driven and (state.progress.epochs_completed >= epochs or state.step >= steps)

    def _recover(self, state: TrainState, error: DivergedError) -> bool:
        """Go back to the last regular checkpoint with a lower rate, if `recover_divergence` allows another try."""
        tries, fallbacks = state.progress.recoveries + 1, state.progress.fallback_steps
        if not self.recovery or tries > self.recovery.retries or not fallbacks:
            return False
        checkpoint = self.checkpointer.load(fallbacks[0])
        if checkpoint is None:
            return False
        seconds = self.clock.seconds
        self.checkpointer.remove_after(checkpoint.step)
        self.checkpointer.restore(state, checkpoint)
        self.hooks.media.start_at(state.step)
        self.stepper.replay.forget()
        self.reporter.rewind(checkpoint.step)
        self.clock.start_at(seconds)
        state.progress.recoveries = tries
        old, new = state.stats.decay_learning_rate(self.recovery.factor)
        self.log.write_rate_change(state, old, new, f"{error}; back to step {checkpoint.step}, ")
        self._save_fallback(state)
        return True

    def _record_divergence(self, error: DivergedError) -> None:
        record = self.log.record
        self.reporter.stage("Looking for the cause of the divergence")
        record.stop_reason, details = self.stepper.replay.explain(error)
        record.diverged_at = error.step
        self.log.folder.log.append("divergence", {"step": error.step} | details)

    def _save_fallback(self, state: TrainState) -> None:
        state.progress.wanted_save = "regular"
        self.checkpointer.save(state)

    def _show_position(self, state: TrainState, final: bool = False) -> None:
        progress = state.progress
        position = Position(
            step=state.step,
            epoch=progress.epoch,
            total_steps=self.settings.total_steps(progress.epoch_length),
            seconds=self.clock.seconds,
            examples=state.examples,
            learning_rate=state.stats.learning_rate,
            means=self.engine.training_metrics(progress.since_validation, stateful=False),
            gauges=list(self.hooks.gauges()),
            final=final,
            usage=self.usage.latest,
        )
        self.reporter.advance(position)


def _falls_on(step: int, period: int | None) -> bool:
    return period is not None and step % period == 0
