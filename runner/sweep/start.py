"""Starting a sweep, and joining one that exists."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from runner import secrets
from runner.config.compose import compose
from runner.config.document import Document, overridden_keys
from runner.config.environment import digests_of, require_unchanged
from runner.config.plugin_list import snapshot_code
from runner.config.stored import document_from_json, document_to_json
from runner.config.sweep import Sweep, expand_for_sweep, read_sweep, require_one_split
from runner.config.values import differences, show, to_plain
from runner.display.live.sweep import SweepReporter
from runner.errors import UsageError
from runner.hooks.mlflow.delivery import catch_up
from runner.jobs.capacity import capacity_for
from runner.jobs.executor import Capacity, Executor, WorkerSettings
from runner.pausing import Pause
from runner.plugins import trust
from runner.plugins.snapshot import Snapshot
from runner.rundir import privacy, provenance
from runner.rundir.atomic import advising_resume
from runner.rundir.code import code_in
from runner.rundir.folder import RunFolder
from runner.rundir.sweep_folder import SweepFolder, SweepRecord
from runner.sweep import checks, script_checks
from runner.sweep.checks import CheckData, CheckSpace, Findings, data_context
from runner.sweep.coordinator import Coordinator
from runner.sweep.journal import Journal
from runner.sweep.study import Study
from runner.training.launch import Jobs

_TRIALS = "sweep.trials"


@dataclass
class SweepOptions:
    """The options of one `runner sweep` or `runner resume` command, which aren't stored in the sweep."""

    reporter: SweepReporter
    command: list[str]
    jobs: Jobs = field(default_factory=Jobs)
    pause: Pause = field(default_factory=Pause)
    debug: bool = False


def start(config: Document, run_dir: Path | None, options: SweepOptions, *, or_join: bool = False) -> SweepFolder:
    """Check the sweep in `config`, whose references aren't expanded, then run its trials and return its folder.

    `run_dir` defaults to a new folder in runs/. With `or_join`, a sweep that is already there is continued instead.
    """
    document = compose(config, expand=False)
    if run_dir and or_join and SweepFolder(run_dir).holds_sweep():
        _require_same_config(SweepFolder(run_dir), document)
        return join(SweepFolder(run_dir), (), options)
    if run_dir:
        SweepFolder(run_dir).require_unused()
    with document.placing_errors():
        sweep, plugins = read_sweep(document), snapshot_code(document)
    require_one_split(sweep)
    # Threads and oneDNN change the last bits of the results, so the sweep keeps them whatever a later --jobs says.
    is_script = document.has("script")
    training = (script_checks if is_script else checks).check_without_tensorflow(sweep, plugins, options.reporter.note)
    capacity, threads = capacity_for(options.jobs), None if training.threads == "auto" else training.threads
    jobs = min(_jobs(options.jobs, capacity, threads or 1, 1), sweep.total)
    settings = WorkerSettings(threads or capacity.threads_each(jobs), training.onednn, options.debug)
    with closing(capacity.executor(jobs, settings, options.reporter)) as executor:
        options.reporter.stage("Checking the search space")
        executor.keep_ready(jobs)
        findings = executor.call(
            (script_checks.CheckScript if is_script else CheckSpace)(sweep, plugins), "checking the sweep"
        )
        assert findings  # nothing interrupts the check
        record = _new_record(sweep.name or document.name, sweep, findings, jobs, options)
        folder = SweepFolder(RunFolder.for_new_run(run_dir, record.name).shown)
        if _create(folder, record, findings, or_join):
            _run_trials(folder, record, sweep, executor, options, check_data=False)
            return folder
    return start(config, run_dir, options, or_join=True)  # another machine was quicker


def join(folder: SweepFolder, overrides: Sequence[str], options: SweepOptions) -> SweepFolder:
    """Continue the sweep in `folder`, alone or beside other processes, and return the folder.

    It uses its own copies of the config and the plugins. `overrides` may change only the number of trials.
    """
    trust.require(code_in(folder.path))
    if overrides:
        _change_total(folder, overrides)
    record = folder.read_record()
    if edited := Snapshot.read(folder.source).edited():
        options.reporter.warn(f"{', '.join(map(str, edited))} has been edited. The sweep keeps its own copy.")
    sweep = read_sweep(_stored_document(record))
    settings = WorkerSettings(record.threads, record.onednn, options.debug)
    capacity = capacity_for(options.jobs)
    jobs = _jobs(options.jobs, capacity, record.threads, record.jobs)
    with closing(capacity.executor(jobs, settings, options.reporter)) as executor:
        _run_trials(folder, record, sweep, executor, options, check_data=True)
    return folder


