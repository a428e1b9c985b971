"""Whether a run's data allows the calibration and the threshold that its config asks for."""

from runner.config.schema import TrainingSettings
from runner.data.prepare import PreparedData
from runner.errors import bad_setting

_NO_ROWS = "there is no validation split to fit it on. Set data.validation_fraction above 0"


def check_postprocessing(training: TrainingSettings, data: PreparedData) -> None:
    """Refuse a calibration or a threshold that can't apply."""
    targets, has_rows = data.spec.targets.values(), "validation" in data.splits
    task = "; ".join(target.describe() for target in targets)
    has_probabilities = any(target.activation for target in targets)
    if training.calibrate and not has_probabilities:
        raise bad_setting(("training", "calibrate"), f"is for a classifier's probabilities, but the task is {task}.")
    if training.calibrate and not has_rows:
        raise bad_setting(("training", "calibrate"), f"{_NO_ROWS}, or training.calibrate to false.")
    if training.threshold and not any(target.is_binary for target in targets):
        raise bad_setting(("training", "threshold"), f"chooses between two classes, but the task is {task}.")
    if isinstance(training.threshold, str) and not has_rows:
        raise bad_setting(("training", "threshold"), f"{_NO_ROWS}, or give the threshold as a number.")
