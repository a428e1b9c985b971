"""Starting the run of a script, or continuing the one that an earlier start of the script began."""

import json
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import keras

from runner.aliases import JsonObject
from runner.compat.optimizers import first_plain, rate_variable, schedule_of
from runner.config.compose import compose
from runner.config.schema import COMPILED, Config
from runner.config.sections import check_config
from runner.engine.steps.compiled import has_one_rate, optimizers_of
from runner.errors import RunnerError, UsageError, first_lines
from runner.plugins import trust
from runner.plugins.snapshot import Snapshot
from runner.results.summary import newest_state
from runner.rundir.atomic import explaining_write_errors
from runner.rundir.folder import RunFolder
from runner.script.code_digest import digest
from runner.script.same_run import ADVICE, STEERING, describe_call, describe_steering, note_weights, require_same_call
from runner.script.workload import FromScript
from runner.training import start
from runner.training.launch import Launch
from runner.training.resume import resume
from runner.training.resume.origin import Origin, Request, read_origin
from runner.training.setup import Experiment, prepare
from runner.training.workload import Past


@dataclass(frozen=True)
class Script:
    """One call of `runner.fit`."""

    name: str
    seed: int
    training: JsonObject  # the config's section
    given: FromScript


def train_or_continue(script: Script, run_dir: Path | None, launch: Launch) -> RunFolder:
    """Train in a new folder, or go on in the one that holds this run, and return the folder."""
    steering = {STEERING: describe_steering(script.given, launch.hooks, script.training)}
    if run_dir and RunFolder(run_dir).holds_run():
        folder = _continue(script, steering, RunFolder(run_dir), launch)
    else:
        folder = _start(script, steering, run_dir, launch)
    _hand_back_rate(script.given.model, folder)
    return folder


def _start(script: Script, steering: JsonObject, run_dir: Path | None, launch: Launch) -> RunFolder:
    if run_dir:
        RunFolder(run_dir).require_unused()
    config = _config(script, {}, launch)
    with config.document.placing_errors(), prepare(config, launch, workload=script.given) as ready:
        description = describe_call(script.given, script.seed, script.training) | steering
        files = {RunFolder.SCRIPT_FILE: _as_file(description)} | _stored_model(script, launch)
        with _noting_weights(script, run_dir):
            return start.run_new(config, Snapshot(), _labelled(ready, script, description), run_dir, launch, files)


def _continue(script: Script, steering: JsonObject, folder: RunFolder, launch: Launch) -> RunFolder:
    """A finished run goes through the loop too, which restores the weights, the callbacks and the history."""
    if not folder.script_file.is_file():
        raise UsageError(f"{folder.shown} holds a run of a config, not of runner.fit. Choose another run_dir.")
    with folder.locked():
        origin = read_origin(folder, Request(), launch)
        if (launch.pause.at_step or 0) <= origin.step:
            launch.pause.at_step = None  # the same script has paused there before
        stored, progress = origin.record.config, origin.progress
        config = _config(script, _kept_settings(script, origin), launch)
        began_with = json.loads(folder.script_file.read_bytes())
        with prepare(config, launch, Past(fingerprint=origin.record.data_fingerprint), script.given) as ready:
            if (config.training.epochs or 0) < (reached := progress.epochs_completed + bool(progress.batch)):
                raise UsageError(
                    f"The run in {folder.shown} is in epoch {reached}, past epochs={config.training.epochs}. {ADVICE}"
                )
            now = describe_call(script.given, script.seed, script.training) | steering
            require_same_call(began_with, now, origin, _trains_on(script, origin))
            folder.write_source({RunFolder.SCRIPT_FILE: _as_file(began_with | steering)})
            rate = replace(ready.config.rate, learning_rate=stored["optimizer"]["learning_rate"])
            experiment = _labelled(replace(ready, config=replace(ready.config, rate=rate)), script, began_with)
            with _noting_weights(script, folder.path):
                resume.run_in_place(origin, experiment, launch)
    return folder


