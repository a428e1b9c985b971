"""Telling from a run's history whether more training would help."""

import enum

from runner.aliases import JsonObject
from runner.display.terminal import curves
from runner.results.summary import Summary

_FEWEST_VALIDATIONS = 3  # since the best one; fewer may be noise
_SMALLEST_SHARE = 0.2  # of the run's steps that lie after the best one
_CLEAR_RISE = 0.05  # of the lowest validation loss


class Trend(enum.Enum):
    """How the validation results were moving when a run ended."""

    IMPROVING = enum.auto()  # or there is too little to tell
    FLAT = enum.auto()
    OVERFITTING = enum.auto()


def trend(summary: Summary) -> Trend:
    """Return how validation has moved since the best checkpoint."""
    best = summary["best"]
    validation, training = (curves.points(summary["history"], name) for name in ("val_loss", "loss"))
    if not (best and validation and training):
        return Trend.IMPROVING
    later = [loss for step, loss in validation if step > best["step"]]
    stopped_by = summary["config"]["hooks"].get(summary["stopped_by"]) or {}
    is_long = summary["step"] - best["step"] >= _SMALLEST_SHARE * summary["step"]
    if len(later) < _FEWEST_VALIDATIONS or not (is_long or stopped_by.get("name") == "early_stopping"):
        return Trend.IMPROVING
    lowest_step, lowest = min(validation, key=lambda point: point[1])
    has_risen = min(later[-_FEWEST_VALIDATIONS:]) > lowest + _CLEAR_RISE * abs(lowest)
    training_fell = training[-1][1] < dict(training).get(lowest_step, training[0][1])
    return Trend.OVERFITTING if has_risen and training_fell else Trend.FLAT


def explain(summary: Summary, found: Trend) -> str:
    """Return what happened after the best checkpoint, and what to try in place of more epochs."""
    epoch = summary["best"]["epoch"]
    if found is Trend.OVERFITTING:
        return (
            f"The model overfitted: val_loss rose while loss fell, and epoch {epoch} stayed the best. "
            "Try more regularisation, a smaller model or more data."
        )
    return (
        f"{summary['monitor']} hasn't improved since epoch {epoch}, so more epochs are unlikely to help. "
        "Try a lower learning rate or another model."
    )


def more_dropout(model: JsonObject) -> str | None:
    """Return an override that raises the model's dropout, or None if it has no such setting or enough of it."""
    dropout = model.get("dropout")
    if isinstance(dropout, bool) or not isinstance(dropout, int | float) or dropout >= 0.5:
        return None
    return f"model.dropout={min(0.5, dropout + 0.2):g}"
