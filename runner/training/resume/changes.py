"""Changed settings on a resume: which are allowed, and what they do to the restored state."""

from collections.abc import Sequence
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.document import overridden_keys
from runner.config.environment import digests_of, stamped
from runner.config.references.templates import Template
from runner.config.schema import Config
from runner.config.stored import with_defaults
from runner.config.values import differences, flatten, optimizer_sections, show
from runner.errors import UsageError, bad_setting, dotted
from runner.rundir.provenance import now
from runner.rundir.training_stats import TrainingStats
from runner.training.rates.learning_rates import LearningRates, rate_key
from runner.training.state import Progress

Change = JsonObject  # step, time, key, old, new

_RATE_KEYS = ("learning_rate", "min_learning_rate", "schedule")  # of each optimizer
LIMITS = ("training.epochs", "training.steps")
# Allowed, but the run then differs in the last bits from one that had them all along.
NUMERICS = ("training.compile", "training.threads", "training.onednn", "training.deterministic")
_CADENCES = (
    "training.validate_every_steps",
    "training.validate_every_epochs",
    "training.log_every_steps",
    "training.steps_per_call",
)
POSTPROCESSING = ("training.calibrate", "training.threshold")  # fitted anew, even if there is nothing to train
_ALLOWED = (
    "hooks",
    "callbacks",
    "name",
    "tags",
    *LIMITS,
    *_CADENCES,
    *NUMERICS,
    *POSTPROCESSING,
)


def refuse_other_changes(old: JsonObject, config: Config, overrides: Sequence[str]) -> None:
    """Refuse an override of a setting that can't change. `old` is the record's `stamped_config`."""
    new, source = config.to_mapping(), config.source
    # The data is known by its content, so the way to it may change: a path, or a password for the user's own source.
    paths = [
        f"data.{name}"
        for name, value in source.parameters.items()
        if isinstance(value, Path) or (isinstance(new["data"].get(name), Template) and not source.component.built_in)
    ]
    rates = [f"{section}.{key}" for section in optimizer_sections(old) for key in _RATE_KEYS]
    for key, (before, after) in differences(with_defaults(old, config), stamped(new, digests_of(new))).items():
        is_asked = any(_within(key, typed) or _within(typed, key) for typed in overridden_keys(overrides))
        if is_asked and not any(_within(key, allowed) for allowed in (*_ALLOWED, *rates, *paths)):
            raise bad_setting(
                tuple(key.split(".")),
                f"can't change on a resume (from {show(before)} to {show(after)}). The limits, the rate, its schedule, "
                "the hooks and the data's path can. For the rest, start a new run with training.init_from.",
            )


def refuse_other_blend(old: JsonObject, config: Config) -> None:
    """Refuse a change of the blend, which the folds' own configs know nothing of."""
    if old.get("blend") != config.to_mapping().get("blend"):
        raise bad_setting(("blend",), "can't change on a resume. Start a new run.")


def refuse_other_plugins(overrides: Sequence[str]) -> None:
    """Refuse an override of `plugins`."""
    for override, key in zip(overrides, overridden_keys(overrides), strict=True):
        if _within(key, "plugins"):
            raise UsageError(f"override {override!r}: a run keeps its plugins. --reload-plugins applies edits to them.")


def require_rate_takes_effect(overrides: Sequence[str], config: Config, rates: LearningRates, step: int) -> None:
    """Refuse a new rate that the schedule would turn into 0 at this step."""
    for choice, schedule in zip(config.optimizers, rates.schedules, strict=True):
        if rate_key(choice) in overridden_keys(overrides) and choice.rate.learning_rate and not schedule(step):
            key = dotted((*choice.path, "schedule"))
            fix = f"Add {key}=constant, or stretch it with {key}.steps"
            cause = "the schedule has ended at 0, so no rate would apply"
            raise bad_setting((*choice.path, "learning_rate"), f"{cause}. {fix}.")


