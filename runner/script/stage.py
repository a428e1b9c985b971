"""Opening the folder of a stage: a new one, or the one in which an earlier start of the script began it."""

import copy
import json
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import keras

from runner.aliases import JsonObject
from runner.config.compose import assign
from runner.config.document import Place
from runner.config.schema import Config
from runner.config.sections import check_config
from runner.config.values import COMPILED, differences
from runner.display.live.reporter import Muted
from runner.errors import RunnerError, SettingError, UsageError, first_lines
from runner.internals.seeds import global_seed
from runner.plugins import trust
from runner.plugins.snapshot import Snapshot
from runner.rundir.atomic import explaining_write_errors
from runner.rundir.folder import RunFolder
from runner.script import same_run
from runner.script.inputs import UnsuitedError
from runner.script.sequence import Slot
from runner.script.workload import Stage
from runner.training import start
from runner.training.launch import Launch
from runner.training.resume import resume
from runner.training.resume.origin import Origin, Request, read_origin
from runner.training.running import Training
from runner.training.setup import Experiment, prepare
from runner.training.workload import Past


@dataclass(frozen=True)
class Opened:
    """A stage in its folder."""

    training: Training
    launch: Launch
    trains: bool = True  # if not, the loop only restores the weights, the callbacks and the history
    has_new_rate: bool = False  # the optimizer's is another than the stage began with


@contextmanager
def opened(stage: Stage, slot: Slot) -> Iterator[Opened]:
    """Hold the stage's folder during the block, and then tell the sequence how it has ended."""
    has_begun = slot.folder and slot.folder.holds_run()
    with (_continued if has_begun else _started)(stage, slot) as found:
        slot.sequence.opened(slot, found.training, found.trains)
        try:
            yield found
        except Exception:
            if slot.sequence.is_stored:  # the script may catch it and go on, as it then does at each start
                _close(found, slot)
            raise
        finally:
            same_run.note_weights(found.training.folder.path, stage.model)
    _close(found, slot)


def _close(found: Opened, slot: Slot) -> None:
    state, first = (
        found.training.folder.checkpoints.newest_state(),
        found.training.record.config["training"]["initial_epoch"],
    )
    steps, reached = state.get("stats", {}).get("global_step", 0), state.get("progress", {}).get("epochs_completed", 0)
    slot.sequence.closed(found.training, steps, max(1, reached - first))


@contextmanager
def _started(stage: Stage, slot: Slot) -> Iterator[Opened]:
    if slot.folder:
        slot.folder.require_unused()
    seed = slot.sequence.seed(global_seed()) if stage.seed is None else stage.seed
    steering = same_run.describe_steering(stage, slot.launch.hooks)
    with ExitStack() as stack:
        stack.enter_context(slot.sequence.settings.placing_errors())
        with _noting_unsuited(stage):
            config = _config(stage, slot, {"seed": seed})
            ready = stack.enter_context(prepare(config, slot.launch, workload=stage))
        description = same_run.describe(stage, seed) | steering
        experiment = slot.sequence.prepared(_labelled(ready, description))
        files = {RunFolder.SCRIPT_FILE: _as_file(description)} | _stored_model(stage.model, slot.launch)
        training = stack.enter_context(
            start.new_folder(config, Snapshot(), experiment, slot.folder, slot.launch, files)
        )
        yield Opened(training, slot.launch)


@contextmanager
def _noting_unsuited(stage: Stage) -> Iterator[None]:
    """Whatever else goes wrong, Keras's own `fit` may yet run the call, or else say what is wrong with it."""
    try:
        yield
    except Exception as error:
        path = error.path if isinstance(error, SettingError) else ()
        if stage.driven or path[:1] == ("hooks",) or path in (("training", "monitor"), ("training", "mode")):
            raise
        raise UnsuitedError(first_lines(error)) from error


