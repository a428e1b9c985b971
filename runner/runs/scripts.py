"""Starting, resuming, forking and trying out the run of a script."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runner import runtime
from runner.aliases import JsonObject
from runner.config.document import Document
from runner.config.environment import digests_of, stamped
from runner.config.plugin_list import snapshot_code
from runner.config.script import ScriptConfig, check_script
from runner.config.values import differences
from runner.display.live.reporter import Plan
from runner.errors import UsageError
from runner.hooks.context import MetricNames
from runner.plugins.snapshot import Snapshot
from runner.results.stages import read_results
from runner.rundir import provenance
from runner.rundir.atomic import delete
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import FINISHED, RunRecord
from runner.script import execution
from runner.script.flags import Flags
from runner.script.sequence import Halt
from runner.script.stored import StoredScript
from runner.training import start
from runner.training.launch import Launch
from runner.training.resume import changes
from runner.training.resume.origin import Request, read_origin, stored_plugins
from runner.training.resume.recovery import recover_record
from runner.training.resume.resume import fork_paused
from runner.training.setup import Experiment

_CHANGEABLE = ("flags", "hooks", "name", "tags")


def train(document: Document, run_dir: Path | None, launch: Launch) -> RunFolder:
    """Run the script in `run_dir`, or in the next runs/<name>-<number>. If it never trains, no folder is left."""
    with document.placing_errors():
        config = _loaded(document, snapshot_code(document), launch)
        record, diff = _new_record(config, launch)
        folder = RunFolder.for_new_run(run_dir, record.name, numbered=True)
        was_there = bool(run_dir) and folder.path.exists()
        try:
            with folder.claim([*config.code.originals(), *document.files]):
                folder.stages_folder.mkdir()
                folder.create(record, config.code, diff)
                _run(folder, record, config, launch)
        except Exception:
            if folder.holds_run() and not folder.stages() and folder.read_record().created == record.created:
                for path in [*folder.path.iterdir()] if was_there else [folder.path]:
                    delete(path)
            raise
    return folder


def resume(folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Run the stored script again. Each finished stage gives its result at once, and the unfinished one goes on."""
    request.require_fork_for_checkpoint()
    if request.into is not None:
        _changed_config(folder, folder.read_record(), request, launch)  # refuses bad changes before the copy
        folder = _fork(folder, request, launch)
    with folder.locked():
        found = recover_record(folder, launch)
        if found.record.status in (*FINISHED, "diverged") and not (request.overrides or request.reload_plugins):
            folder.write_record(found.record)
            launch.note_finished(found.record.status)
            return folder
        config = _changed_config(folder, found.record, request, launch)
        with config.document.placing_errors():
            _go_on(folder, found.record, config, request, launch)
    return folder


def continuation(document: Document, run_dir: Path, launch: Launch) -> Request | None:
    """Return how to continue this script's run in `run_dir`, or None if there is none. Other settings are an error."""
    folder = RunFolder(run_dir)
    if not folder.holds_run():
        return None
    record = recover_record(folder, launch).record
    with document.placing_errors():
        given = _loaded(document, snapshot_code(document), launch).to_mapping(launch.reporter.note)
    changes.require_same_config([record.requested], given, run_dir)
    return Request()


@dataclass(frozen=True)
class Rehearsal:
    """What is known of a script once it has come to its first stage."""

    config: ScriptConfig
    flags: JsonObject
    plan: Plan
    layers: str
    names: MetricNames


@dataclass(kw_only=True)
class _Rehearsing(StoredScript):
    found: Rehearsal | None = None

    def prepared(self, experiment: Experiment) -> Experiment:
        plan, layers = start.describe_dry_run(experiment, self.launch)
        self.found = Rehearsal(self.config, self.flags.values, plan, layers, experiment.names)
        raise Halt


def rehearse(document: Document, launch: Launch) -> Rehearsal:
    """Run the script up to its first step. What it writes on the way is thrown away."""
    with document.placing_errors(), tempfile.TemporaryDirectory() as scratch:
        config = _loaded(document, snapshot_code(document), launch)
        script = _Rehearsing.of(config, None, launch)
        script.run(_first_directory(config), Path(scratch, "files").resolve())
    if script.found is None:
        raise KeyboardInterrupt
    return script.found


def _loaded(document: Document, code: Snapshot, launch: Launch) -> ScriptConfig:
    """Check all that can be checked without running the script, and import its plugins."""
    if launch.cluster.distributed or launch.cluster.size > 1:
        raise UsageError("--processes and --distributed don't apply to a script, which makes its own strategy.")
    config = check_script(document, code, launch.reporter.note)
    execution.parse(config, Flags(config))
    execution.load_code(config)
    return config


