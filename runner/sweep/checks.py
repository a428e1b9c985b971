"""Checking a search space before its first trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from runner.aliases import JsonObject, Note
from runner.config.document import Document
from runner.config.schema import Config, TrainingSettings
from runner.config.sections import check_built_ins, check_config, check_structure
from runner.config.space import Point, probes
from runner.config.sweep import TO_TARGET, Sweep
from runner.config.values import COMPILED, NO_MONITOR, show
from runner.data.spec import LoadContext
from runner.errors import ConfigError, bad_setting, suggest
from runner.jobs.executor import TaskContext
from runner.models.context import BuildContext
from runner.plugins.snapshot import Snapshot
from runner.plugins.user_code import is_users_fault
from runner.rundir.sweep_folder import SweepRecord
from runner.training.hooks import setup as hook_setup
from runner.training.launch import Launch
from runner.training.setup import Experiment, load_config, prepare
from runner.training.start import files_read, files_to_keep

MOST_PROBES = 128
_MOST_MODELS = 32


@dataclass(frozen=True)
class Findings:
    """The facts about a sweep that are known only once TensorFlow has built one of its models."""

    objective: str
    mode: str
    threads: int
    onednn: bool
    accelerators: list[str]
    checked: JsonObject
    resolved: dict[str, JsonObject]  # the settings that the models have fixed, by `preset_of`
    plugins: Snapshot  # with the modules that they turned out to import
    files: list[Path]  # of the config and the data
    kept: dict[str, bytes]  # for source/


def check_without_tensorflow(sweep: Sweep, plugins: Snapshot, note: Note) -> TrainingSettings:
    """Check a sample of the points of `sweep`, as far as that needs no plugin or model. Returns one's settings."""
    for point in probes(sweep.space, MOST_PROBES):
        with at_point(sweep, point) as document:
            training = check_structure(document, note)
            hooks = check_built_ins(document, plugins, note)
            hook_setup.make_hooks({label: hook for label, hook in hooks.items() if hook.component.built_in})
    return training