def require_added_steps_train(
    overrides: Sequence[str], config: Config, rates: LearningRates, step: int, total: int | None
) -> None:
    """Refuse a higher limit if a schedule with a length of its own would give the last steps a rate of 0."""
    if not set(LIMITS) & set(overridden_keys(overrides)) or (total or 0) <= step + 1:
        return
    for choice, schedule in zip(config.optimizers, rates.schedules, strict=True):
        if not (choice.rate.min_learning_rate or any(schedule((total or 0) - back) for back in (1, 2))):
            key = dotted((*choice.path, "schedule"))
            length = next((name for name in ("steps", "decay_steps") if name in choice.schedule.parameters), None)
            fix = f"Stretch it with {key}.{length}={total}, or add" if length else "Add"
            cause = "has a length of its own, and ends at 0, so the added steps would learn nothing"
            raise bad_setting((*choice.path, "schedule"), f"{cause}. {fix} {key}=constant.")


def find_changes(old: JsonObject, new: JsonObject, overrides: Sequence[str], step: int) -> list[Change]:
    """Return an entry for run.json for each setting that differs."""
    found = differences(old, new)
    for key in (f"{section}.learning_rate" for section in optimizer_sections(new)):
        if key in overridden_keys(overrides):  # the config's own rate is a change too, once it has decayed
            found.setdefault(key, (flatten(old).get(key), flatten(new)[key]))
    return [change(step, key, before, after) for key, (before, after) in found.items()]


def change(step: int, key: str, old: object, new: object) -> Change:
    """Return one entry of `changes` in run.json."""
    return {"step": step, "time": now(), "key": key, "old": old, "new": new}


def lifts_stop(keys: Sequence[str]) -> bool:
    """Whether changing these keys undoes a hook's decision to stop. More epochs alone don't."""
    return any(key.startswith(("hooks", "callbacks", "optimizer", "plugins")) for key in keys)


def require_limits_ahead(config: Config, step: int, epochs_completed: int, batch: int) -> None:
    """Refuse a limit on the epochs or the steps that the run has already passed."""
    training = config.training
    if training.steps and training.steps < step:
        raise bad_setting(("training", "steps"), f"the run is already at step {step}.")
    if training.epochs and training.epochs < epochs_completed + bool(batch):
        raise bad_setting(("training", "epochs"), f"the run is already in epoch {epochs_completed + bool(batch)}.")


def require_same_config(began_with: Sequence[JsonObject], given: JsonObject, where: Path) -> None:
    """Refuse `train --resume` with another config. A setting may match the one first given, or the resolved one."""
    found = [differences(each, given) for each in began_with]
    if not began_with[0]:  # lost with run.json, so what is left to be filled in can't be compared
        found = [{key: pair for key, pair in found[-1].items() if pair[1] not in (None, "auto", {})}]
    keys = [key for key in found[0] if all(key in each for each in found)]
    if keys:
        lines = "".join(f"\n  {key}: was {show(found[0][key][0])}, now {show(found[0][key][1])}" for key in keys)
        fix = f"To change the run, use `runner resume {where} KEY=VALUE`. To start over, choose another --run-dir."
        raise UsageError(f"The run in {where} began with another config:{lines}\n{fix}")


def apply_changes(changes: list[Change], rates: LearningRates, stats: TrainingStats, progress: Progress) -> None:
    """Apply the changes that are newer than the restored checkpoint. Most need nothing: the config has them."""
    new = changes[progress.changes_applied :]
    keys = [each["key"] for each in new if not each.get("follows")]
    progress.changes_applied = len(changes)
    # A rate that was set near a schedule's end stands for a far higher peak, to which stretching must not go back.
    set_before = [each["key"] for each in changes] if len(keys) < len(new) else []
    rates.apply_overrides([*keys, *set_before], stats, progress)
    if keys and progress.stop and (progress.stop.status == "completed" or lifts_stop(keys)):
        progress.stop = None


def _within(key: str, section: str) -> bool:
    return key == section or key.startswith((f"{section}.", f"{section}["))
