"""The lines of a config that depend on which rows can be held out. Each is empty where it would be refused."""

from runner.data.prepare import PreparedData


def calibrate_line(data: PreparedData) -> str:
    """Return the last line of `training` for a classifier."""
    applies = "validation" in data.splits and any(target.activation for target in data.spec.targets.values())
    return "  calibrate: true  # fit the probabilities to held-out rows\n" if applies else ""


def folds_section(data: PreparedData, folds: int) -> str:
    """Return `cross_validation`, unless there is one fold or the user has chosen the validation rows."""
    if folds < 2 or not data.suits_folds:
        return ""
    return f"\ncross_validation:  # predicts by the mean of a model for each fold; false trains one\n  folds: {folds}\n"