@contextmanager
def _continued(stage: Stage, slot: Slot) -> Iterator[Opened]:
    folder, launch = slot.folder, slot.launch
    assert folder
    if not folder.script_file.is_file():
        raise UsageError(f"{folder.shown} holds a run of `runner train`, not of runner.fit. Choose another run_dir.")
    with folder.locked():
        origin = read_origin(folder, Request(), launch)
        if (launch.pause.at_step or 0) <= origin.step:
            launch.pause.at_step = None  # the same script has paused there before
        stored, began_with = origin.record.config, json.loads(folder.script_file.read_bytes())
        with slot.sequence.settings.placing_errors():
            config = _config(stage, slot, _kept_settings(stage, origin))
        steering = same_run.describe_steering(stage, launch.hooks)
        with config.document.placing_errors(), prepare(config, launch, Past(fingerprint={}), stage) as ready:
            now = same_run.describe(stage, config.seed) | steering
            has_new_rate = slot.sequence.is_stored and same_run.rate_of(now) != same_run.rate_of(began_with)
            trains = _trains_on(ready, origin, has_new_rate)
            same_run.require_same_call(began_with, now, origin, trains, slot.sequence.is_stored)
            if not trains and slot.sequence.is_stored:
                launch.reporter.note(f"Stage {slot.number} has finished, and is restored.")
                launch = replace(launch, reporter=Muted(launch.reporter), supervised=True)
            takes_rate = has_new_rate and trains and ready.engine.info.takes_rate
            if not takes_rate:
                rate = replace(ready.config.optimizer.rate, learning_rate=stored["optimizer"]["learning_rate"])
                ready = replace(
                    ready, config=replace(ready.config, optimizers=[replace(ready.config.optimizer, rate=rate)])
                )
            experiment = slot.sequence.prepared(_labelled(ready, began_with))
            if trains and slot.sequence.folder:
                slot.sequence.folder.set_aside_stages(after=slot.number)  # they began where this one had ended
            with resume.in_place(origin, experiment, ["optimizer.learning_rate="] * takes_rate, launch) as training:
                kept = began_with | steering | ({"compile": now["compile"]} if takes_rate else {})
                folder.write_source({RunFolder.SCRIPT_FILE: _as_file(kept)})
                yield Opened(training, launch, trains, has_new_rate)


def _trains_on(ready: Experiment, origin: Origin, has_new_rate: bool) -> bool:
    """Whether the call would train, as opposed to getting the result of a stage that has ended."""
    stop, epochs = origin.progress.stop, ready.config.training.epochs or 0
    reached = origin.progress.epochs_completed + bool(origin.progress.batch)
    if 0 < epochs < reached and not (ready.engine.is_driven and stop):
        cause = f"is in epoch {reached}, past epochs={epochs}"
        raise UsageError(f"The run in {origin.folder.shown} {cause}. {same_run.ADVICE}")
    if stop is None or origin.checkpoint is None:
        return origin.record.status != "diverged" or has_new_rate
    ended_with = origin.checkpoint.state["config"]
    if stop.status == "completed":
        return epochs > (ended_with["training"]["epochs"] or 0)
    rules = [{key: each.get(key) for key in ("callbacks", "hooks")} for each in (ended_with, ready.config.to_mapping())]
    return bool(differences(*rules)) and not 0 < epochs <= reached


def _as_file(description: JsonObject) -> bytes:
    return json.dumps(description, indent=1).encode()


def _config(stage: Stage, slot: Slot, kept: JsonObject) -> Config:
    """Return the sequence's settings, with those of the call."""
    document = replace(copy.deepcopy(slot.sequence.settings), name=slot.sequence.name)
    training = {f"training.{key}": value for key, value in stage.training.items() if value is not None}
    for key, value in ({"data": "script", "model": "script", "optimizer": COMPILED} | training | kept).items():
        assign(document, key, value, Place("fit", Path.cwd()))
    config = check_config(document, slot.launch.reporter.note)
    return replace(config, training=replace(config.training, epochs=stage.training["epochs"]))


def _kept_settings(stage: Stage, origin: Origin) -> JsonObject:
    """Return the settings that a stage keeps, whatever a later call would choose."""
    stored = origin.record.config["training"]
    # `initial_epoch` is how a Keras script says that it goes on, which the run knows already.
    asked, reached = stage.training["initial_epoch"], max(origin.progress.epochs_completed, stored["initial_epoch"])
    if asked > reached and not stage.driven:
        cause = f"has trained {reached} epochs, not initial_epoch={asked}"
        raise UsageError(f"The run in {origin.folder.shown} {cause}. {same_run.ADVICE}")
    kept = {f"training.{key}": stored[key] for key in ("monitor", "mode", "compile", "initial_epoch", "keyed_random")}
    return kept | {"seed": origin.record.config["seed"] if stage.seed is None else stage.seed}


def _labelled(experiment: Experiment, description: JsonObject) -> Experiment:
    """Put the names of the model and the optimizer into the config, from which the displays take them."""
    architecture = replace(experiment.config.architecture, parameters=same_run.labels(description))
    return replace(experiment, config=replace(experiment.config, architecture=architecture))


def _stored_model(model: keras.Model | None, launch: Launch) -> dict[str, bytes]:
    """Return the model as a .keras file, from which `predict` and `export` rebuild it, if Keras can store it."""
    if model is None:
        return {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file = Path(folder, RunFolder.SCRIPT_MODEL_FILE)
        try:
            with explaining_write_errors(file):
                model.save(file)
        except RunnerError:
            raise
        except Exception as error:  # whatever the user's get_config raises
            cause = f"Keras can't store this model ({first_lines(error)[:200]})"
            launch.reporter.note(f"{cause}, so `runner predict` and `runner export` won't work on the run's folder.")
            return {}
        trust.remember(trust.in_keras_file(file))
        return {file.name: file.read_bytes()}
