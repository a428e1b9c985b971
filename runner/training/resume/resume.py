"""`resume`: from the origin to a running loop, in the run's own folder or in a fork's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from runner.aliases import JsonObject
from runner.config.document import overridden_keys
from runner.config.stored import following, is_from_first_release, reopened, with_defaults
from runner.data.splits import ArraySplit
from runner.errors import UsageError
from runner.rundir import provenance
from runner.rundir.checkpoints import Checkpoint, needed_steps
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import FINISHED, RunRecord
from runner.training.launch import Launch
from runner.training.resume import changes
from runner.training.resume.origin import Origin, Request, read_origin
from runner.training.resume.recovery import complete_record
from runner.training.running import Training, hardware, run
from runner.training.setup import Experiment, load_config, prepare

OpenFolder = Callable[[], AbstractContextManager[RunFolder]]


def resume(folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Continue or fork a run, and return the folder that was trained in."""
    if folder.script_file.is_file():
        parent = folder.parent()
        if parent and RunFolder(parent).runs_script():
            raise UsageError(f"{folder.shown} is a stage of a script's run. Resume that: runner resume {parent}")
        raise UsageError(
            f"{folder.shown} was trained by runner.fit. To go on, start its script again, with this run_dir."
        )
    if request.into is not None:
        return _fork(folder, RunFolder(request.into), request, launch)
    with folder.locked():
        origin = read_origin(folder, request, launch)
        if has_work(origin, request.overrides, launch):
            _continue(origin, request, launch, lambda: _tidied(origin))
        elif origin.is_recovered:
            folder.write_record(origin.record)
    return folder


def has_work(origin: Origin, overrides: Sequence[str], launch: Launch) -> bool:
    """Whether there is anything to train. If not, TensorFlow is never loaded."""
    keys = overridden_keys(overrides) + ["plugins"] * bool(origin.reloaded)
    status = origin.record.status
    has_ended = status == "diverged" or (status in FINISHED and origin.progress.stop is not None)
    reopening_keys = set(keys) - set(changes.LIMITS if status == "stopped" else ())
    goes_on = bool(origin.damaged or not has_ended or reopening_keys)
    if not goes_on:
        launch.note_finished(status)
    if not goes_on and keys:
        launch.reporter.warn(f"{', '.join(keys)} was not applied: a higher limit doesn't undo a hook's stop.")
    facts = {"created": origin.record.created, "step": origin.step, "goes on": goes_on}
    launch.cluster.require_same("another run", facts)
    return goes_on


@contextmanager
def resumed_experiment(origin: Origin, overrides: Sequence[str], launch: Launch) -> Iterator[Experiment]:
    """Yield the experiment of the stored config with the overrides. Errors in the block get their place."""
    record, progress, cluster = origin.record, origin.progress, launch.cluster
    launch.require_pause_ahead(origin.step)
    changes.refuse_other_plugins(overrides)
    # Another number of workers divides the cores anew.
    resized = record.latest_launch["hardware"]["workers"] != cluster.size
    requested_threads = record.requested.get("training", {}).get("threads")
    rechosen = ["training.threads=auto"] if resized and requested_threads == "auto" else []
    document = origin.folder.document(record, [*rechosen, *overrides], reopened(record.config, record.following))
    with document.placing_errors():
        config = load_config(document, origin.plugins, launch.reporter, cluster)
        changes.refuse_other_changes(record.stamped_config, config, overrides)
        changes.require_limits_ahead(config, origin.step, progress.epochs_completed, progress.batch)
        with prepare(config, launch, origin.past) as ready:
            changes.require_rate_takes_effect(overrides, ready.config, ready.rates, origin.step)
            total = ready.config.training.total_steps(progress.epoch_length or ready.engine.info.epoch_length)
            changes.require_added_steps_train(overrides, ready.config, ready.rates, origin.step, total)
            record.following = following(config.to_mapping())
            yield ready


def _continue(origin: Origin, request: Request, launch: Launch, open_folder: OpenFolder) -> None:
    """Train on with the stored config, and warn if the changes left nothing to train."""
    overrides = request.overrides
    record, had_ended = origin.record, origin.progress.stop is not None
    with (
        resumed_experiment(origin, overrides, launch) as experiment,
        _reopened(origin, experiment, overrides, launch, open_folder) as training,
    ):
        step = run(training, launch)
    keys = set(overridden_keys(overrides))
    was_to_train = keys - set(changes.POSTPROCESSING) if keys else request.into
    if step == origin.step and had_ended and record.status != "paused" and was_to_train:
        cause = record.stop_reason or "a limit on the epochs or the steps is still reached"
        launch.reporter.warn(f"Nothing was trained: {cause}.")