@dataclass(frozen=True)
class CheckSpace:
    """The task that checks a new sweep: it compiles one point, and builds the models of some others."""

    sweep: Sweep
    plugins: Snapshot
    trains: ClassVar[bool] = False

    def __call__(self, context: TaskContext) -> Findings:
        points = list(probes(self.sweep.space, MOST_PROBES))
        load_config(self.sweep.document_at(points[0]), self.plugins, context)
        for point in points:
            with at_point(self.sweep, point) as document:
                self._check_settings(check_config(document, context.note), context)
        # A plugin that raises at some values fails those trials only, so the next point stands in.
        for point in points:
            try:
                return self._check_built(point, points, context)
            except Exception as error:
                if not is_users_fault(error) or point is points[:_MOST_MODELS][-1]:
                    raise
        raise AssertionError("a space has a point")

    def _check_settings(self, config: Config, context: TaskContext) -> None:
        from runner.engine.optimizers.from_config import make_optimizers

        if config.optimizer.settings["name"] != COMPILED:
            make_optimizers(config, context.note)
        objective = self.sweep.settings.objective
        targets = [hook for hook in config.hooks.values() if hook.component.name == "stop_at_target"]
        if objective in TO_TARGET and not targets and all(hook.component.built_in for hook in config.hooks.values()):
            example = "hooks.stop_at_target: {metric: val_accuracy, target: 0.95}"
            raise bad_setting(("sweep", "objective"), f"{objective} needs a target, such as `{example}`.")

    def _check_built(self, point: Point, points: list[Point], context: TaskContext) -> Findings:
        with at_point(self.sweep, point) as document:
            config = check_config(document, context.note)
            with prepare(config, Launch(context, [])) as experiment:
                objective, mode = self._objective(experiment, context)
        resolved = self._check_models(experiment, document, points, context)
        checked: JsonObject = {"point": point, "data_fingerprint": experiment.data.fingerprint.to_json()}
        checked["preprocessing"] = experiment.data.spec.preprocessing or None
        threads, onednn = experiment.config.training.threads, experiment.config.training.onednn
        accelerators = experiment.engine.info.accelerators
        files, kept = files_read(experiment), self._files_to_keep(points)
        return Findings(objective, mode, threads, onednn, accelerators, checked, resolved, self.plugins, files, kept)

    def _files_to_keep(self, points: list[Point]) -> dict[str, bytes]:
        """Return the weights that trials start from, for each source among the points."""
        kept, seen = dict[str, bytes](), set[str]()
        for point in points:
            with at_point(self.sweep, point) as document:
                source = show([document.get(("training", "init_from")), document.get(("cross_validation",))])
                if document.has("training", "init_from") and source not in seen:
                    seen.add(source)
                    kept |= files_to_keep(check_config(document))
        return kept

    def _check_models(
        self, built: Experiment, first: Document, points: list[Point], context: TaskContext
    ) -> dict[str, JsonObject]:
        """Build the different models at `points`, since Keras checks the names of layers and losses only then.

        Returns the settings that they have fixed.
        """
        from runner.engine.objective.heads import make_heads
        from runner.models.building import build_model

        seen, resolved = {show(first.values["model"])}, {preset_of(first): built.engine.info.resolved}
        for point in points:
            with at_point(self.sweep, point) as document, _leaving_users_errors_to_the_trial():
                config, model = check_config(document, context.note), show(document.values["model"])
                if document.values["data"] == first.values["data"] and config.model == built.config.model:
                    if config.training.loss != COMPILED:
                        make_heads(config, built.data.spec)
                    if model not in seen and len(seen) < _MOST_MODELS:
                        seen.add(model)
                        policy, rows, building = (
                            config.training.dtype_policy,
                            config.training.batch_size,
                            BuildContext(),
                        )
                        build_model(config.architecture, built.data.spec, policy, rows, building)
                        resolved.setdefault(preset_of(document), building.resolved)
        return {preset: settings for preset, settings in resolved.items() if settings}

    def _objective(self, experiment: Experiment, context: TaskContext) -> tuple[str, str]:
        """Return the sweep's objective and whether it is `min` or `max`."""
        settings, training, names = self.sweep.settings, experiment.config.training, experiment.names
        path, objective = ("sweep", "objective"), settings.objective or training.monitor
        if objective == NO_MONITOR:
            raise bad_setting(path, "the runs have no monitor, so name the metric whose last value ranks the trials.")
        if objective in TO_TARGET:
            return objective, "min"
        known = (*names.validation, *names.training)
        mode = settings.mode or (training.mode if objective == training.monitor else names.modes.get(objective))
        if objective not in known and not (names.open_ended and mode):
            raise bad_setting(path, f"a run has no metric {objective!r}. {suggest(objective, (*known, *TO_TARGET))}")
        if mode is None:
            raise bad_setting(path, f"it is unknown whether a higher {objective} is better. Set sweep.mode.")
        if objective in names.training:
            context.warn(f"{objective} is measured on the training data, so the sweep will favour what overfits.")
        return objective, mode


def preset_of(document: Document) -> str:
    """Return what the trials have in common that start from the same pretrained model."""
    model = document.values.get("model")
    named = model if isinstance(model, dict) else {"name": model}
    return show([named.get(key) for key in ("name", "preset", "revision")])


def data_context(record: SweepRecord) -> LoadContext:
    """Return what has every trial read its data as the first did."""
    return LoadContext(record.checked["preprocessing"], refit=True)


@dataclass(frozen=True)
class CheckData:
    """The task that checks, before a process joins a sweep, that it sees the data that the sweep began with.

    Without that data, it would fail or skew every trial that is left.
    """

    document: Document
    plugins: Snapshot
    began_with: JsonObject
    data: LoadContext
    trains: ClassVar[bool] = False

    def __call__(self, context: TaskContext) -> None:
        from runner.data.prepare import prepare_data

        with self.document.placing_errors():
            data = prepare_data(load_config(self.document, self.plugins, context), self.data)
            data.fingerprint.require_same(self.began_with)


@contextmanager
def at_point(sweep: Sweep, point: Point) -> Iterator[Document]:
    """Yield the config at `point`, and name the point in any error, since the fault may be in the combination."""
    document = sweep.document_at(point)
    try:
        with document.placing_errors():
            yield document
    except ConfigError as error:
        values = " ".join(f"{key}={show(value)}" for key, value in point.items())
        raise ConfigError(f"{error}\nFound while checking the trial with {values}") from error


@contextmanager
def _leaving_users_errors_to_the_trial() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, ConfigError) and not is_users_fault(error):
            raise
