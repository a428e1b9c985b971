"""What a finished run fits to its validation rows, and keeps so that it can be used without its data."""

from collections.abc import Collection
from contextlib import suppress

from runner.config.schema import TrainingSettings
from runner.data.spec import DataSpec
from runner.errors import SettingError
from runner.postprocessing.fitted import Postprocessing, PostprocessingSettings
from runner.postprocessing.held_out import HeldOut, write_held_out
from runner.training.services import Services


class PostprocessingFitter:
    """Fits the calibrations and thresholds, and stores the held-out predictions that intervals are made from."""

    def __init__(self, services: Services, splits: Collection[str], training: TrainingSettings) -> None:
        self._services, self._spec = services, DataSpec.from_json(services.log.record.data_spec)
        self._settings = PostprocessingSettings(training.calibrate, training.threshold)
        has_values = any(target.task == "regression" for target in self._spec.targets.values())
        self._keeps_residuals = has_values and "validation" in splits and services.engine.scores_its_outputs

    @property
    def has_work(self) -> bool:
        """Whether there is anything to fit or to keep."""
        return bool(self._keeps_residuals or self._settings.calibrate or self._settings.threshold)

    def fit(self, step: int) -> Postprocessing:
        """Fit to the weights that the engine has, which are those of `step`, and enter the result into the record."""
        log, held_out = self._services.log, self._held_out()
        fitted = self._settings.fit(self._spec, held_out, self._services.engine.class_weights)
        if held_out:
            write_held_out(log.folder, held_out)
        if held_out or fitted:
            log.record.postprocessing = {"step": step, "rows": max(map(len, held_out.values()), default=0)}
            log.record.postprocessing |= fitted.to_json()
        return fitted

    def _held_out(self) -> dict[str, HeldOut]:
        with self._services.clock.spending("validation"):
            if self._settings.needs_rows:
                return self._services.engine.held_out()
            # A model with its own loss may give outputs that aren't the target's values. It gets no intervals.
            with suppress(SettingError):
                return self._services.engine.held_out() if self._keeps_residuals else {}
        return {}
