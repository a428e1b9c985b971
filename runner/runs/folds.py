"""Starting, resuming and forking a run whose members are folds."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from runner import machine
from runner.aliases import JsonObject
from runner.config.document import Document
from runner.config.plugin_list import snapshot_plugins
from runner.config.schema import TrainingSettings
from runner.config.sections import check_structure
from runner.errors import UsageError
from runner.jobs.capacity import capacity_for
from runner.jobs.executor import Executor, WorkerSettings
from runner.jobs.inline import InlineExecutor
from runner.plugins import trust
from runner.results.summary import summarize
from runner.rundir.code import code_in
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import FINISHED, RunRecord
from runner.runs import blends, changes
from runner.runs.scheduler import Scheduler, ends_the_run
from runner.runs.tasks import Checked, CheckNew, CheckResume, ScoreMean, Shared, TrainFold
from runner.training.launch import Launch
from runner.training.resume.origin import Origin, Request, read_origin
from runner.training.resume.recovery import recover_record
from runner.training.resume.resume import fork_paused, has_work

_MEMORY_SHARE = 0.5  # of the machine's, for folds that have yet to train; training takes more

Origins = dict[int, Origin]  # of the folds that have begun, by their number


def train(document: Document, folds: int, run_dir: Path | None, launch: Launch) -> RunFolder:
    """Check the config on its first fold, train all the folds, and return their folder."""
    with document.placing_errors():
        training = check_structure(document, launch.reporter.note)
        snapshot_plugins(document)  # which checks the trust in a run's copies, as no worker does
    with _executor(folds, training, launch) as executor:
        checked = _check(executor, CheckNew(document, _shared(launch)), launch)
        with launch.pause.catching_signals():
            folder = RunFolder.for_new_run(run_dir, checked.record.name)
            with folder.claim([*checked.plugins.originals(), *checked.files]):
                folder.folds_folder.mkdir()
                folder.write_source(checked.kept)
                folder.create(checked.record, checked.plugins, checked.diff)
                _run(folder, checked, list(range(1, folds + 1)), executor, launch)
    return folder


def resume(folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Continue or fork every fold with the changes in `request`, and return the folder that was trained in."""
    trust.require(code_in(folder.path))
    if request.into is not None:
        return _fork(folder, RunFolder(request.into), request, launch)
    with folder.locked():
        found = recover_record(folder, launch)
        record, origins = found.record, _origins(folder, found.record, request, launch)
        numbers = _with_work(record, origins, request, launch)
        if found.was_damaged:
            folder.write_record(record)
        if numbers is None or (not numbers and summarize(folder)["status"] in FINISHED):
            launch.note_finished(record.status)
        else:
            _continue(folder, record, origins, numbers, request, launch, nullcontext(folder))
    return folder


