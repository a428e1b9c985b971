"""Continuing a run where it stands, or as a fork in another folder."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.config.compose import compose
from runner.errors import RunnerError, UsageError
from runner.plugins.snapshot import Snapshot
from runner.results.summary import checkpoint_step
from runner.rundir import provenance
from runner.rundir.atomic import explaining_write_errors, write_atomically
from runner.rundir.checkpoints import Checkpoint, DamagedCheckpointError
from runner.rundir.folder import RunFolder, RunRecord
from runner.rundir.lock import hold_lock
from runner.training import changes
from runner.training.launch import Launch, hardware, run
from runner.training.progress import Progress
from runner.training.setup import Experiment, load_config, prepare


@dataclass(frozen=True)
class Request:
    overrides: Sequence[str] = ()
    reload_plugins: bool = False
    into: Path | None = None
    checkpoint: str | int | None = None


@dataclass
class _Origin:
    """The point from which training goes on."""

    folder: RunFolder
    record: RunRecord
    checkpoint: Checkpoint | None
    plugins: Snapshot = field(default_factory=Snapshot)
    reloaded: list[Path] = field(default_factory=list)

    @property
    def step(self) -> int:
        return self.checkpoint.step if self.checkpoint else 0

    @property
    def progress(self) -> Progress:
        return Progress.from_json(self.checkpoint.state["progress"]) if self.checkpoint else Progress()


def resume(folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Returns the folder that was trained in."""
    if request.into is not None:
        return _fork(folder, RunFolder(request.into), request, launch)
    if request.checkpoint is not None:
        raise UsageError("--checkpoint needs --into DIR: going back within the run would discard its later steps.")
    return _resume_in_place(folder, request.overrides, launch, request.reload_plugins)


def _resume_in_place(folder: RunFolder, overrides: Sequence[str], launch: Launch, reload_plugins: bool) -> RunFolder:
    folder.read_record()  # before the lock, which would leave a file in a folder that holds no run
    with hold_lock(folder.path) if launch.team.is_chief else nullcontext():
        record = folder.read_record()
        checkpoint, damaged = _newest_whole(folder, record, launch)
        origin = _Origin(folder, record, checkpoint)
        _take_plugins(origin, reload_plugins, launch)

        @contextmanager
        def in_place() -> Iterator[RunFolder]:
            folder.checkpoints.clear_partials()
            for step in damaged:
                folder.checkpoints.set_aside(step)
            yield folder

        has_work = bool(damaged) or _has_work(origin, overrides, launch)
        launch.team.require_same("another run", {"created": record.created, "step": origin.step, "goes on": has_work})
        if has_work:
            _continue(origin, overrides, launch, in_place)
    return folder


