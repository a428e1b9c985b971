"""The summary of a run that `runner stats` shows. It reads plain data only, and is safe while the run trains."""

from contextlib import suppress

from runner.aliases import JsonObject
from runner.config.environment import stamped
from runner.config.values import NO_MONITOR, flatten
from runner.errors import UsageError
from runner.results import blend, stages
from runner.results.folds import combine
from runner.results.usage import summarize_usage
from runner.rundir.atomic import finite_or_none
from runner.rundir.folder import RunFolder
from runner.rundir.lock import is_held
from runner.rundir.run_record import RunRecord, Status

Summary = JsonObject  # what `runner stats --json` prints; docs/runs.md lists the fields


def summarize(folder: RunFolder) -> Summary:
    """Return the status, position, results and history of the run in `folder`."""
    summary: Summary = summarize_models(folder) | {"machine": summarize_usage(folder)}
    return blend.combine(summary, folder) if summary["config"].get("blend") else summary


def summarize_models(folder: RunFolder) -> Summary:
    """Return the summary without the blend, if there is one."""
    own = _summarize_own(folder)
    if folder.has_folds():
        return _with_folds(own, folder, folder.read_record())
    if not (folder.runs_script() or folder.script_file.is_file()):
        return own
    each = {stage.path.relative_to(folder.path).as_posix(): stage for stage in folder.stages()}
    return stages.combine(own, {at: own if at == "." else _summarize_own(stage) for at, stage in each.items()}, folder)


def _summarize_own(folder: RunFolder) -> Summary:
    record = folder.read_record()
    status: Status = record.status
    if status == "running" and not is_held(folder.path):
        record = folder.read_record()  # it may have ended since the first read
        status = "crashed" if record.status == "running" else record.status
    state = folder.checkpoints.newest_state()
    progress, stats = state.get("progress", {}), state.get("stats", {})
    log = folder.log.read()
    training = record.config["training"]
    summary: Summary = finite_or_none(
        {
            "name": record.name,
            "tags": [tags] if isinstance(tags := record.config.get("tags", []), str) else tags,  # a variable's list
            "status": status,
            "stop_reason": record.stop_reason,
            **_position(state, log["validation"] + log["training"]),
            "monitor": training["monitor"] or NO_MONITOR,
            "mode": training["mode"] or "min",
            "best": progress.get("best"),
            "best_training_loss": stats.get("best_training_loss"),
            "test": record.test,
            "test_step": record.test_step,
            **postprocessing_fields(record.postprocessing or {}),
            "seconds_to_target": progress.get("seconds_to_target"),
            "steps_to_target": progress.get("steps_to_target"),
            "weights_sha256": state.get("weights_sha256"),
            "checkpoints": [
                {"step": step, "path": folder.checkpoints.path(step).relative_to(folder.path).as_posix()}
                for step in folder.checkpoints.steps()
            ],
            **_from_record(record),
        }
    )
    return summary | _events(log["event"]) | {"training_log": log["training"], "history": log["validation"]}


def summarize_if_begun(folder: RunFolder) -> Summary | None:
    """Return the summary of a fold, or None if it has yet to begin."""
    return summarize(folder) if folder.holds_run() else None


def comparable_settings(summary: Summary, folder: RunFolder) -> JsonObject:
    """Return a run's settings by dotted key, but for its name and tags. A script's include its layers."""
    config = stamped(summary["config"], summary["provenance"]["environment"])
    settings = flatten({key: each for key, each in config.items() if key not in ("name", "tags")})
    if summary.get("stages"):
        with suppress(OSError, ValueError, KeyError):  # a loop of the user's own has no layers to describe
            settings |= stages.described_settings(folder)
            settings.pop("model.compile", None)
    return settings


def _with_folds(own: Summary, folder: RunFolder, record: RunRecord) -> Summary:
    folds = {fold.path.relative_to(folder.path).as_posix(): summarize_if_begun(fold) for fold in folder.members(record)}
    return combine(own, folds, blend.stored_mean(folder))


def checkpoint_step(folder: RunFolder, choice: str | int) -> int:
    """Return the step that `choice` stands for: `best`, `best-train`, `last` or a number.

    Raises `UsageError`, with the choices, if the run in `folder` has no such checkpoint.
    """
    steps = folder.checkpoints.steps()
    if not steps:
        raise UsageError(f"{folder.shown} has no checkpoint yet.")
    state = folder.checkpoints.newest_state()
    progress = state.get("progress", {})
    has_monitor = state.get("config", {}).get("training", {}).get("monitor") != NO_MONITOR
    named = {
        "best": (progress.get("best") or {}).get("step") if has_monitor else steps[-1],
        "best-train": progress.get("best_training_step"),
        "last": steps[-1],
    }
    kept = f"Choose from: {', '.join([*(name for name in named if named[name] in steps), *map(str, steps)])}."
    if choice == "best-train" and not has_monitor:
        raise UsageError(f"{folder.shown} has `monitor: none`, so it keeps no best-train checkpoint. {kept}")
    if choice in named and named[str(choice)] is None:
        raise UsageError(f"{folder.shown} has no {choice} checkpoint yet, as no validation has given one. {kept}")
    step = named[str(choice)] if choice in named else int(choice) if str(choice).isdecimal() else None
    if step not in steps:
        raise UsageError(f"{folder.shown} has no checkpoint {str(choice)!r}. {kept}")
    return int(step or 0)


def postprocessing_fields(stored: JsonObject) -> JsonObject:
    """Return what a finished run has fitted. With named targets, the calibration and the threshold are by name."""
    by_target = {"calibration": stored.get("calibrations", {}), "threshold": stored.get("thresholds", {})}
    fitted = {key: each.get("", each or None) for key, each in by_target.items()}
    return fitted | {"held_out_rows": stored.get("rows") or None}


def _events(events: list[JsonObject]) -> JsonObject:
    """Return the `events` as texts, and apart from them the `rate_changes` that some of them report."""
    changes = []
    for event in events:
        if "new_rate" in event:
            changes.append({"step": event["step"], "old": event.pop("old_rate"), "new": event.pop("new_rate")})
    return {"events": events, "rate_changes": changes}


def _position(state: JsonObject, rows: list[JsonObject]) -> JsonObject:
    """Return the step, epoch, seconds and rate of the checkpoint, or of the log if that has gone further."""
    stats, progress = state.get("stats", {}), state.get("progress", {})
    position = {
        "step": stats.get("global_step", 0),
        "epochs_completed": progress.get("epochs_completed", 0),
        "seconds": progress.get("seconds", 0.0),
        "learning_rate": stats.get("learning_rate"),
    }
    latest = max(rows, key=lambda row: row["step"], default=None)
    if latest and latest["step"] > position["step"]:
        position |= {key: latest.get(key) for key in ("step", "seconds", "learning_rate")}
        position["epochs_completed"] = max(position["epochs_completed"], latest.get("epoch", 1) - 1)
    return position


def _from_record(record: RunRecord) -> JsonObject:
    shown = ("stopped_by", "diverged_at", "changes", "resumes", "inexact", "parent", "time_spent", "parameters", "rows")
    origin = ("created", "command", "versions", "hardware", "git", "data_fingerprint", "environment")
    provenance = {name: getattr(record, name) for name in origin}
    latest = record.latest_launch
    process = {name: latest["hardware"][name] for name in ("workers", "replicas")} | {"command": latest["command"]}
    return process | {name: getattr(record, name) for name in (*shown, "config")} | {"provenance": provenance}