def in_place(
    origin: Origin, experiment: Experiment, overrides: Sequence[str], launch: Launch
) -> AbstractContextManager[Training]:
    """Return the block in which a prepared experiment goes on, in the folder that the caller has locked."""
    return _reopened(origin, experiment, overrides, launch, lambda: _tidied(origin))


@contextmanager
def _reopened(
    origin: Origin, experiment: Experiment, overrides: Sequence[str], launch: Launch, open_folder: OpenFolder
) -> Iterator[Training]:
    """The folder is opened only once every check has passed."""
    if origin.checkpoint:
        experiment.engine.set_state(origin.checkpoint.arrays)  # refuses variables that no longer fit
    update_record(origin, experiment, overrides, launch)
    with launch.pause.catching_signals(), open_folder() as folder:
        if origin.reloaded:
            folder.write_plugins(origin.plugins)
        folder.write_record(origin.record)
        yield Training(experiment, folder, origin.record, origin.checkpoint)


@contextmanager
def _tidied(origin: Origin) -> Iterator[RunFolder]:
    """Yield the run's own folder, without half-written and damaged checkpoints."""
    origin.folder.checkpoints.clear_partials()
    for step in origin.damaged:
        origin.folder.checkpoints.set_aside(step)
    yield origin.folder


def _fork(parent: RunFolder, folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Continue in a new folder. The parent is only read, so it may still be training."""
    folder.require_unused()
    origin = read_origin(parent, request, launch)
    kept = _needed_checkpoints(origin)  # now: by the time TensorFlow has loaded, a live parent may have deleted them
    _continue(origin, request, launch, lambda: _copied(parent, folder, kept))
    return folder


def fork_paused(origin: Origin, folder: RunFolder) -> None:
    """Make the fork of `origin` in `folder`, as a paused run."""
    with _copied(origin.folder, folder, _needed_checkpoints(origin)):
        folder.write_record(replace(origin.record, status="paused"))


def _needed_checkpoints(origin: Origin) -> list[Checkpoint]:
    """Open the origin's checkpoint, and the earlier ones that it names as its best or as a fall-back."""
    store, state = origin.folder.checkpoints, origin.checkpoint.state if origin.checkpoint else {}
    earlier = (needed_steps(state) - {origin.step}) & set(store.steps())
    return [*filter(None, [origin.checkpoint]), *map(store.load, earlier)]


@contextmanager
def _copied(parent: RunFolder, folder: RunFolder, checkpoints: list[Checkpoint]) -> Iterator[RunFolder]:
    """Yield the fork's folder, locked, with these checkpoints and the parent's other files."""
    with folder.claim([parent.path]):
        for checkpoint in checkpoints:
            folder.checkpoints.save(checkpoint)
        checkpoints.clear()  # which closes the parent's files
        folder.copy_in(parent.config_file, parent.log.path, parent.source)
        folder.copy_in(parent.path / "tensorboard", parent.path / "media")
        # A model that a callback has saved may be from after the fork's step. A log is cut back to it.
        folder.copy_in(parent.callback_files, but=("*.keras", "*.h5"))
        yield folder


def update_record(origin: Origin, experiment: Experiment, overrides: Sequence[str], launch: Launch) -> None:
    """Bring the origin's record up to date, in memory, and tell the user what has changed."""
    record, reporter, step = origin.record, launch.reporter, origin.step
    if origin.is_recovered or not record.data_spec:  # as in the copy that `reproduce` begins with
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
    record.test = record.test_step = record.postprocessing = None
    environment: JsonObject = {"versions": provenance.versions(), "hardware": hardware(experiment)}
    if causes := "; ".join([*_inexact_causes(record, environment, made), *corrected]):
        reporter.warn(f"The run is no longer bit-exact: {causes}.")
        record.inexact.append(f"From step {step}, {causes}.")
    record.reopen(step, launch.command, environment["hardware"])
    launch.note(f"Resuming from step {step:,}." if origin.checkpoint else "No checkpoint yet: starting from step 0.")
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
