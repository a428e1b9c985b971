"""Starting a new run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from runner.config import yaml_io
from runner.config.compose import compose
from runner.config.document import Document
from runner.config.plugin_list import snapshot_plugins
from runner.config.schema import Config
from runner.config.stored import following, kept_files, with_defaults
from runner.data.prepare import PreparedData
from runner.display.live.reporter import Plan
from runner.plugins.snapshot import Snapshot
from runner.plugins.user_code import imported_user_files
from runner.rundir import provenance
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord
from runner.training.launch import Launch
from runner.training.resume.changes import require_same_config
from runner.training.resume.origin import Request
from runner.training.resume.recovery import recover_record
from runner.training.running import Training, describe, hardware, run
from runner.training.setup import Experiment, load_config, prepare


def train(document: Document, run_dir: Path | None, launch: Launch) -> RunFolder:
    """Train a new run in `run_dir`, or in a fresh folder under runs/, and return that folder."""
    with new_experiment(document, run_dir, launch) as (config, plugins, experiment):
        with new_folder(config, plugins, experiment, RunFolder(run_dir) if run_dir else None, launch, {}) as training:
            run(training, launch)
        return training.folder


@contextmanager
def new_folder(
    requested: Config,
    plugins: Snapshot,
    experiment: Experiment,
    folder: RunFolder | None,
    launch: Launch,
    sources: dict[str, bytes],
) -> Iterator[Training]:
    """Make the folder of a prepared experiment, with further files in source/, and hold it during the block."""
    code = imported_user_files() if RunFolder.SCRIPT_FILE in sources else plugins.originals()
    record, diff = new_record(requested, code, experiment, launch)
    sources = sources | files_to_keep(requested)
    with launch.pause.catching_signals():
        folder = folder or RunFolder.for_new_run(None, record.name)
        with folder.claim([*code, *files_read(experiment)]):
            folder.write_source(sources)
            folder.write_model_files(experiment.model_files)
            folder.create(record, plugins, diff)
            yield Training(experiment, folder, record, None)


def dry_run(document: Document, run_dir: Path | None, launch: Launch) -> tuple[Plan, str]:
    """Check everything that a run would, and write nothing. Returns the plan, and the model's layers as text."""
    with new_experiment(document, run_dir, launch) as (_, plugins, experiment):
        originals = [str(plugins.modules[n].original) if n in plugins.modules else n for n in plugins.entries]
        plan, layers = describe_dry_run(experiment, launch)
        return replace(plan, config=plan.config | {"plugins": originals}), layers


def describe_dry_run(experiment: Experiment, launch: Launch) -> tuple[Plan, str]:
    """Warn as the run would, and return its plan and its model's layers."""
    for cause in (*experiment.data.inexact, *experiment.engine.info.inexact):
        launch.reporter.warn(f"A resume of this run wouldn't be bit-exact. {cause}")
    lines: list[str] = []
    if summary := getattr(experiment.engine.model, "summary", None):  # a tracked loop may have a mere layer
        summary(line_length=78, print_fn=lambda text, **_: lines.append(text))
    preview = experiment.data.source.preview
    return describe(experiment, None), "\n".join([*lines, f"{preview}\n"] if preview else lines)


@contextmanager
def new_experiment(
    document: Document, run_dir: Path | None, launch: Launch
) -> Iterator[tuple[Config, Snapshot, Experiment]]:
    """Yield the config as given, its plugins, and the prepared experiment. Errors in the block get their line."""
    if run_dir:
        RunFolder(run_dir).require_unused()
    with document.placing_errors():
        plugins = snapshot_plugins(document)
        config = load_config(document, plugins, launch.reporter, launch.cluster)
        with prepare(config, launch) as experiment:
            yield config, plugins, experiment


def continuation(document: Document, run_dir: Path, launch: Launch) -> Request | None:
    """Return how to continue the run of this config in `run_dir`, or None if it has yet to begin there.

    One of another config is an error. Its data may lie elsewhere, as on another machine, and is known by its content.
    """
    folder = RunFolder(run_dir)
    launch.cluster.require_same("another view of the folder", {f"{run_dir.name} holds a run": folder.holds_run()})
    if not folder.holds_run():
        return None
    record = recover_record(folder, launch).record
    with document.placing_errors():
        plugins = Snapshot.read(folder.source)
        config = load_config(document, plugins, launch.reporter, launch.cluster)
        given = config.to_mapping() if record.environment else config.with_secrets()  # as the run has its own
        given["plugins"] = snapshot_plugins(document).as_listed(folder.source.name)
    filled_in = compose(folder.config_file, expand=False).values if folder.config_file.exists() else record.config
    paths = {key: given["data"][key] for key, each in config.source.parameters.items() if isinstance(each, Path)}
    began_with = [with_defaults(each, config) for each in (record.requested, filled_in)]
    require_same_config([each and each | {"data": each["data"] | paths} for each in began_with], given, run_dir)
    stored = config.to_mapping()["data"]
    moved = [key for key in paths if stored[key] != record.config["data"].get(key)]
    runs = folder.members(record)
    if (launch.pause.at_step or 0) <= min(each.checkpoints.newest_step() for each in runs):
        launch.pause.at_step = None  # the same line has paused there before
    return Request([f"data.{key}={yaml_io.dump(stored[key])}" for key in moved])


def files_to_keep(config: Config) -> dict[str, bytes]:
    """Return what a new run has to copy into its source/, besides its plugins. TensorFlow is loaded by now."""
    from runner.engine import init_from

    return kept_files(config.document) | init_from.files_to_keep(config)


def files_read(experiment: Experiment) -> list[Path]:
    """Return the config's files, and the data's. Of a folder of images, the first stand for the rest."""
    return [*experiment.config.document.files, *experiment.data.fingerprint.files[:100]]


def new_record(requested: Config, code: list[Path], experiment: Experiment, launch: Launch) -> tuple[RunRecord, bytes]:
    """Return the content of run.json, and the uncommitted changes to the files of `code`."""
    record, diff = record_of(requested, experiment.config, code, experiment.data, launch)
    info = experiment.engine.info
    return replace(
        record, hardware=hardware(experiment), parameters=info.parameters, weight_names=info.weight_names
    ), diff


def record_of(
    requested: Config, in_force: Config, code: list[Path], data: PreparedData, launch: Launch
) -> tuple[RunRecord, bytes]:
    """Return the same for a run without a network."""
    git, diff = provenance.git_state(requested.document.place(()).folder, code)
    record = RunRecord.new(requested.to_mapping(), in_force.to_mapping(), launch.command, git)
    record.data_fingerprint, record.data_spec, record.rows = data.fingerprint.to_json(), data.spec.to_json(), data.rows
    record.following, record.packages = following(record.requested), provenance.packages()
    return record, diff
