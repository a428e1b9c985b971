"""What a finished run fits to its validation rows, and keeps so that it can be used without its data."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from runner.data.spec import DataSpec
from runner.errors import SettingError
from runner.postprocessing.fitted import Postprocessing, PostprocessingSettings
from runner.postprocessing.forecast_intervals import is_forecast
from runner.postprocessing.held_out import HeldOut, Validation, write_validation
from runner.postprocessing.intervals import fit_error_scale
from runner.training.services import Services


class PostprocessingFitter:
    """Fits the calibrations and thresholds, and stores what intervals are made from."""

    def __init__(self, services: Services, splits: Collection[str]) -> None:
        self._services, self._spec = services, DataSpec.from_json(services.log.record.data_spec)
        self._settings = PostprocessingSettings.of(services.log.record.config["training"], "validation" in splits)
        self._regressions = {name: each for name, each in self._spec.targets.items() if each.task == "regression"}
        wants_rows = (self._regressions and "validation" in splits) or self._settings.fits_weights
        self._takes_rows = wants_rows and services.engine.scores_its_outputs

    @property
    def has_work(self) -> bool:
        """Whether there is anything to fit or to keep."""
        settings = self._settings
        has_weights = settings.undoes_weights and self._services.engine.class_weights
        return bool(self._takes_rows or settings.calibrate or settings.threshold or has_weights)

    def fit(self, step: int) -> Postprocessing:
        """Fit to the weights that the engine has, which are those of `step`, and enter the result into the record."""
        log, held_out = self._services.log, self._held_out()
        fitted = self._settings.fit(self._spec, held_out, self._services.engine.class_weights)
        if held_out:
            fit = partial(fit_error_scale, is_forecast=is_forecast(self._spec))
            scales = {name: fit(held_out[name], target) for name, target in self._regressions.items()}
            write_validation(log.folder, Validation(held_out, scales))
        if held_out or fitted:
            log.record.postprocessing = {"step": step, "rows": max(map(len, held_out.values()), default=0)}
            log.record.postprocessing |= fitted.to_json()
        return fitted

    def _held_out(self) -> dict[str, HeldOut]:
        with self._services.clock.spending("validation"):
            if self._settings.calibrate or isinstance(self._settings.threshold, str):
                return self._services.engine.held_out()
            # A model with its own loss may give outputs that aren't the target's values. It gets no intervals.
            with suppress(SettingError):
                return self._services.engine.held_out() if self._takes_rows else {}
        return {}