def _fork(parent: RunFolder, folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Only reads the parent, so that may still be training."""
    record = parent.read_record()
    folder.require_unused()
    checkpoint = parent.checkpoints.load(
        checkpoint_step(parent, "last" if request.checkpoint is None else request.checkpoint)
    )
    # The config as it stood at the checkpoint, but for where the data has moved since.
    record = replace(
        record,
        config=checkpoint.state["config"] | {"data": record.config["data"]},
        changes=record.changes[: checkpoint.state["progress"]["changes_applied"]],
        resumes=[],
        time_spent={},
        command=launch.command,
        created=provenance.now(),
        parent={
            "path": str(parent.path),
            "step": checkpoint.step,
            "weights_sha256": checkpoint.state["weights_sha256"],
        },
    )
    origin = _Origin(parent, record, checkpoint)
    _take_plugins(origin, request.reload_plugins, launch)
    # Read now: by the time TensorFlow has loaded, a live parent may have pruned them.
    earlier = {*origin.progress.best_steps(), *origin.progress.fallback_steps} - {checkpoint.step}
    kept = [checkpoint, *map(parent.checkpoints.load, earlier & set(parent.checkpoints.steps()))]

    @contextmanager
    def copied() -> Iterator[RunFolder]:
        with folder.claim():
            _copy_run(parent, folder, kept)
            yield folder

    _continue(origin, request.overrides, launch, copied)
    return folder


def _copy_run(parent: RunFolder, folder: RunFolder, checkpoints: list[Checkpoint]) -> None:
    for checkpoint in checkpoints:
        folder.checkpoints.save(checkpoint)
    for file in (parent.config_file, parent.log.path):
        if file.exists():
            write_atomically(folder.path / file.name, file.read_bytes())
    for name in (parent.source.name, "tensorboard"):
        if (parent.path / name).is_dir():
            with explaining_write_errors(folder.path / name):
                shutil.copytree(parent.path / name, folder.path / name, dirs_exist_ok=True)


def _newest_whole(folder: RunFolder, record: RunRecord, launch: Launch) -> tuple[Checkpoint | None, list[int]]:
    """The newest checkpoint that passes its checksum, and the steps of the later ones that don't."""
    damaged: list[int] = []
    for step in reversed(folder.checkpoints.steps()):
        try:
            checkpoint = folder.checkpoints.load(step)
        except DamagedCheckpointError as error:
            launch.reporter.warn(str(error))
            damaged.append(step)
            continue
        if damaged:
            launch.reporter.warn(f"Going back to step {step}. The later checkpoints go to checkpoints/set-aside.")
        return checkpoint, damaged
    if damaged or record.status in ("paused", "stopped", "completed"):
        raise RunnerError(
            f"{folder.shown} has no whole checkpoint. To start over: runner train {folder.shown}/config.yaml"
        )
    return None, []


def _take_plugins(origin: _Origin, reload: bool, launch: Launch) -> None:
    origin.plugins = Snapshot.read(origin.folder.source)
    edited = origin.plugins.edited()
    if reload:
        origin.plugins, origin.reloaded = origin.plugins.reloaded(), edited
    elif edited:
        names = ", ".join(map(str, edited))
        launch.reporter.warn(f"{names} has been edited. The run keeps its own copy; --reload-plugins takes the edit.")


def _has_work(origin: _Origin, overrides: Sequence[str], launch: Launch) -> bool:
    """Whether there is anything to train. If not, the caller's summary says why, and TensorFlow is never loaded."""
    keys = changes.overridden_keys(overrides) + ["plugins"] * bool(origin.reloaded)
    status = origin.record.status
    has_ended = status == "diverged" or (status in ("completed", "stopped") and origin.progress.stop is not None)
    if not has_ended or set(keys) - set(changes.LIMITS if status == "stopped" else ()):
        return True
    launch.reporter.note(f"Nothing was trained: the run has already {status}.")
    if keys:
        launch.reporter.warn(f"{', '.join(keys)} was not applied: a higher limit doesn't lift a rule's stop.")
    return False


def _continue(
    origin: _Origin,
    overrides: Sequence[str],
    launch: Launch,
    open_folder: Callable[[], AbstractContextManager[RunFolder]],
) -> None:
    record, progress = origin.record, origin.progress
    launch.require_pause_ahead(origin.step)
    changes.refuse_other_plugins(overrides)
    was = record.latest_launch["hardware"]["workers"]
    # Another number of workers shares the cores out anew.
    anew = ["training.threads=auto"] * (was != launch.team.size and record.requested["training"]["threads"] == "auto")
    document = compose(record.config, [*anew, *overrides], label=str(origin.folder.shown / "config.yaml"), stored=True)
    with document.placing_errors():
        config = load_config(document, origin.plugins, record.name, launch.reporter, launch.team)
        changes.refuse_other_changes(record.config, config, overrides)
        changes.require_limits_ahead(config, origin.step, progress.epochs_completed, progress.batch)
        preparing = prepare(
            config, launch.reporter, launch.hooks, record.data_fingerprint, origin.checkpoint, launch.team
        )
        with preparing as experiment:
            changes.require_rate_takes_effect(overrides, experiment.schedule(origin.step))
            if origin.checkpoint:
                experiment.engine.write_variables(origin.checkpoint.arrays)  # a misfit is refused before any change
            _update_record(origin, experiment, overrides, launch)
            with launch.pause.catching_signals(), open_folder() as folder:
                if origin.reloaded:
                    folder.write_source(origin.plugins.files())
                folder.write_record(record)
                step = run(experiment, folder, record, origin.checkpoint, launch)
    if step == origin.step and progress.stop and record.status != "paused" and (overrides or folder != origin.folder):
        cause = record.stop_reason or "a limit on the epochs or the steps is still reached"
        launch.reporter.warn(f"Nothing was trained: {cause}.")


def _update_record(origin: _Origin, experiment: Experiment, overrides: Sequence[str], launch: Launch) -> None:
    record, reporter, step = origin.record, launch.reporter, origin.step
    config = experiment.config.to_mapping()
    made = changes.find_changes(record.config, config, overrides, step)
    made += [changes.change(step, "plugins", None, f"reloaded {file}") for file in origin.reloaded]
    for earlier in record.changes[origin.progress.changes_applied :]:
        earlier["step"] = step  # after a fall-back, that is where they take effect
    record.changes += made
    record.config, record.name, record.status = config, experiment.config.name, "running"
    record.stop_reason = record.stopped_by = record.diverged_at = record.test = record.test_step = None
    surroundings = {"versions": provenance.versions(), "hardware": hardware(experiment)}
    if causes := "; ".join(_inexact_causes(record, surroundings, made)):
        reporter.warn(f"The run is no longer bit-exact: {causes}.")
        record.inexact.append(f"From step {step}, {causes}.")
    record.resumes.append({"step": step, "time": provenance.now(), "command": launch.command} | surroundings)
    reporter.note(
        f"Resuming from step {step:,}." if origin.checkpoint else "There is no checkpoint yet: starting from step 0."
    )
    reporter.changed(made)
    length = experiment.config.schedule.parameters.get("steps")
    total = experiment.total_steps(origin.progress.epoch_length or experiment.engine.feed.length)
    if length and total and total > length and any(each["key"] in changes.LIMITS for each in made):
        fix = f"To stretch it, add optimizer.schedule.steps={total}"
        reporter.warn(
            f"The schedule ends at step {length:,} and the run at {total:,}: the rate stays at its last value. {fix}."
        )


def _inexact_causes(record: RunRecord, surroundings: dict[str, Any], made: list[changes.Change]) -> Iterator[str]:
    before = record.latest_launch
    for part, found in surroundings.items():
        for key, value in found.items():
            if key != "python" and before[part].get(key, value) != value:
                yield f"{key.replace('_', ' ')} changed from {before[part][key]} to {value}"
    for each in made:
        if each["key"] in changes.NUMERICS:
            yield f"{each['key']} changed from {each['old']} to {each['new']}"