def _first_directory(config: ScriptConfig) -> Path:
    """Return the working directory. That of a trial is its sweep's, wherever its worker runs."""
    return config.document.environment.folder if config.document.environment else Path.cwd()


def _new_record(config: ScriptConfig, launch: Launch) -> tuple[RunRecord, bytes]:
    """Return a record without the facts of a model and its data, which each stage has of its own."""
    script, mapping = config.script, config.to_mapping(launch.reporter.note)
    git, diff = provenance.git_state(script.original.parent, config.code.originals())
    record = RunRecord.new(mapping, mapping, launch.command, git)
    return replace(record, directory=str(_first_directory(config))), diff


def _changed_config(folder: RunFolder, record: RunRecord, request: Request, launch: Launch) -> ScriptConfig:
    document = folder.document(record, request.overrides)
    with document.placing_errors():
        config = _loaded(document, stored_plugins(folder, request, launch)[0], launch)
    for change in _changes(record, config, request.overrides, launch):
        if change["key"].partition(".")[0] not in _CHANGEABLE:
            raise UsageError(f"{change['key']} can't change on a resume. The flags and the hooks can.")
    return config


def _changes(record: RunRecord, config: ScriptConfig, overrides: Sequence[str], launch: Launch) -> list[JsonObject]:
    mapping = config.to_mapping(launch.reporter.note)
    found = differences(record.stamped_config, stamped(mapping, digests_of(mapping))) if overrides else {}
    return [changes.change(0, key, *pair) for key, pair in found.items() if {} not in pair]


def _go_on(folder: RunFolder, before: RunRecord, config: ScriptConfig, request: Request, launch: Launch) -> None:
    """Changes that a stage refuses leave the run as it was."""
    made, had_ended = _changes(before, config, request.overrides, launch), before.status in FINISHED
    step = sum(stage.checkpoints.newest_step() for stage in folder.stages())
    made = [each | {"step": step} for each in made]  # counted over all stages, for `reproduce`
    record = replace(before, changes=[*before.changes, *made])
    record.reopen(0, launch.command)
    record.set_config(config.to_mapping(launch.reporter.note))
    if request.reload_plugins:
        folder.write_plugins(config.code)
    folder.write_record(record)
    for stage in folder.stages()[:1]:  # the last bits depend on these
        began = recover_record(stage, launch).record.config["training"]
        config = replace(config, training=replace(config.training, threads=began["threads"], onednn=began["onednn"]))
        runtime.choose_onednn(config.training.onednn)
    script, results = StoredScript.of(config, folder, launch), read_results(folder)
    try:
        _run(folder, record, config, launch, script)
    except Exception:
        if made and not script.has_trained:
            folder.write_record(before)
            script.results = results
            script.write_results()
        raise
    if made and had_ended and not script.has_trained:
        launch.reporter.warn("Nothing was trained: every stage had finished, and a change is for what is yet to train.")


def _run(
    folder: RunFolder, record: RunRecord, config: ScriptConfig, launch: Launch, script: StoredScript | None = None
) -> None:
    """Run the script, and record how it has ended."""
    script = script or StoredScript.of(config, folder, launch)
    directory = Path(os.path.expandvars(record.directory or "."))
    if not directory.is_dir():
        launch.reporter.warn(f"The script began in {directory}, which is gone, so it runs in this folder.")
        directory = Path.cwd()
    with folder.recording_failure(record):
        script.run(directory, folder.script_files.resolve() if record.parent or folder.parent() else None)
    if script.is_paused or not script.last or script.last.record.status == "running":  # as after sys.exit in a callback
        folder.write_record(replace(record, status="paused"))
        return
    folder.set_aside_stages(after=script.ended)  # with other flags, it has fewer
    last = script.last.record
    ended = replace(record, status=last.status, stop_reason=last.stop_reason, stopped_by=last.stopped_by)
    folder.write_record(replace(record, status="completed") if last.status == "failed" else ended)  # it was caught


def _fork(parent: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Copy the earlier stages, and the last one as it stood at the checkpoint."""
    assert request.into
    folder, record = RunFolder(request.into), parent.read_record()
    folder.require_unused()
    if not parent.stages():
        raise UsageError(f"{parent.shown} has no checkpoint yet.")
    *earlier, last = parent.stages()
    origin = read_origin(last, request, launch)
    with folder.claim([parent.path]):
        folder.stages_folder.mkdir()
        for number, stage in enumerate(earlier, start=1):
            shutil.copytree(stage.path, folder.stage(number).path, ignore=shutil.ignore_patterns("mlflow", ".*"))
        fork_paused(origin, folder.stage(len(earlier) + 1))
        record = record.forked(parent.path, origin.step, (origin.record.parent or {})["weights_sha256"], launch.command)
        folder.create(replace(record, status="paused"), Snapshot.read(parent.source), b"")
    return folder
