"""Recovering a run's record when run.json is damaged or missing. Nothing is written here."""

from dataclasses import dataclass

import pydantic_core

from runner.aliases import JsonObject
from runner.config.compose import compose
from runner.errors import RunnerError
from runner.rundir import provenance
from runner.rundir.folder import DamagedRecordError, RunFolder
from runner.rundir.migration import migrate
from runner.rundir.run_record import RunRecord
from runner.training.launch import Launch
from runner.training.resume import changes
from runner.training.setup import Experiment
from runner.validation import from_json

# The fields that neither a checkpoint nor the data can give again.
_IRREPLACEABLE = {
    "command": "the first command",
    "git": "the git commit",
    "hardware": "the versions and the hardware that it began on",
    "data_fingerprint": "the data's fingerprint, so make sure that the data hasn't changed",
    "changes": "the steps of any changed settings",
    "resumes": "the list of resumes",
    "parent": "the parent, if it is a fork",
    "time_spent": "the time spent so far",
}


@dataclass
class Recovered:
    """A run's record, and whether run.json has yet to be replaced by it."""

    record: RunRecord
    was_damaged: bool = False


def recover_record(folder: RunFolder, launch: Launch) -> Recovered:
    """Read run.json or else, with a warning, its backup, or else rebuild it from its remains and a checkpoint."""
    try:
        return Recovered(folder.read_record())
    except DamagedRecordError as error:
        damage = error.damage
    if backup := folder.read_backup():
        launch.reporter.warn(f"{damage} It is restored from {folder.backup_file.name}, and nothing is lost.")
        return Recovered(backup, was_damaged=True)
    state, salvaged = folder.checkpoints.newest_state(), _salvage(folder)
    if not state:
        raise RunnerError(f"{damage} The run has no checkpoint to rebuild it from. {folder.how_to_start_over()}")
    lost = [name for name in _IRREPLACEABLE if name not in salvaged]
    causes = "; ".join(_IRREPLACEABLE[name] for name in lost) or "nothing"
    launch.reporter.warn(f"{damage} It is rebuilt from the newest checkpoint. Lost: {causes}.")
    return Recovered(_rebuild(folder, state, salvaged, launch.cluster.size), was_damaged=True)


def complete_record(record: RunRecord, experiment: Experiment) -> None:
    """Give a rebuilt `record` what only the prepared `experiment` can tell."""
    data, model = experiment.data, experiment.engine.info
    record.data_fingerprint = record.data_fingerprint or data.fingerprint.to_json()
    record.data_spec = record.data_spec if "targets" in record.data_spec else data.spec.to_json()
    record.packages = record.packages or provenance.packages()
    record.rows, record.parameters, record.weight_names = data.rows, model.parameters, model.weight_names


def _salvage(folder: RunFolder) -> JsonObject:
    """Return the fields of a run.json that was cut short, without the last, which may be incomplete."""
    try:
        fields = pydantic_core.from_json(folder.record_file.read_bytes(), allow_partial=True)
        salvaged = dict(list(fields.items())[:-1])
    except (OSError, ValueError, AttributeError):
        return {}
    if "changes" not in salvaged:  # the config may have changes that are newer than the checkpoint
        salvaged.pop("config", None)
    return salvaged


def _rebuild(folder: RunFolder, state: JsonObject, salvaged: JsonObject, workers: int) -> RunRecord:
    unknown = RunRecord(
        name=state["config"]["name"],
        command=[],
        created="",
        versions={},
        hardware={"workers": workers},
        git=None,
        data_fingerprint={},
        data_spec={},
        rows={},
        parameters=0,
        weight_names=[],
        requested={},
        config=state["config"],
        changes=_changes_up_to(folder, state),
        environment=state.get("environment", {}),
        format_version=state.get("format_version", 1),
    )
    try:
        # Paused, so that even a finished run is prepared and tested again, which gives back its results.
        return from_json(RunRecord, migrate(vars(unknown) | salvaged | {"status": "paused"}, folder.shown))
    except ValueError as error:
        raise RunnerError(f"Can't repair {folder.record_file} ({error}). Delete it, and resume again.") from error


def _changes_up_to(folder: RunFolder, state: JsonObject) -> list[changes.Change]:
    """Return as many changes as the checkpoint has applied, since it finds later ones by their position."""
    step, count = state["stats"]["global_step"], state["progress"]["changes_applied"]
    first = (
        compose(folder.config_file, expand=False).values if count and folder.config_file.exists() else state["config"]
    )
    known = changes.find_changes(first, state["config"], (), step)
    return [*known, *[changes.change(step, "unknown", None, None)] * count][:count]
