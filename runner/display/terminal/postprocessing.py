"""A run's calibration and threshold in words."""

from collections.abc import Callable
from typing import Any

from runner.aliases import JsonObject
from runner.display import formats
from runner.results.summary import Summary


def fitted_facts(summary: Summary) -> dict[str, str]:
    """Return a line for each of the two that the run has, by label."""
    rows = f"on {formats.count(summary['held_out_rows'] or 0, 'held-out row')}"
    found, metric = {}, summary["config"]["training"].get("threshold")
    if calibration := summary["calibration"]:
        origin = rows if summary["held_out_rows"] else "to undo the class weights"
        found["calibrate"] = f"{_by_target(calibration, _calibration)}, {origin}"
    elif summary.get("folds") and summary["held_out_rows"] and summary["config"]["training"]["calibrate"]:
        found["calibrate"] = "each fold on its own validation rows"
    if threshold := summary["threshold"]:
        origin = f", for the best {metric} {rows}" if isinstance(metric, str) else ""
        found["threshold"] = _by_target(threshold, _threshold) + (origin if metric else ", by the class weights")
    return found


def _by_target(fitted: Any, describe: Callable[[Any], str]) -> str:
    """Describe the value of a single target, or each of those that stand under their targets' names."""
    is_by_name = isinstance(fitted, dict) and not isinstance(fitted.get("temperature"), float)
    return "; ".join(f"{name}: {describe(each)}" for name, each in fitted.items()) if is_by_name else describe(fitted)


def _threshold(threshold: float | list[float]) -> str:
    if isinstance(threshold, float):
        return formats.number(threshold)
    return f"from {formats.number(min(threshold))} to {formats.number(max(threshold))}"


def _calibration(calibration: JsonObject) -> str:
    low, high = min(calibration["bias"]), max(calibration["bias"])
    bias = f"bias {low:+.2f}" if len(calibration["bias"]) == 1 else f"biases from {low:+.2f} to {high:+.2f}"
    return f"temperature {calibration['temperature']:.2f}, {bias}"
