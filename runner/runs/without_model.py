"""Starting, resuming and forking a run whose blend leaves the model out. Only a test split makes it load TensorFlow."""

from dataclasses import replace
from pathlib import Path

from runner.config.document import Document, overridden_keys
from runner.config.plugin_list import snapshot_plugins
from runner.config.schema import Config
from runner.config.stored import kept_files
from runner.data.prepare import prepare_data
from runner.errors import KeyPath, UsageError, bad_setting
from runner.plugins import trust
from runner.plugins.snapshot import Snapshot
from runner.postprocessing.checks import check_postprocessing
from runner.rundir.code import code_in
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord
from runner.runs import blends
from runner.training import start
from runner.training.launch import Launch
from runner.training.resume import changes
from runner.training.resume.origin import Request
from runner.training.resume.recovery import recover_record
from runner.training.setup import load_config

_WHY = "the blend leaves the model out"
_NEED_NO_STEPS = ("checkpoint", "notify")


def train(document: Document, run_dir: Path | None, launch: Launch) -> RunFolder:
    """Check the config on its first fold, and fit the blend."""
    from runner.blending.fold import require_blendable

    with document.placing_errors():
        plugins = snapshot_plugins(document)
        config = load_config(document, plugins, launch.reporter)
        _refuse_what_needs_steps(config, launch)
        launch.reporter.stage("Reading the data")
        data = prepare_data(config, launch.data)
        check_postprocessing(config.training, data)
        require_blendable(config, data)
    launch.reporter.tell([*data.notes, f"No network is trained: {_WHY}."], data.source.warnings)
    record, diff = start.record_of(config, replace(config, data=data.settings), plugins.originals(), data, launch)
    with launch.pause.catching_signals():
        folder = RunFolder.for_new_run(run_dir, record.name)
        with folder.claim([*plugins.originals(), *document.files, *data.fingerprint.files]):
            folder.write_source(kept_files(document))
            folder.create(record, plugins, diff)
            _run(folder, record, launch)
    return folder


def resume(folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Fit what is lacking, under the changed settings, here or in a fork."""
    if request.checkpoint not in (None, "last", "best") or request.reload_plugins:
        raise UsageError(f"{'--reload-plugins' if request.reload_plugins else '--checkpoint'} doesn't apply: {_WHY}.")
    trust.require(code_in(folder.path))
    changes.refuse_other_plugins(request.overrides)
    if request.into:  # the parent is only read, so it may still be training
        record = recover_record(folder, launch).record.forked(folder.path, 0, None, launch.command)
        record, fork = _changed(folder, record, request, launch), RunFolder(request.into)
        with launch.pause.catching_signals(), fork.claim([folder.path]):
            fork.copy_in(folder.config_file, folder.source)
            fork.copy_in(folder.blend_folder, but=[folder.mean_file.name])
            _run(fork, record, launch)
        return fork
    with folder.locked():
        found = recover_record(folder, launch)
        if request.overrides or found.was_damaged or not blends.is_whole(folder):
            record = _changed(folder, found.record, request, launch)
            with launch.pause.catching_signals():
                _run(folder, record, launch)
        else:
            launch.note_finished(found.record.status)
    return folder


def _changed(folder: RunFolder, record: RunRecord, request: Request, launch: Launch) -> RunRecord:
    """Check the request, and enter it in the record."""
    document, before = folder.document(record, request.overrides), record.stamped_config
    with document.placing_errors():
        config = load_config(document, Snapshot.read(folder.source), launch.reporter)
        _refuse_what_needs_steps(config, launch)
        changes.refuse_other_changes(before, config, request.overrides)
    for key in overridden_keys(request.overrides):
        if key not in ("name", "tags", *changes.POSTPROCESSING) and not key.startswith(("data.", "hooks.notify")):
            raise UsageError(f"{key} would change nothing: {_WHY}.")
    record.set_config(config.to_mapping())
    record.changes += changes.find_changes(before, record.stamped_config, request.overrides, 0)
    record.reopen(0, launch.command)
    return record


def _refuse_what_needs_steps(config: Config, launch: Launch) -> None:
    fix = "Add `model` to the blend"
    unused: list[KeyPath] = [
        ("hooks", label) for label, hook in config.hooks.items() if hook.component.name not in _NEED_NO_STEPS
    ]
    unused += [("callbacks",)] * bool(config.callbacks) + [("training", "init_from")] * bool(config.training.init_from)
    if unused:
        raise bad_setting(unused[0], f"is for a network's training, and {_WHY}. {fix}.")
    is_spread = launch.cluster.distributed or launch.cluster.size > 1 or launch.jobs.ray or launch.jobs.gpus_each
    if is_spread or (launch.hooks and not launch.supervised):
        raise UsageError(f"Hooks, --ray, --processes and GPUs are for a network's training, and {_WHY}. {fix}.")


def _run(folder: RunFolder, record: RunRecord, launch: Launch) -> None:
    folder.write_record(record)
    with folder.recording_failure(record):
        has_ended = blends.blend_here(folder, launch)
    folder.write_record(replace(record, status="completed" if has_ended else "paused"))
