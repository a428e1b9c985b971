"""A model's calibrations and thresholds together: which ones a config asks for, and fitting them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from runner.aliases import JsonObject
from runner.config.schema import ThresholdMetric
from runner.data.spec import DataSpec
from runner.postprocessing.calibration import Calibration, fit_calibration
from runner.postprocessing.held_out import HeldOut
from runner.postprocessing.threshold import fit_threshold
from runner.rundir.records import from_json


@dataclass(frozen=True)
class Postprocessing:
    """What comes between a classifier's outputs and its answers, by target. A threshold is on calibrated outputs."""

    calibrations: dict[str, Calibration] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.calibrations or self.thresholds)

    def calibrated(self, held_out: Mapping[str, HeldOut]) -> dict[str, HeldOut]:
        """Return held-out predictions with the calibrations applied."""
        return dict(held_out) | {
            name: replace(held_out[name], predicted=calibration.of_logits(held_out[name].predicted))
            for name, calibration in self.calibrations.items()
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
    """The settings `training.calibrate` and `training.threshold`."""

    calibrate: bool = False
    threshold: float | ThresholdMetric | None = None

    @property
    def needs_rows(self) -> bool:
        """Whether anything is to be fitted to held-out rows."""
        return self.calibrate or isinstance(self.threshold, str)

    def fit(
        self, spec: DataSpec, held_out: Mapping[str, HeldOut], class_weights: Mapping[str, Sequence[float] | None]
    ) -> Postprocessing:
        """Calibrate each classifier, and then set the threshold of each that has two classes."""
        calibrations = {
            name: fit_calibration(held_out[name], target, class_weights.get(name))
            for name, target in spec.targets.items()
            if self.calibrate and target.activation
        }
        held_out, threshold = Postprocessing(calibrations).calibrated(held_out), self.threshold
        thresholds = {
            name: fit_threshold(held_out[name], threshold) if isinstance(threshold, str) else threshold
            for name, target in spec.targets.items()
            if threshold and target.is_binary
        }
        return Postprocessing(calibrations, thresholds)
