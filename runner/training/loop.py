"""The training loop."""

import math
import time

from runner.display.live.reporter import Position
from runner.engine.call_length import CallLength
from runner.engine.step_results import StepResults
from runner.hooks.builtin.recover_divergence import RecoverDivergence
from runner.pausing import Pause, PausedError
from runner.rundir.checkpoints import Checkpoint
from runner.rundir.folder import Status
from runner.training.boundary import Boundary
from runner.training.progress import Stop
from runner.training.state import DivergedError, RunState


class Loop:
    def __init__(self, state: RunState, pause: Pause) -> None:
        self.state = state
        self.pause = pause
        self.boundary = Boundary(state, pause)
        hooks = state.hooks
        step_by_step = hooks.using("before_step") or hooks.using("after_step")
        self.pace = CallLength(1 if step_by_step else int(state.experiment.config.training.steps_per_call))
        self.is_observed = bool(hooks.using("observe") or hooks.using("after_step"))
        self.recovery = hooks.find(RecoverDivergence)
        self.feed_is_placed = False
        self.examples = 0

    def run(self, checkpoint: Checkpoint | None) -> Status:
        """Train from the checkpoint, or from the start, until the run ends or pauses."""
        state = self.state
        state.hooks.call("setup", state)
        if checkpoint:
            state.restore(checkpoint)
            state.saver.prune(checkpoint)
        else:
            state.progress.changes_applied = len(state.record.changes)
        state.hooks.call("before_train", state)
        state.hooks.states()  # a state that can't be saved should fail now, not after an epoch
        state.clock.start_at(state.progress.seconds)
        if self.recovery and not checkpoint:
            state.request_checkpoint()
            state.save(transient=False)
        while True:
            try:
                return self._train_and_test()
            except DivergedError as error:
                if not self._recover(error):
                    state.record.stop_reason, state.record.diverged_at = str(error), error.step
                    return "diverged"

    def _train_and_test(self) -> Status:
        state = self.state
        try:
            self.boundary.finish()
            while state.progress.stop is None:
                self._advance()
                self.boundary.finish()
                if state.reporter.wants_position():
                    self._show_position()
            self._show_position(final=True)
            self._test()
        except PausedError:
            self._show_position(final=True)
            state.reporter.stage("Saving")
            state.save(transient=True)
            return "paused"
        state.record.stop_reason, state.record.stopped_by = state.progress.stop.reason, state.progress.stop.hook
        return state.progress.stop.status

    def _advance(self) -> None:
        """One compiled call, and what leads up to it."""
        state, progress = self.state, self.state.progress
        state.saver.check()
        if self.boundary.at_limit():  # as after a resume that raised no limit
            progress.stop = Stop("completed")
        elif self.pause.is_due(state.global_step):
            raise PausedError
        elif not progress.epoch_begun:
            progress.epoch_begun = True
            state.hooks.call("before_epoch", state)
        if progress.stop is None:
            state.hooks.call("before_step", state)
        if progress.stop is None:
            self._train()
        progress.stage = "validate_last" if progress.stop else "record"

    def _train(self) -> None:
        state, progress = self.state, self.state.progress
        step = state.global_step
        count = min(
            self.pace.steps, self.boundary.steps_until_due(), (progress.epoch_length or math.inf) - progress.batch
        )
        rates = [state.stats.rate_at(each) for each in range(step, step + max(1, int(count)))]
        if not self.feed_is_placed:
            with state.clock.spending("waiting for data"):
                state.engine.seek(progress.epochs_completed + 1, progress.batch)
            self.feed_is_placed = True
        with state.clock.spending("steps"):
            started, waited = time.perf_counter(), state.engine.feed.waited
            readings = state.engine.train(rates)
            self.pace.update(len(readings), time.perf_counter() - started)
        state.clock.move(state.engine.feed.waited - waited, "steps", "waiting for data")
        if not readings.finite:
            loss_is_finite = math.isfinite(readings.totals["loss"][-1])
            raise DivergedError("a weight" if loss_is_finite else "the loss", step + len(readings))
        self._book(readings, rates)

    def _book(self, readings: StepResults, rates: list[float]) -> None:
        state, progress = self.state, self.state.progress
        state.stats.global_step += len(readings)
        progress.batch += len(readings)
        progress.last_rate = rates[len(readings) - 1]
        self.examples += int(readings.rows.sum())
        readings.add_to(progress.since_validation)
        if self.boundary.training.log_every_steps:
            readings.add_to(progress.since_log)
        if self.is_observed:
            state.observations.add(readings, state.global_step, rates)
        if state.engine.feed.exhausted:
            progress.epochs_completed += 1
            progress.epoch_length, progress.batch = progress.batch, 0
            progress.epoch_begun = self.feed_is_placed = False

    def _recover(self, error: DivergedError) -> bool:
        state = self.state
        tries = state.progress.recoveries + 1
        if not self.recovery or tries > self.recovery.retries or not state.progress.fallback_steps:
            return False
        checkpoint = state.load_checkpoint(state.progress.fallback_steps[0])
        if checkpoint is None:
            return False
        seconds = state.seconds
        store = state.folder.checkpoints
        store.remove([step for step in store.steps() if step > checkpoint.step])
        state.restore(checkpoint)
        state.reporter.rewind(checkpoint.step)
        state.clock.start_at(seconds)
        state.progress.recoveries = tries
        self.feed_is_placed = False
        old, new = state.stats.decay_learning_rate(self.recovery.factor)
        state.report(f"{error}; back to step {checkpoint.step}, learning rate {old:.3g} → {new:.3g}")
        state.request_checkpoint()
        state.save(transient=False)
        return True

    def _test(self) -> None:
        """Score the best checkpoint. Afterwards the model holds the last weights again."""
        state = self.state
        if "test" not in state.experiment.data.splits:
            return
        state.reporter.stage("Testing")
        best_step = state.progress.best["step"] if state.progress.best else state.global_step
        best = state.load_checkpoint(best_step) if best_step != state.global_step else None
        last = state.engine.read_variables()
        state.split = "test"
        try:
            if best:
                state.engine.write_variables(best.arrays)
            self._score_test_split()
        finally:
            state.engine.write_variables(last)
            state.split = "train"
        state.record.test = {name.removeprefix("test_"): value for name, value in state.test.items()}
        state.record.test_step = best.step if best else state.global_step

    def _score_test_split(self) -> None:
        state = self.state
        state.hooks.call("before_validation", state)
        with state.clock.spending("validation"):
            scores = state.engine.evaluate("test", self.pause.is_urgent)
        if scores is None:
            raise PausedError
        state.test = {f"test_{name}": value for name, value in scores.items()} | state.test
        state.hooks.call("after_validation", state)

    def _show_position(self, final: bool = False) -> None:
        state, progress = self.state, self.state.progress
        position = Position(
            step=state.global_step,
            epoch=progress.epoch,
            total_steps=state.experiment.total_steps(progress.epoch_length),
            seconds=state.seconds,
            examples=self.examples,
            learning_rate=state.learning_rate,
            means=state.engine.means_only(progress.since_validation),
            gauges=list(state.hooks.gauges(state)),
            final=final,
        )
        state.reporter.advance(position)