def _fork(parent: RunFolder, folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Continue in a new folder. The parent is only read, so it may still be training."""
    folder.require_unused()
    record, digest = parent.read_record(), summarize(parent)["weights_sha256"]
    origins = _origins(parent, record, request, launch)
    step = max((origin.step for origin in origins.values()), default=0)
    record = record.forked(parent.path, step, digest, launch.command)
    record.changes = [each for each in record.changes if each["step"] < step]
    numbers = _short_of_the_pause(list(range(1, len(parent.members(record)) + 1)), origins, launch)
    _continue(parent, record, origins, numbers, request, launch, _copied(parent, folder, origins))
    return folder


@contextmanager
def _copied(parent: RunFolder, folder: RunFolder, origins: Origins) -> Iterator[RunFolder]:
    """Yield the fork's folder, locked, with a paused fork of each fold."""
    with folder.claim([parent.path]):
        folder.folds_folder.mkdir()
        for number, origin in origins.items():
            fork_paused(origin, folder.fold(number))
        folder.copy_in(parent.config_file, parent.source)
        yield folder


def _origins(folder: RunFolder, record: RunRecord, request: Request, launch: Launch) -> Origins:
    """Return the point from which each fold goes on. One that has nothing to go on from will begin anew."""

    def has_begun(fold: RunFolder) -> bool:
        if request.into is None:
            return fold.holds_run()
        return request.checkpoint not in (None, "last") or fold.checkpoints.exist()

    numbered = enumerate(folder.members(record), start=1)
    return {number: read_origin(fold, request, launch) for number, fold in numbered if has_begun(fold)}


def _with_work(record: RunRecord, origins: Origins, request: Request, launch: Launch) -> list[int] | None:
    """Return the numbers of the folds to train, or None if one has ended the whole run and nothing reopens it."""
    numbers = []
    for number in range(1, record.config["cross_validation"]["folds"] + 1):
        if origin := origins.get(number):
            missed = changes.pending(record, number, origin.record)
            overrides = [*missed.overrides, *request.overrides]
            goes_on = has_work(origin, overrides, replace(launch, supervised=True))
            if not (goes_on or origin.is_recovered or missed.reload_plugins):
                if ends_the_run(origin.record.status, origin.record.stopped_by):
                    return None
                continue
        numbers.append(number)
    return _short_of_the_pause(numbers, origins, launch)


def _short_of_the_pause(numbers: list[int], origins: Origins, launch: Launch) -> list[int]:
    """Leave out the folds that have reached --pause-at-step, and refuse it if all have."""
    steps = {number: origins[number].step if number in origins else 0 for number in numbers}
    launch.require_pause_ahead(min(steps.values(), default=0))
    return [number for number in numbers if launch.pause.at_step is None or steps[number] < launch.pause.at_step]


def _continue(
    source: RunFolder,
    record: RunRecord,
    origins: Origins,
    numbers: list[int],
    request: Request,
    launch: Launch,
    opened: AbstractContextManager[RunFolder],
) -> None:
    """Try `request` on the furthest fold of `source`, and only then enter it and train in the `opened` folder."""
    furthest = max(origins, key=lambda number: origins[number].step, default=None)
    missed = changes.pending(record, furthest, origins[furthest].record).overrides if furthest else ()
    tried = replace(request, overrides=[*missed, *request.overrides])
    check = CheckResume(source, record, source.fold(furthest) if furthest else None, tried, _shared(launch))
    source.document(record, tried.overrides)  # now, so that the workers get its environment variables
    stored = {key: record.config["training"][key] for key in ("threads", "onednn")}
    with _executor(len(numbers), TrainingSettings(**stored), launch) as executor:
        checked = _check(executor, check, launch)
        made = changes.enter(checked.record, record.stamped_config, request, origins)
        with launch.pause.catching_signals(), opened as folder:
            if request.reload_plugins:
                folder.write_plugins(checked.plugins)
            folder.write_record(checked.record)
            launch.reporter.changed(made)
            _run(folder, checked, numbers, executor, launch)


def _executor(folds: int, training: TrainingSettings, launch: Launch) -> "closing[Executor]":
    """Return where the folds are to run. By default the cores go to whole folds, which wastes less than threads do."""
    if launch.cluster.distributed or launch.cluster.size > 1:
        raise UsageError("--processes and --distributed share out one model. Folds run side by side with --jobs.")
    asked, capacity, threads = launch.jobs, capacity_for(launch.jobs), training.threads
    needs_workers = asked.ray is not None or asked.gpus_each is not None
    room = capacity.room(1 if threads == "auto" else threads) if launch.may_spawn else 1
    jobs = max(1, min(asked.count or room, folds))
    if jobs == 1 and not needs_workers:
        return closing(InlineExecutor(launch.reporter, launch.pause))
    if launch.hooks:
        raise UsageError("Hooks from Python can't reach other processes. Name them in the config, or leave out `jobs`.")
    settings = WorkerSettings(
        capacity.threads_each(jobs) if threads == "auto" else threads, training.onednn, launch.debug
    )
    return closing(capacity.executor(jobs, settings, launch.reporter))


def _check(executor: Executor, task: CheckNew | CheckResume, launch: Launch) -> Checked:
    """Run the check while the other workers load TensorFlow, and keep only as many as the machine has room for."""
    launch.reporter.stage("Reading the data and building the model")
    executor.keep_ready(executor.size)
    checked = executor.call(task, "reading the data and building the model")
    assert checked  # nothing interrupts the check
    if launch.jobs.count is None and launch.jobs.ray is None:
        room = int(machine.usable_memory() * _MEMORY_SHARE) // checked.memory
        executor.size = max(1, min(executor.size, room))
        executor.keep_ready(executor.size)
    return checked


def _shared(launch: Launch) -> Shared:
    return Shared(launch.command, launch.hooks, launch.data)


def _run(folder: RunFolder, checked: Checked, numbers: list[int], executor: Executor, launch: Launch) -> None:
    def task(number: int) -> TrainFold:
        request = changes.pending_for(folder, checked.record, number)
        return TrainFold(folder, number, request, launch.pause.at_step, checked.digests, _shared(launch))

    def score() -> JsonObject | None:
        if checked.record.config.get("blend"):  # which stores its own results
            return {} if blends.blend(folder, executor, launch) else None
        launch.reporter.stage("Scoring the folds' mean")
        return executor.call(ScoreMean(folder), "scoring the folds' mean", launch.pause.is_urgent)

    launch.reporter.begin(replace(checked.plan, folder=folder.shown, jobs=executor.size), None)
    Scheduler(folder, checked.record, executor, launch, task).train(numbers, score)
