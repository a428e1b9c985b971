"""Training the steps of one compiled call, and entering their results into the state."""

import math
import time

import numpy as np

from runner.engine.step_results import CallLength, Rates, StepResults
from runner.hooks.builtin.profile import Profile
from runner.hooks.builtin.unfreeze import Unfreeze
from runner.training.checkpointer import DivergedError
from runner.training.hooks.setup import of_kind
from runner.training.services import Services
from runner.training.setup import Experiment
from runner.training.state import TrainState
from runner.training.steps.divergence import Call, Replay


class Stepper:
    """Chooses each call's length and rates, and makes the call."""

    def __init__(self, experiment: Experiment, services: Services) -> None:
        self.settings = settings = experiment.config.training
        self.engine, self.hooks, self.log = services.engine, services.hooks, services.log
        self.clock, self.pause, self.rates = services.clock, services.pause, experiment.rates
        self.replay = Replay(self.engine, services.checkpointer, experiment.data.source.row_labels)
        self._first_pass = 1 + experiment.data.passes_before - settings.initial_epoch
        self.unfreeze = of_kind(experiment.hooks, Unfreeze)
        self.profiled_bounds = [step for hook in of_kind(experiment.hooks, Profile).values() for step in hook.bounds]
        step_by_step = self.hooks.overriding("before_step") or self.hooks.overriding("after_step")
        self.call_length = CallLength(1 if step_by_step else settings.steps_per_call)
        periods = (settings.validate_every_steps, settings.log_every_steps, self.engine.info.max_pending_steps)
        self.periods = [*filter(None, periods), *self.hooks.step_cadences()]  # a call ends on a multiple of any

    def warn_of_late_unfreezing(self) -> None:
        """Warn of an `unfreeze` hook whose epoch the run won't reach. It isn't refused, as a resume may add epochs."""
        for label, hook in self.unfreeze.items():
            if hook.at_epoch > (self.settings.epochs or math.inf):
                self.log.reporter.warn(
                    f"The run ends before epoch {hook.at_epoch}, so {label} won't unfreeze anything."
                )

    def begin_epoch(self, state: TrainState) -> None:
        """Unfreeze the layers that are due, and tell the hooks."""
        state.progress.epoch_begun = True
        self._unfreeze_if_due(state)
        self.hooks.call("before_epoch")
        if self.hooks.run_user_code:
            self.replay.forget()

    def train(self, state: TrainState) -> None:
        """Train up to the next step at which anything is due, at most. Raises `DivergedError`."""
        rates = self.rates.for_call(state, self._steps_to_take(state))
        self._add_results(state, self._call_engine(state, rates), rates)

    def _unfreeze_if_due(self, state: TrainState) -> None:
        for label, hook in self.unfreeze.items():
            is_due = state.progress.epochs_completed + 1 >= hook.at_epoch
            if is_due and (parameters := self.engine.unfreeze(label)) is not None:
                self.log.write_event(state, f"unfroze {', '.join(hook.layers)}: {parameters:,} more parameters", label)
                self.replay.forget()

    def _steps_to_take(self, state: TrainState) -> int:
        """Return the length of the next call: it must end where anything is due."""
        step, progress = state.step, state.progress
        limits = (self.settings.steps, self.pause.at_step, *self.profiled_bounds)
        distances = [self.call_length.steps, *(limit - step for limit in limits if limit and limit > step)]
        distances += [period - step % period for period in self.periods]
        if progress.epoch_length:
            distances.append(progress.epoch_length - progress.batch)
        return max(1, min(distances))

    def _call_engine(self, state: TrainState, rates: Rates) -> StepResults:
        epoch = state.progress.epochs_completed + self._first_pass  # counts passes over the data
        with self.clock.spending("steps"):
            self.replay.before_call(state.step)
            started = time.perf_counter()
            results = self.engine.train(epoch, state.progress.batch, rates)
            self.call_length.update(len(results), time.perf_counter() - started)
        self.replay.after_call(Call(state.step, epoch, state.progress.batch, rates[: len(results)]))
        self.clock.move(results.waited, "steps", "waiting for data")
        if not results.finite:
            loss_is_finite = math.isfinite(results.totals["loss"][-1])
            raise DivergedError("a weight" if loss_is_finite else "the loss", state.step + len(results), in_step=True)
        return results

    def _add_results(self, state: TrainState, results: StepResults, asked: Rates) -> None:
        progress = state.progress
        state.stats.global_step += len(results)
        state.examples += int(results.rows.sum())
        progress.batch += len(results)
        rates, *others = np.reshape(asked[: len(results)], (len(results), -1)).T.tolist()
        if results.rates is not None:  # the optimizer has chosen them itself
            rates = results.rates
            state.stats.learning_rate = rates[-1]
        progress.last_rate = rates[-1]
        progress.other_rates = {name: each[-1] for name, each in zip(self.rates.columns, others, strict=True)}
        results.add_to(progress.since_validation)
        if self.settings.log_every_steps:
            results.add_to(progress.since_log)
        if self.hooks.overriding("observe") or self.hooks.overriding("after_step"):
            state.observations.add(results, state.step, rates)
        if results.epoch_ended:
            progress.end_epoch()