def _run_trials(
    folder: SweepFolder, record: SweepRecord, sweep: Sweep, executor: Executor, options: SweepOptions, check_data: bool
) -> None:
    study, reporter = Study(folder, record, sweep), options.reporter
    if study.is_finished():
        reporter.note("Nothing was trained: every trial has finished.")
        catch_up(folder.path, reporter.warn)
        return
    coordinator = Coordinator(study, sweep, executor, reporter, options.pause, options.command)
    with options.pause.catching_signals(), advising_resume(folder.shown, folder.holds_sweep), study.joined():
        if check_data and not sweep.document.has("script"):
            reporter.stage("Checking the data")
            executor.keep_ready(record.total - sum(trial.status != "running" for trial in folder.read_trials()))
            document = coordinator.document_at(record.checked["point"], {})
            check = CheckData(
                document, Snapshot.read(folder.source), record.checked["data_fingerprint"], data_context(record)
            )
            executor.call(check, "checking the data", options.pause.is_urgent)
        if record.objective == "seconds_to_target" and executor.size > 1:
            reporter.warn(
                "Trials that run side by side slow each other down. Time with --jobs 1, or use steps_to_target."
            )
        if record.total < (sweep.settings.trials or 0):
            reporter.note(f"The space has only {record.total} points, and none is tried twice.")
        reporter.open(folder, executor.size)
        coordinator.run()
    catch_up(folder.path, reporter.warn)


def _jobs(asked: Jobs, capacity: Capacity, threads: int, default: int) -> int:
    """Return how many trials run at a time. Whoever names a cluster, or a share of the GPUs, means to fill them."""
    return asked.count or (capacity.room(threads) if asked.ray or asked.gpus_each else default)


def _new_record(name: str, sweep: Sweep, findings: Findings, jobs: int, options: SweepOptions) -> SweepRecord:
    document = document_to_json(sweep.document)
    origin = {
        "created": provenance.now(),
        "command": secrets.hide(options.command),
        "versions": provenance.versions(),
        "hardware": provenance.hardware(findings.accelerators),
        "git": provenance.git_state(sweep.document.place(()).folder)[0],
    }
    return SweepRecord(
        name=name,
        method=str(sweep.settings.method),
        total=sweep.total,
        seeds=sweep.settings.seeds,
        objective=findings.objective,
        mode=findings.mode,
        prune=sweep.settings.prune,
        jobs=1 if options.jobs.ray else jobs,
        threads=findings.threads,
        onednn=findings.onednn,
        provenance=origin,
        checked=findings.checked,
        resolved=findings.resolved,
        document=document,
        environment=digests_of(document["values"]),
    )


def _create(folder: SweepFolder, record: SweepRecord, findings: Findings, or_join: bool) -> bool:
    """Write a new sweep's files. Returns False if `or_join` is set and another process has already done so.

    sweep.json comes last, since the folder is a sweep from then on.
    """
    with Journal(folder).locked():
        if or_join and folder.holds_sweep():
            return False
        folder.require_unused()
        shutil.rmtree(folder.source, ignore_errors=True)
        privacy.restrict(folder.path, [*findings.plugins.originals(), *findings.files])
        RunFolder(folder.path).write_plugins(findings.plugins)
        RunFolder(folder.path).write_source(findings.kept)
        trust.remember(trust.in_settings(folder.record_file, record.document))
        folder.write_record(record)
        privacy.restrict_contents(folder.path)
    return True


def _stored_document(record: SweepRecord) -> Document:
    document = document_from_json(record.document)
    require_unchanged(document, record.environment, "Set it back, since a sweep's trials must be comparable.")
    return document


def _require_same_config(folder: SweepFolder, document: Document) -> None:
    record = folder.read_record()
    stored = record.document
    expand_for_sweep(document)
    found = differences(
        stored["values"], document_to_json(document)["values"] if record.environment else to_plain(document.values)
    )
    if _TRIALS in found and found[_TRIALS][1] and found[_TRIALS][1] < (found[_TRIALS][0] or 0):
        del found[_TRIALS]  # a scheduler repeats its line after the sweep was extended
    if found:
        lines = "".join(f"\n  {key}: was {show(old)}, now {show(new)}" for key, (old, new) in found.items())
        fix = f"To continue it as it began, use `runner resume {folder.shown}`. To start over, choose another folder."
        raise UsageError(f"The sweep in {folder.shown} began with another config:{lines}\n{fix}")


def _change_total(folder: SweepFolder, overrides: Sequence[str]) -> None:
    if others := [key for key in overridden_keys(overrides) if key != _TRIALS]:
        raise UsageError(f"{others[0]} can't change in a sweep, whose trials must be comparable. Only {_TRIALS} can.")
    with Journal(folder).locked():
        record = folder.read_record()
        if record.method == "grid":
            raise UsageError(f"{_TRIALS} can be changed only in a search by random or tpe, and this is a grid.")
        document = compose(_stored_document(record), [f"sweep.method={record.method}", *overrides], expand=False)
        with document.placing_errors():
            sweep = read_sweep(document)
        if sweep.total < (begun := len(folder.read_trials())):
            raise UsageError(f"{_TRIALS}: {begun} trials have already begun.")
        record.total = sweep.total
        record.document["values"]["sweep"]["trials"] = sweep.settings.trials
        folder.write_record(record)
