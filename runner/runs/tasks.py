"""What a cross-validation asks of a process that has TensorFlow: checks, a fold's training, and the mean's scores."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import psutil

from runner.aliases import JsonObject
from runner.config.compose import assign
from runner.config.document import Document, Place
from runner.config.schema import Config
from runner.config.sections import check_config
from runner.config.values import optimizer_sections
from runner.data.spec import LoadContext
from runner.display.live.reporter import Plan
from runner.hooks.base import Hook
from runner.jobs.executor import TaskContext
from runner.plugins.snapshot import Snapshot
from runner.results.blend import fold_numbers
from runner.results.summary import postprocessing_fields
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord
from runner.training import start
from runner.training.launch import Launch
from runner.training.resume.changes import refuse_other_blend
from runner.training.resume.origin import Origin, Request, read_origin
from runner.training.resume.resume import resume, resumed_experiment
from runner.training.running import describe, hardware, run
from runner.training.setup import Experiment

_SEEDS = 2**32


@dataclass(frozen=True)
class Shared:
    """The part of a `Launch` that every task gets."""

    command: list[str]
    hooks: Sequence[Hook]
    data: LoadContext | None

    def launch(self, context: TaskContext) -> Launch:
        """Return the launch of a task."""
        return Launch(context, self.command, context.pause, self.hooks, supervised=True, data=self.data)


@dataclass(frozen=True)
class Checked:
    """What is known once one fold has been prepared."""

    record: RunRecord  # the folder's own, with the config that folds begin with
    plugins: Snapshot
    plan: Plan
    digests: list[str]  # of the data's files
    memory: int  # the bytes that a fold's process needs at least
    diff: bytes = b""
    files: Sequence[Path] = ()  # of the config and the data
    kept: dict[str, bytes] = field(default_factory=dict)  # for source/


@dataclass(frozen=True)
class CheckNew:
    """The task that prepares the first fold of a new run, so that a bad config or file leaves no folder behind."""

    document: Document
    shared: Shared
    trains: ClassVar[bool] = False

    def __call__(self, context: TaskContext) -> Checked:
        launch = self.shared.launch(context)
        with start.new_experiment(self.document, None, launch) as (requested, plugins, experiment):
            record, diff = start.new_record(requested, plugins.originals(), experiment, launch)
            checked = _checked(record, requested, plugins, experiment)
            return replace(checked, diff=diff, files=start.files_read(experiment), kept=start.files_to_keep(requested))


@dataclass(frozen=True)
class CheckResume:
    """The task that tries a resume's changes and its data on one fold, before any fold is touched."""

    folder: RunFolder
    record: RunRecord
    fold: RunFolder | None  # None if no fold has begun
    request: Request
    shared: Shared
    trains: ClassVar[bool] = False

    def __call__(self, context: TaskContext) -> Checked:
        launch, overrides = self.shared.launch(context), self.request.overrides
        if self.fold:
            origin = read_origin(self.fold, self.request, launch)
        else:
            plugins = Snapshot.read(self.folder.source)
            plugins = plugins.reloaded() if self.request.reload_plugins else plugins
            origin = Origin(self.folder, replace(self.record), None, plugins=plugins)
        with resumed_experiment(origin, overrides, launch) as experiment:
            if origin.checkpoint:
                experiment.engine.set_state(origin.checkpoint.arrays)  # refuses variables that no longer fit
            document = self.folder.document(self.record, overrides)
            requested = check_config(document, context.note)
            refuse_other_blend(self.record.config, requested)
            checked = _checked(self.record, requested, origin.plugins, experiment)
            checked.record.reopen(origin.step, launch.command, hardware(experiment))
            return checked


def _checked(record: RunRecord, requested: Config, plugins: Snapshot, experiment: Experiment) -> Checked:
    """Give the record the config in force, but for each fold's own seed and length of the schedule."""
    config, asked = experiment.config.to_mapping(), requested.to_mapping()
    config |= {key: asked[key] for key in ("seed", "cross_validation", "blend") if key in asked}
    for key, section in optimizer_sections(config).items():
        section["schedule"] = optimizer_sections(asked)[key]["schedule"]
    plan, memory = replace(describe(experiment, None), config=config), psutil.Process().memory_info().rss
    record = replace(record)
    record.set_config(config)
    return Checked(record, plugins, plan, experiment.data.fingerprint.digests, memory)


@dataclass(frozen=True)
class TrainFold:
    """The task that starts a fold, or continues it with the changes in `request`."""

    folder: RunFolder
    number: int
    request: Request
    pause_at_step: int | None
    digests: list[str]
    shared: Shared
    trains: ClassVar[bool] = True

    @property
    def run_folder(self) -> Path:
        """Where it trains."""
        return self.folder.fold(self.number).path

    def __call__(self, context: TaskContext) -> None:
        fold, launch = self.folder.fold(self.number), self.shared.launch(context)
        context.pause.at_step, context.tells_of_data = self.pause_at_step, False
        try:
            if fold.holds_run():
                resume(fold, self.request, launch)
            else:
                self._start(fold.shown if fold.shown.absolute() == fold.path else fold.path, launch)
        finally:
            gc.collect()  # a model is full of cycles, and its tensors are too few objects to set off a collection

    def _start(self, run_dir: Path, launch: Launch) -> None:
        document = fold_document(self.folder, self.number)
        document.values.pop("blend", None)  # which belongs to the whole run
        with start.new_experiment(document, run_dir, launch) as (config, plugins, experiment):
            experiment.data.fingerprint.require_same_files(self.digests)
            with start.new_folder(config, plugins, experiment, RunFolder(run_dir), launch, {}) as training:
                run(training, launch)


def fold_document(folder: RunFolder, number: int) -> Document:
    """Return a fold's config. Each has a seed of its own, since a mean gains from models that differ."""
    record = folder.read_record()
    config, document = record.config, folder.document(record)
    own = {"cross_validation.fold": number, "seed": (config["seed"] + number - 1) % _SEEDS}
    for key, value in ((own if len(fold_numbers(config)) > 1 else {}) | {"plugins": config["plugins"]}).items():
        assign(document, key, value, Place(str(folder.shown), folder.path))
    return document


@dataclass(frozen=True)
class ScoreMean:
    """The task that returns the results of the folds' mean, by their keys in the run's summary."""

    folder: RunFolder
    trains: ClassVar[bool] = False

    def __call__(self, context: TaskContext) -> JsonObject:
        from runner.inference.blend import load_predictor
        from runner.inference.evaluate import evaluate

        context.tells_of_data = False
        predictor = load_predictor(self.folder, "best", with_optimizer=True)
        test = evaluate(predictor, None, "test", (), context).metrics if "test" in predictor.record.rows else None
        rows = sum((each.record.postprocessing or {}).get("rows", 0) for each in predictor.members)
        return {"test": test} | postprocessing_fields(predictor.postprocessing.to_json() | {"rows": rows})
