"""A model's calibrations and thresholds together: which ones a config asks for, and fitting them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self, TypeAlias

from runner.aliases import JsonObject
from runner.config.schema import ThresholdMetric
from runner.config.values import COMPILED
from runner.data.spec import DataSpec
from runner.postprocessing.calibration import Calibration, fit_calibration, undoing
from runner.postprocessing.held_out import HeldOut
from runner.postprocessing.threshold import Threshold, fit_threshold, weighted_threshold
from runner.validation import from_json

ClassWeights: TypeAlias = Mapping[str, Sequence[float]]  # of the targets that were trained with any


@dataclass(frozen=True)
class Postprocessing:
    """What comes between a classifier's outputs and its answers, by target. A threshold is on calibrated outputs."""

    calibrations: dict[str, Calibration] = field(default_factory=dict)
    thresholds: dict[str, Threshold] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.calibrations or self.thresholds)

    def calibrated(self, held_out: Mapping[str, HeldOut]) -> dict[str, HeldOut]:
        """Return held-out predictions with the calibrations applied."""
        return dict(held_out) | {
            name: replace(held_out[name], predicted=calibration.of_logits(held_out[name].predicted))
            for name, calibration in self.calibrations.items()
            if name in held_out
        }

    def to_json(self) -> JsonObject:
        """Return the fields as plain data."""
        return asdict(self)

    @classmethod
    def from_json(cls, saved: JsonObject) -> Self:
        """Rebuild it from what `to_json` gave."""
        return from_json(cls, saved)


@dataclass(frozen=True)
class PostprocessingSettings:
    """What a run's `training` section asks for."""

    calibrate: bool = False
    threshold: float | ThresholdMetric | None = None
    undoes_weights: bool = False  # the class weights leave the probabilities, and move the decision
    fits_weights: bool = False  # how much of them the model has learned is measured on held-out rows

    @classmethod
    def of(cls, training: JsonObject, has_validation: bool) -> Self:
        """Read a stored section. A compiled model scores its own outputs, so its decisions must not change."""
        undoes_weights = bool(training["class_weights"] and training["undo_class_weights"])
        fits_weights = undoes_weights and has_validation and training["loss"] != COMPILED
        return cls(training["calibrate"], training["threshold"], undoes_weights, fits_weights)

    @property
    def needs_rows(self) -> bool:
        """Whether anything is to be fitted to held-out rows."""
        return self.calibrate or isinstance(self.threshold, str) or self.fits_weights

    def fit(self, spec: DataSpec, held_out: Mapping[str, HeldOut], class_weights: ClassWeights) -> Postprocessing:
        """Calibrate each classifier, and then set its threshold: as it is given, or else by the class weights."""
        calibrations, thresholds = {}, {}
        for name, target in spec.targets.items():
            weights = class_weights.get(name)
            if self.calibrate and target.activation:
                calibrations[name] = fit_calibration(held_out[name], target, weights)
            elif self.fits_weights and weights and name in held_out:
                calibrations[name] = fit_calibration(held_out[name], target, weights, with_temperature=False)
            elif self.undoes_weights and weights:
                calibrations[name] = undoing(target, weights)
            if self.undoes_weights and weights:
                thresholds[name] = weighted_threshold(weights)
        held_out, threshold = Postprocessing(calibrations).calibrated(held_out), self.threshold
        for name, target in spec.targets.items():
            if threshold and target.is_binary:
                thresholds[name] = fit_threshold(held_out[name], threshold) if isinstance(threshold, str) else threshold
        return Postprocessing(calibrations, thresholds)
