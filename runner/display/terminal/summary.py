"""A run in a few lines, with the commands that come next."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from runner.aliases import JsonObject
from runner.config.values import optimizer_sections
from runner.display import formats
from runner.display.console import safe
from runner.display.live.reporter import fact_line
from runner.display.terminal import advice
from runner.display.terminal.folds import spread_of_folds
from runner.display.terminal.text_table import STATUS_STYLES
from runner.results.blend import has_model
from runner.results.summary import Summary
from runner.rundir.run_record import FINISHED

_LIMIT_OF_HOOK = {"early_stopping": "patience", "time_limit": "seconds"}  # the setting to raise, to lift its stop


def print_summary(console: Console, summary: Summary, folder: Path) -> None:
    """Print how a run ended, its results, and the commands that come next."""
    for line in (*headline(summary), *result_lines(summary)):
        console.print(line, soft_wrap=True)
    print_next_commands(console, summary, folder, with_stats=True)


def headline(summary: Summary) -> list[Text]:
    """Return the line with the run's name, status and length, and one with the reason if it stopped early."""
    status = summary["status"]
    where = f"{formats.count(summary['epochs_completed'], 'epoch')}, {formats.count(summary['step'], 'step')}"
    where = where if has_model(summary["config"]) else formats.count(summary["step"], "fold")
    title = Text.assemble((safe(summary["name"]), "bold"), " ", (status, f"bold {STATUS_STYLES.get(status, 'red')}"))
    title.append(f"{':' if status == 'running' else ' after'} {where}, {formats.duration(summary['seconds'] or 0)}")
    reason = summary["stop_reason"] or ("its process ended without recording why" if status == "crashed" else None)
    return [title, *([fact_line("reason", reason)] if reason else [])]


def results(summary: Summary) -> dict[str, str]:
    """Return the best value, the test scores and the time to the target, by label, as far as the run has them."""
    found = {}
    best, stages = summary["best"], summary.get("stages", ())
    if len(stages) > 1:
        steps = formats.count(sum(each["step"] for each in stages), "step")
        found["stages"] = f"{len(stages)}, with {steps} in all. The rest is of the last one"
    if summary.get("cross_validation"):
        found["folds"] = spread_of_folds(summary)
    elif best and has_model(summary["config"]):
        value = f"{summary['monitor']} {formats.number(best['value'])}"
        found["best"] = f"{value} at epoch {best['epoch']}, step {best['step']:,}"
    if blend := summary.get("blend_score"):
        shares = ", ".join(f"{name} {each['weight']:.0%}" for name, each in summary["blend"].items())
        found = {"network" if label == "folds" else label: text for label, text in found.items()}
        found["blend"] = f"{blend['metric']} {formats.number(blend['score'])} on held-out rows, from {shares}"
    found |= fitted_facts(summary)
    if summary["test"]:
        is_best = best and best["step"] == summary["test_step"]
        model = "best checkpoint" if is_best else "last checkpoint"
        model = model if summary["test_step"] is not None else "the script's last evaluate"
        model = "the blend" if blend else "mean of the folds" if "folds" in summary else model
        found["test"] = f"{formats.listing(summary['test'])}  ({model})"
    if summary.get("logged"):
        found["logged"] = formats.listing(summary["logged"])
    if summary["steps_to_target"] is not None:
        took = f"{formats.count(summary['steps_to_target'], 'step')}, {formats.duration(summary['seconds_to_target'])}"
        found["target"] = f"reached after {took}"
    return found


def result_lines(summary: Summary) -> list[Text]:
    """Return `results` as styled lines."""
    texts = {label: Text(safe(value)) for label, value in results(summary).items()}
    if test := texts.get("test"):
        remark = test.plain.rindex("(")
        test.stylize("bold", 0, remark)
        test.stylize("dim", remark)
    return [fact_line(label, text) for label, text in texts.items()]


