"""Validations and the final test: scoring a split, tracking the best, and writing the row of the history."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack

from runner.config.schema import ResolvedTraining
from runner.config.values import NO_MONITOR
from runner.engine.step_results import EvaluationListener
from runner.pausing import PausedError
from runner.rundir.tensor_file import Arrays
from runner.training.postprocessing import PostprocessingFitter
from runner.training.services import Services
from runner.training.state import TrainState


class Validator:
    """Makes a row of the history in two parts, so that hooks can add to it in between."""

    def __init__(self, services: Services, splits: Collection[str], settings: ResolvedTraining) -> None:
        self._services, self._splits, self._settings, self._monitor = services, splits, settings, settings.monitor

    def validate(self, state: TrainState) -> None:
        """Begin a row: the training metrics since the last one and, if there is such a split, the validation's."""
        engine, hooks, progress = self._services.engine, self._services.hooks, state.progress
        is_scored = "validation" in self._splits and self._settings.validates_in(progress.epoch)
        hooks.deliver_observations()
        scores = self._score_validation(state) if is_scored else {}
        progress.row = engine.training_metrics(progress.since_validation) | scores
        progress.validated_step, progress.since_validation = state.step, {}
        engine.reset_metrics()
        if state.stats.compare_training_loss(progress.row.get("loss", float("nan"))) and self._monitor != NO_MONITOR:
            progress.best_training_step = state.step
            progress.wanted_save = progress.wanted_save or "best"
        self._compare_monitor(state, progress.row)
        if is_scored:
            hooks.call("after_validation")
        state.split = "train"

    def conclude(self, state: TrainState) -> None:
        """Trigger the rules, such as early stopping, and write the row. They come last, to see what hooks logged."""
        progress, reporter = state.progress, self._services.reporter
        self._compare_monitor(state, progress.logged)
        self._services.hooks.call("trigger", where=lambda hook: hook.cadence.unit == "validation")
        self._compare_monitor(state, progress.logged)
        is_expected = self._monitor != NO_MONITOR and self._settings.validates_in(progress.epoch)
        if is_expected and not progress.monitor_compared and progress.best is None:
            reporter.warn(f"No hook has logged the monitor {self._monitor!r} yet, so there is no best checkpoint.")
        values = progress.fresh_metrics
        progress.latest |= values
        progress.row, progress.logged, progress.monitor_compared = None, {}, False
        reporter.validated(self._services.log.write_metrics("validation", state, values), progress.best)

    def finish(self, state: TrainState) -> None:
        """Fit the best checkpoint's postprocessing, and score both on the test split, as far as the run has them.

        Afterwards the model has the last weights.
        """
        engine, hooks, has_test = self._services.engine, self._services.hooks, "test" in self._splits
        fitter = PostprocessingFitter(self._services, self._splits)
        if not has_test and not fitter.has_work:
            return
        self._services.reporter.stage("Testing" if has_test else "Predicting the validation split")
        best_step = state.progress.best["step"] if state.progress.best else state.step
        best = self._services.checkpointer.load(best_step) if best_step != state.step else None
        step = best.step if best else state.step
        with ExitStack() as undo:
            if best or hooks.overriding("before_validation") or hooks.overriding("after_validation"):
                undo.callback(engine.set_state, self._last_state(state))
            if best:
                engine.set_state(best.arrays)
            if fitted := fitter.fit(step):
                engine.postprocess(fitted.to_json())
            if has_test:
                self._test(state, step)

    def _test(self, state: TrainState, step: int) -> None:
        hooks, record = self._services.hooks, self._services.log.record
        state.split = "test"
        try:
            hooks.call("before_validation")
            state.test = self._score("test", "test_") | state.test
            hooks.call("after_validation")
        finally:
            state.split = "train"
        record.test = {name.removeprefix("test_"): value for name, value in state.test.items()}
        record.test_step = step

    def _last_state(self, state: TrainState) -> Arrays:
        """Return the variables' present values from the run's last checkpoint, which saves a copy in memory."""
        saved = self._services.checkpointer.load(state.step)
        return saved.arrays if saved else self._services.engine.get_state()

    def _score_validation(self, state: TrainState) -> dict[str, float]:
        state.split = "validation"
        if not state.progress.validating:  # otherwise the run was paused in the middle of this validation
            state.progress.validating = True
            self._services.hooks.call("before_validation")
        scores = self._score("validation", "val_")
        state.progress.validating = False
        return scores

    def _score(self, split: str, prefix: str) -> dict[str, float]:
        with self._services.clock.spending("validation"):
            scores = self._services.engine.evaluate(split, self._listener(split))
        if scores is None:
            raise PausedError
        return {prefix + name: value for name, value in scores.items()}

    def _listener(self, split: str) -> EvaluationListener:
        """Let a pause interrupt the scoring, unless hooks see its batches: they would then see some of them twice."""
        hooks = self._services.hooks
        if split == "validation" and (
            hooks.overriding("before_validation_step") or hooks.overriding("after_validation_step")
        ):
            return EvaluationListener(
                before_batch=lambda: hooks.call("before_validation_step"),
                after_batch=lambda values: hooks.call("after_validation_step", values),
            )
        return EvaluationListener(interrupted=self._services.pause.is_urgent)

    def _compare_monitor(self, state: TrainState, values: Mapping[str, float]) -> None:
        """Compare the monitor with its best, once per row: as soon as the validation or a hook has given it."""
        progress = state.progress
        if progress.monitor_compared or self._monitor not in values:
            return
        progress.monitor_compared = True
        if state.stats.compare_validation_metric(values[self._monitor]):
            progress.best = {"value": values[self._monitor], "epoch": progress.epoch, "step": state.step}
            progress.wanted_save = progress.wanted_save or "best"