def _trains_on(script: Script, origin: Origin) -> bool:
    """Whether the call would train, as opposed to getting the result of a run that has ended."""
    stop, stored = origin.progress.stop, origin.record.config
    if stop is None or origin.record.status not in ("completed", "stopped"):
        return origin.record.status != "diverged"
    may_go_on = stop.status == "completed" or stored.get("callbacks", []) != script.given.stoppers()
    return bool(may_go_on and script.training["epochs"] > origin.progress.epochs_completed)


@contextmanager
def _noting_weights(script: Script, run_dir: Path | None) -> Iterator[None]:
    try:
        yield
    finally:
        if run_dir:
            note_weights(run_dir, script.given.model)


def _as_file(description: JsonObject) -> bytes:
    return json.dumps(description, indent=1).encode()


def _config(script: Script, kept: JsonObject, launch: Launch) -> Config:
    training = {key: value for key, value in script.training.items() if value is not None} | kept
    settings = {"seed": script.seed, "data": "script", "model": "script", "optimizer": COMPILED, "training": training}
    document = compose(settings, label="runner.fit", stored=True)
    with document.placing_errors():
        return check_config(document, [], script.name, launch.reporter.note)


def _kept_settings(script: Script, origin: Origin) -> JsonObject:
    """Return the training settings that a run keeps, whatever a later call would choose."""
    stored = origin.record.config["training"]
    kept = {key: stored[key] for key in ("monitor", "mode", "compile")}
    # `initial_epoch` is how a Keras script says that it goes on, which the run knows already.
    asked, reached = script.training["initial_epoch"], max(origin.progress.epochs_completed, stored["initial_epoch"])
    if asked > reached:
        raise UsageError(
            f"The run in {origin.folder.shown} has trained {reached} epochs, not initial_epoch={asked}. {ADVICE}"
        )
    return kept | {"initial_epoch": stored["initial_epoch"]}


def _labelled(experiment: Experiment, script: Script, description: JsonObject) -> Experiment:
    """Put enough into the config for `compare` to tell scripts apart, and for a new patience to lift a stop."""
    config, optimizer = experiment.config, description["compile"]["optimizer"]
    layers = {key: value for key, value in description.items() if key.startswith(("model", "layer "))}
    compiled = description["compile"] | {"optimizer": optimizer | {"learning_rate": None}}
    optimizers = optimizers_of(script.given.model)
    schedule = schedule_of(optimizers[0])
    labels = {
        "kind": layers["model"]["class"],
        "layers": digest(layers),
        "optimizer": " and ".join(type(first_plain(each)).__name__ for each in optimizers),
        "schedule": type(schedule).__name__ if schedule else "",
        "compile": digest(compiled),
    }
    architecture = replace(config.architecture, parameters=labels)
    return replace(experiment, config=replace(config, architecture=architecture))


def _stored_model(script: Script, launch: Launch) -> dict[str, bytes]:
    """Return the model as a .keras file, from which `predict` and `export` rebuild it, if Keras can store it."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file = Path(folder, RunFolder.SCRIPT_MODEL_FILE)
        try:
            with explaining_write_errors(file):
                script.given.model.save(file)
        except RunnerError:
            raise
        except Exception as error:  # whatever the user's get_config raises
            cause = f"Keras can't store this model ({first_lines(error)[:200]})"
            launch.reporter.note(f"{cause}, so `runner predict` and `runner export` won't work on the run's folder.")
            return {}
        trust.remember(trust.in_keras_file(file))
        return {file.name: file.read_bytes()}


def _hand_back_rate(model: keras.Model, folder: RunFolder) -> None:
    """Leave the rate of the next step in the optimizer, as a callback under `fit` would have."""
    variable, rate = rate_variable(model.optimizer), newest_state(folder).get("stats", {}).get("learning_rate")
    if variable is not None and rate is not None and has_one_rate(model):
        variable.assign(rate)