def print_next_commands(console: Console, summary: Summary, folder: Path, with_stats: bool) -> None:
    """Print the commands that the user is likely to want next. `with_stats` adds `stats` and `predict`."""
    where = shlex.quote(str(folder))
    commands = {"look": f"runner stats {where}"} if with_stats else {}
    has_finished = summary["status"] in FINISHED
    if with_stats and has_finished and summary["config"]["data"].get("path"):
        commands["use"] = f"runner predict {where} FILE"
    # A blend takes each network at its best epoch, and only as far as it helps.
    is_blended = bool(summary.get("blend"))
    trend = advice.trend(summary) if has_finished and not is_blended else advice.Trend.IMPROVING
    if trend is not advice.Trend.IMPROVING:
        console.print(fact_line("advice", advice.explain(summary, trend)), soft_wrap=True)
    if "script" in summary["config"]:
        if summary["status"] in ("paused", "crashed", "failed"):
            commands["continue"] = f"runner resume {where}"
    elif formats.is_from_fit(summary["config"]):
        if summary["status"] in ("paused", "crashed", "failed"):
            console.print(
                fact_line("continue", f"start the script again, with run_dir={str(folder)!r}"), soft_wrap=True
            )
    elif trend is advice.Trend.OVERFITTING:
        if override := advice.more_dropout(summary["config"]["model"]):
            commands["try"] = shlex.join(["runner", "train", str(folder / "config.yaml"), override])
    elif not is_blended and _is_worth_resuming(summary, trend):
        label, overrides = _resume_advice(summary)
        commands[label] = " ".join(["runner resume", where, *map(shlex.quote, overrides), *_replica_flags(summary)])
    for label, command in commands.items():
        console.print(fact_line(label, Text(safe(command), "cyan")), soft_wrap=True)


def _is_worth_resuming(summary: Summary, trend: advice.Trend) -> bool:
    if summary["status"] == "running" or trend is not advice.Trend.IMPROVING:
        return False
    # A hook from outside the config, such as a sweep's pruner, has no setting to lift its stop with.
    return summary["stopped_by"] in (None, *summary["config"]["hooks"])


def _replica_flags(summary: Summary) -> list[str]:
    """Return the flags that resume on as many replicas as before, which an exact resume needs."""
    if summary["replicas"] == 1:
        return []
    is_local = summary["workers"] > 1 and "--distributed" not in summary["command"]
    return ["--processes", str(summary["workers"])] if is_local else ["--distributed"]


def _resume_advice(summary: Summary) -> tuple[str, list[str]]:
    """Return the label and the overrides of the `runner resume` command to suggest."""
    status, config = summary["status"], summary["config"]
    training = config["training"]
    if status == "diverged":
        return "retry", _lower_rates(summary)
    if status not in FINISHED:
        return "continue", []
    reached = {"epochs": summary["epochs_completed"], "steps": summary["step"]}
    limits_reached = [key for key in reached if training[key] and reached[key] >= training[key]]
    overrides = [f"training.{key}={2 * training[key]}" for key in limits_reached]
    if hook := config["hooks"].get(summary["stopped_by"]):
        key, limit = f"hooks.{summary['stopped_by']}", _LIMIT_OF_HOOK.get(hook["name"])
        overrides.append(f"{key}.{limit}={2 * hook[limit]:g}" if limit else f"{key}=false")
    return "extend", overrides


def _lower_rates(summary: Summary) -> list[str]:
    """Return the overrides that give each optimizer a tenth of its rate."""
    overrides, last = [], summary["history"][-1] if summary["history"] else {}
    for index, (key, section) in enumerate(optimizer_sections(summary["config"]).items()):
        current = last.get(f"{key.partition('.')[2]}_learning_rate") if index else summary["learning_rate"]
        rate = current or section["learning_rate"] or section["schedule"].get("initial_learning_rate") or 1e-3
        overrides += formats.rate_overrides(key, section["learning_rate"] is None, f"{rate / 10:.3g}")
    return overrides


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
