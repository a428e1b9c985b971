"""What happens after a compiled call, always in one order: record, validate, compare, hooks, rules, checkpoint."""

from collections.abc import Callable

from runner.pausing import Pause, PausedError
from runner.training.progress import Stage, Stop
from runner.training.state import RunState


class Boundary:
    """The stage is part of the checkpoint, so that a long validation can be paused."""

    def __init__(self, state: RunState, pause: Pause) -> None:
        self.state = state
        self.pause = pause
        self.training = state.experiment.config.training
        periods = (self.training.validate_every_steps, self.training.log_every_steps, state.engine.steps_worth_holding)
        self.periods = [*filter(None, periods), *state.hooks.step_cadences()]
        self.stages: dict[Stage, Callable[[], None]] = {
            "record": self._record,
            "validate": self._validate_if_due,
            "hooks": self._run_hooks,
            "validate_last": self._validate_if_ending,
            "conclude": self._conclude,
        }

    def steps_until_due(self) -> int:
        """A call must end where something is to happen."""
        step = self.state.global_step
        ends = (limit - step for limit in (self.training.steps, self.pause.at_step) if limit and limit > step)
        return min([*ends, *(period - step % period for period in self.periods)])

    def at_limit(self) -> bool:
        epochs, steps = self.training.epochs, self.training.steps
        return bool((epochs and self.state.epochs_completed >= epochs) or (steps and self.state.global_step >= steps))

    def finish(self) -> None:
        """Go through the stages that are left at this step."""
        progress = self.state.progress
        if progress.stage is None:
            return
        names = list(self.stages)
        for stage in names[names.index(progress.stage) :]:
            progress.stage = stage
            self.stages[stage]()
        progress.stage = None
        if progress.wanted_save or progress.stop:
            self.state.save(transient=False)
        elif self.state.seconds - self.state.saved_seconds >= self.state.policy.every_seconds:
            self.state.save(transient=True)

    def _falls_on(self, period: int | None) -> bool:
        return period is not None and self.state.global_step % period == 0

    def _record(self) -> None:
        state, progress = self.state, self.state.progress
        if state.hooks.using("after_step"):
            state.hooks.call("after_step", state, state.observations.last_step())
        if progress.epoch_just_ended or any(map(self._falls_on, self.periods)):
            state.deliver_observations()
        if self._falls_on(self.training.log_every_steps):
            means, progress.since_log = state.engine.means_only(progress.since_log), {}
            state.write("training", self._stamped(means))

    def _validate_if_due(self) -> None:
        every = self.training.validate_every_steps
        is_due = self._falls_on(every) if every else self.state.progress.epoch_just_ended
        if is_due or self.at_limit() or self.state.progress.validating:
            self._validate()

    def _run_hooks(self) -> None:
        state, ended = self.state, self.state.progress.epoch_just_ended
        state.hooks.call(
            "trigger",
            state,
            where=lambda hook: hook.cadence.unit == "call" or hook.cadence.is_due(state.global_step, ended),
        )
        if ended:
            state.hooks.call("after_epoch", state)

    def _validate_if_ending(self) -> None:
        """A run that stops between validations gets a last one, so that its final weights can be the best."""
        if self.state.progress.stop and self.state.progress.validated_step < self.state.global_step:
            self._validate()

    def _validate(self) -> None:
        state, progress = self.state, self.state.progress
        has_split = "validation" in state.experiment.data.splits
        state.deliver_observations()
        scores = self._score() if has_split else {}
        progress.row = state.engine.training_metrics(progress.since_validation) | scores
        progress.validated_step, progress.since_validation = state.global_step, {}
        state.engine.reset_training_metrics()
        if state.stats.compare_training_loss(progress.row.get("loss", float("nan"))):
            progress.best_training_step = state.global_step
            progress.wanted_save = progress.wanted_save or "best"
        self._compare_monitor(progress.row)
        if has_split:
            state.hooks.call("after_validation", state)
        state.split = "train"

    def _score(self) -> dict[str, float]:
        state, progress = self.state, self.state.progress
        state.split = "validation"
        if not progress.validating:
            progress.validating = True
            state.hooks.call("before_validation", state)
        with state.clock.spending("validation"):
            scores = state.engine.evaluate("validation", self.pause.is_urgent)
        if scores is None:
            raise PausedError
        progress.validating = False
        return {f"val_{name}": value for name, value in scores.items()}

    def _compare_monitor(self, values: dict[str, float]) -> None:
        state, progress = self.state, self.state.progress
        if progress.monitor_compared or state.monitor not in values:
            return
        progress.monitor_compared = True
        if state.stats.compare_validation_metric(values[state.monitor]):
            progress.best = {"value": values[state.monitor], "epoch": progress.epoch, "step": state.global_step}
            progress.wanted_save = progress.wanted_save or "best"

    def _conclude(self) -> None:
        """The rules come after the other hooks, whatever the order in the config, so they see what those logged."""
        state, progress = self.state, self.state.progress
        if progress.row is not None:
            self._compare_monitor(progress.logged)
            state.hooks.call("trigger", state, where=lambda hook: hook.cadence.unit == "validation")
            self._write_row()
        if progress.stop is None and self.at_limit():
            progress.stop = Stop("completed")

    def _write_row(self) -> None:
        state, progress = self.state, self.state.progress
        self._compare_monitor(progress.logged)
        if not progress.monitor_compared and progress.best is None:
            state.reporter.warn(
                f"No hook has logged the monitor {state.monitor!r} yet, so there is no best checkpoint."
            )
        values = dict(state.fresh_metrics)
        progress.latest |= values
        progress.row, progress.logged, progress.monitor_compared = None, {}, False
        row = self._stamped(values)
        state.write("validation", row)
        state.reporter.validated(row, progress.best)

    def _stamped(self, values: dict[str, float]) -> dict[str, object]:
        state, progress = self.state, self.state.progress
        after = {"learning_rate": progress.last_rate, "seconds": round(state.seconds, 4)}
        return {"epoch": progress.epoch, "step": state.global_step, **values, **after}
