"""Entering a resume into run.json: the changed settings, and whether the run is still bit-exact."""

from collections.abc import Iterator, Sequence

from runner.aliases import JsonObject
from runner.config.stored.added_keys import is_from_first_release, with_defaults
from runner.data.splits import ArraySplit
from runner.rundir import provenance
from runner.rundir.run_record import RunRecord
from runner.training.launch import Launch
from runner.training.resume import changes
from runner.training.resume.origin import Origin
from runner.training.resume.recovery import complete_record
from runner.training.running import hardware
from runner.training.setup import Experiment


def update_record(origin: Origin, experiment: Experiment, overrides: Sequence[str], launch: Launch) -> None:
    """Bring the origin's record up to date, in memory, and tell the user what has changed."""
    record, reporter, step = origin.record, launch.reporter, origin.step
    if origin.is_recovered:
        complete_record(record, experiment)
    corrected = list(_corrections(experiment)) if is_from_first_release(record.config) and step else []
    before = with_defaults(record.stamped_config, experiment.config)
    record.set_config(experiment.config.to_mapping())
    made = changes.find_changes(before, record.stamped_config, overrides, step)
    made = [each | {"follows": True} if each["key"] in record.following and each["old"] else each for each in made]
    made += [changes.change(step, "plugins", None, f"reloaded {file}") for file in origin.reloaded]
    for earlier in record.changes[origin.progress.changes_applied :]:
        earlier["step"] = step  # after a fall-back, that is where they take effect
    record.changes += made
    record.status = "running"
    record.stop_reason = record.stopped_by = record.diverged_at = record.test = record.test_step = None
    record.postprocessing = None
    environment = {"versions": provenance.versions(), "hardware": hardware(experiment)}
    if causes := "; ".join([*_inexact_causes(record, environment, made), *corrected]):
        reporter.warn(f"The run is no longer bit-exact: {causes}.")
        record.inexact.append(f"From step {step}, {causes}.")
    record.resumes.append({"step": step, "time": provenance.now(), "command": launch.command} | environment)
    if not launch.supervised:
        start = f"Resuming from step {step:,}." if origin.checkpoint else "No checkpoint yet: starting from step 0."
        reporter.note(start)
    reporter.changed(made)


def _inexact_causes(record: RunRecord, environment: JsonObject, made: list[changes.Change]) -> Iterator[str]:
    before = record.latest_launch
    for part, found in environment.items():
        for key, value in found.items():
            if key != "python" and before[part].get(key, value) != value:
                yield f"{key.replace('_', ' ')} changed from {before[part][key]} to {value}"
    for each in made:
        if each["key"] in changes.NUMERICS:
            yield f"{each['key']} changed from {each['old']} to {each['new']}"


def _corrections(experiment: Experiment) -> Iterator[str]:
    """Yield what this run computes otherwise than it did under the first release."""
    training, data, cluster = experiment.config.training, experiment.data, experiment.cluster
    train = data.splits["train"]
    weights = (train.arrays if isinstance(train, ArraySplit) else train.first_batches[0])["w"]
    if training.class_weights == "balanced" and (weights or any(each.shape for each in data.spec.targets.values())):
        yield "balanced class weights no longer count padding"
    if training.dtype_policy == "float64":
        yield "the data and the loss are now kept in float64"
    if any(name in str(data.source.augment).lower().replace("_", "") for name in ("mixup", "cutmix")):
        yield "MixUp and CutMix now mix the labels too"
    if cluster.has_local_strategy and cluster.size > 2:
        yield "the workers' gradients are now added in another order"
