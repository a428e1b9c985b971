"""Starting a new run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.config.compose import ConfigSource, compose
from runner.config.plugin_list import snapshot_plugins
from runner.display.live.reporter import Plan
from runner.plugins.snapshot import Snapshot
from runner.results.summary import newest_state
from runner.rundir import provenance
from runner.rundir.folder import RunFolder, RunRecord
from runner.training.changes import require_same_config
from runner.training.launch import Launch, describe, hardware, run
from runner.training.resume import Request, resume
from runner.training.setup import Experiment, load_config, prepare


def train(source: ConfigSource, overrides: Sequence[str], run_dir: Path | None, launch: Launch) -> RunFolder:
    document = compose(source, overrides)
    if run_dir:
        RunFolder(run_dir).require_unused()
    with document.placing_errors():
        plugins = snapshot_plugins(document)
        config = load_config(document, plugins, _default_name(source), launch.reporter, launch.team)
        requested = config.to_mapping()
        with prepare(config, launch.reporter, launch.hooks, team=launch.team) as experiment:
            git, diff = provenance.git_state(document.place(()).folder)
            record = _new_record(experiment, requested, git, launch)
            with launch.pause.catching_signals():
                folder = RunFolder(run_dir) if run_dir else RunFolder.make_fresh(config.name)
                with folder.claim():
                    folder.create(record, plugins, diff)
                    run(experiment, folder, record, None, launch)
    return folder


def train_or_resume(source: ConfigSource, overrides: Sequence[str], run_dir: Path, launch: Launch) -> RunFolder:
    """The one line that a scheduler can repeat until the run is finished."""
    folder = RunFolder(run_dir)
    launch.team.require_same("another view of the folder", {f"{run_dir.name} holds a run": folder.holds_run()})
    if not folder.holds_run():
        return train(source, overrides, run_dir, launch)
    record = folder.read_record()
    document = compose(source, overrides)
    with document.placing_errors():
        plugins = Snapshot.read(folder.source)
        given = load_config(document, plugins, _default_name(source), launch.reporter, launch.team).to_mapping()
        given["plugins"] = snapshot_plugins(document).as_listed(folder.source.name)
    filled_in = compose(folder.config_file).values if folder.config_file.exists() else record.config
    require_same_config([record.requested, filled_in], given, run_dir)
    if (launch.pause.at_step or 0) <= newest_state(folder).get("stats", {}).get("global_step", 0):
        launch.pause.at_step = None  # the same line has paused there before
    return resume(folder, Request(), launch)


def dry_run(source: ConfigSource, overrides: Sequence[str], run_dir: Path | None, launch: Launch) -> tuple[Plan, str]:
    """Check everything that a run would, and write nothing. Returns the plan, and the model's layers as text."""
    document = compose(source, overrides)
    if run_dir:
        RunFolder(run_dir).require_unused()
    with document.placing_errors():
        plugins = snapshot_plugins(document)
        config = load_config(document, plugins, _default_name(source), launch.reporter, launch.team)
        with prepare(config, launch.reporter, launch.hooks, team=launch.team) as experiment:
            for cause in (*experiment.data.inexact, *experiment.engine.inexact):
                launch.reporter.warn(f"A resume of this run wouldn't be bit-exact. {cause}")
            config.plugins = [str(plugins.modules[n].original) if n in plugins.modules else n for n in plugins.entries]
            return describe(experiment, None), experiment.engine.summary()


def _default_name(source: ConfigSource) -> str:
    return "run" if isinstance(source, Mapping) else Path(source).stem


def _new_record(
    experiment: Experiment, requested: dict[str, Any], git: dict[str, Any] | None, launch: Launch
) -> RunRecord:
    return RunRecord(
        name=experiment.config.name,
        command=launch.command,
        created=provenance.now(),
        versions=provenance.versions(),
        hardware=hardware(experiment),
        git=git,
        data_fingerprint=experiment.data.fingerprint.to_json(),
        data_spec=experiment.data.spec.to_json(),
        rows=experiment.data.rows,
        parameters=experiment.engine.parameter_count,
        weight_names=experiment.engine.variables.weight_names,
        requested=requested,
        config=experiment.config.to_mapping(),
    )
