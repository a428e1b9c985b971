"""Changes of mind on a resume: which are allowed, and what they do to the restored state."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.config.schema import Config
from runner.config.values import differences, show
from runner.errors import UsageError, bad_setting
from runner.rundir.provenance import now
from runner.rundir.training_stats import TrainingStats
from runner.training.progress import Progress

Change = dict[str, Any]  # step, time, key, old, new

RATE = "optimizer.learning_rate"
LIMITS = ("training.epochs", "training.steps")
# Allowed, but the run then differs in the last bits from one that had them all along.
NUMERICS = ("training.compile", "training.threads", "training.onednn")
_CADENCES = ("training.validate_every_steps", "training.log_every_steps", "training.steps_per_call")
_ALLOWED = (RATE, "optimizer.min_learning_rate", "optimizer.schedule", "hooks", "name", *LIMITS, *_CADENCES, *NUMERICS)


def refuse_other_changes(old: dict[str, Any], config: Config, overrides: Sequence[str]) -> None:
    """Only what is overridden is looked at, since a later version may fill in keys that the run's config lacks."""
    paths = [f"data.{name}" for name, value in config.source.parameters.items() if isinstance(value, Path)]
    for key, (before, after) in differences(old, config.to_mapping()).items():
        is_asked = any(_within(key, typed) or _within(typed, key) for typed in overridden_keys(overrides))
        if is_asked and not any(_within(key, allowed) for allowed in (*_ALLOWED, *paths)):
            raise bad_setting(
                tuple(key.split(".")),
                f"can't change on a resume (from {show(before)} to {show(after)}). The limits, the rate, its schedule, "
                "the hooks and the data's path can. For the rest, start a new run with training.init_from.",
            )


def refuse_other_plugins(overrides: Sequence[str]) -> None:
    for override, key in zip(overrides, overridden_keys(overrides), strict=True):
        if _within(key, "plugins"):
            raise UsageError(f"override {override!r}: a run keeps its plugins. --reload-plugins takes edits to them.")


def require_rate_takes_effect(overrides: Sequence[str], share: float) -> None:
    """`share` is what the schedule makes of the rate at the next step."""
    if RATE in overridden_keys(overrides) and not share:
        fix = "Add optimizer.schedule=constant, or stretch it with optimizer.schedule.steps"
        raise bad_setting(tuple(RATE.split(".")), f"the schedule has ended at 0, so no rate would apply. {fix}.")


def find_changes(old: dict[str, Any], new: dict[str, Any], overrides: Sequence[str], step: int) -> list[Change]:
    found = differences(old, new)
    if RATE in overridden_keys(overrides):  # the config's own rate is a change too, once it has decayed
        found.setdefault(RATE, (old["optimizer"]["learning_rate"], new["optimizer"]["learning_rate"]))
    return [change(step, key, before, after) for key, (before, after) in found.items()]


def change(step: int, key: str, old: Any, new: Any) -> Change:
    return {"step": step, "time": now(), "key": key, "old": old, "new": new}


def lifts_stop(keys: Sequence[str]) -> bool:
    """More epochs don't undo a rule's decision. Other hooks, or another rate, do."""
    return any(key.startswith(("hooks", "optimizer", "plugins")) for key in keys)


def require_limits_ahead(config: Config, step: int, epochs_completed: int, batch: int) -> None:
    training = config.training
    if training.steps and training.steps < step:
        raise bad_setting(("training", "steps"), f"the run is already at step {step}.")
    if training.epochs and training.epochs < epochs_completed + bool(batch):
        raise bad_setting(("training", "epochs"), f"the run is already in epoch {epochs_completed + bool(batch)}.")


def require_same_config(began_with: Sequence[dict[str, Any]], given: dict[str, Any], where: Path) -> None:
    """For `train --resume`. A setting may match the config as first given, or as it was filled in."""
    found = [differences(each, given) for each in began_with]
    keys = [key for key in found[0] if all(key in each for each in found)]
    if keys:
        lines = "".join(f"\n  {key}: was {show(found[0][key][0])}, now {show(found[0][key][1])}" for key in keys)
        fix = f"To change the run, use `runner resume {where} KEY=VALUE`. To start anew, choose another --run-dir."
        raise UsageError(f"The run in {where} began with another config:{lines}\n{fix}")


def apply_changes(changes: list[Change], config: Config, stats: TrainingStats, progress: Progress) -> None:
    """Apply those that the restored checkpoint is older than. Most need nothing: the config already has them."""
    keys = [each["key"] for each in changes[progress.changes_applied :]]
    progress.changes_applied = len(changes)
    if RATE in keys and config.rate.learning_rate:
        stats.peak_rate = config.rate.learning_rate
        if stats.global_step >= config.schedule.parameters["warmup_steps"]:
            stats.learning_rate = config.rate.learning_rate
    if keys and progress.stop and (progress.stop.status == "completed" or lifts_stop(keys)):
        progress.stop = None


def overridden_keys(overrides: Sequence[str]) -> list[str]:
    return [override.partition("=")[0].strip() for override in overrides]


def _within(key: str, section: str) -> bool:
    return key == section or key.startswith((f"{section}.", f"{section}["))
