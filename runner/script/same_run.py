"""Telling whether a call is the one that made the stage in its folder, or goes on from it."""

import json
import linecache
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import cast

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import JsonObject
from runner.config.values import differences, show
from runner.data.fingerprint import hash_arrays
from runner.data.prepare import PreparedData
from runner.errors import UsageError
from runner.hooks.base import Hook
from runner.internals.datasets import held_tensors, pipeline_stages
from runner.script.code_digest import code_digest, digest, is_user_function
from runner.script.description import (
    CODE,
    VALUES,
    describe_compile,
    describe_listener,
    describe_model,
    describe_optimizers,
    values_in,
)
from runner.script.first_weights import describe_weights, weights_digest
from runner.script.workload import Stage
from runner.training.resume.origin import Origin

ADVICE = "To start over, choose another run_dir, or delete this one."
_STORED_ADVICE = (
    "A flag may change the epochs, the rate and the callbacks. All else must come out the same at each start, "
    "so it can't depend on the time or on files that have changed."
)
WEIGHTS, STEERING = "first weights", "steering"  # keys of a description
_FIXED_ARGUMENTS = (
    "batch_size",
    "shuffle",
    "steps_per_epoch",
    "class_weights",
    "validation_batch_size",
    "dtype_policy",
)
_DIFFERENCES_SHOWN = 10

_handed_back: dict[Path, str] = {}  # the weights that this process's last call on each folder has left in its model


@dataclass(frozen=True)
class Caller:
    """The module that holds a tracked loop."""

    names: Mapping[str, object]

    def mentions(self, word: str) -> bool:
        """Whether its source has the word."""
        return any(word in line for line in linecache.getlines(str(self.names.get("__file__"))))

    def describe(self) -> JsonObject:
        """Return hashes of its functions, and of the options that they read."""
        found = (getattr(each, "python_function", each) for each in self.names.values() if callable(each))
        functions = [cast(FunctionType, each) for each in found if is_user_function(each)]
        return {"functions": {CODE: code_digest(functions)}}


def describe(stage: Stage, seed: int) -> JsonObject:
    """Return all that must stay the same for a call to continue a stage."""
    described: JsonObject = {"python": ".".join(platform.python_version_tuple()[:2])} | stage.describe()
    return dict(json.loads(json.dumps(described | {"fit": {"seed": seed} | described.get("fit", {})})))


def describe_fit(model: keras.Model, data: PreparedData, training: JsonObject) -> JsonObject:
    """Describe a call of `fit`."""
    shapes = {name or "x": f"{each.dtype} {list(each.shape)}" for name, each in data.spec.inputs.items()}
    return {
        "data": shapes
        | {f"{name} rows": rows for name, rows in data.rows.items()}
        | {f"{name} content": each[:12] for name, each in data.fingerprint.splits.items()},
        "fit": {key: training.get(key) for key in _FIXED_ARGUMENTS},
        "compile": describe_compile(model),
        **describe_model(model),
        VALUES: values_in(model),
        WEIGHTS: describe_weights(model),
    }


def describe_loop(layers: Sequence[keras.Layer], optimizers: Sequence[keras.Optimizer], dataset: object) -> JsonObject:
    """Describe a tracked loop. Of a dataset, only what it holds in memory counts."""
    if isinstance(dataset, tf.data.Dataset):
        dataset = [each for stage in pipeline_stages(dataset) for each in held_tensors(stage)]
    parts = keras.tree.flatten(dataset) if isinstance(dataset, list | tuple | np.ndarray) else []
    arrays = [np.asarray(each) for each in parts if hasattr(each, "dtype")]
    described: JsonObject = {"model": {"class": "loop"}, "compile": describe_optimizers(optimizers)}
    for number, layer in enumerate(layers, start=1):
        described |= {
            f"{key} of model {number}" if number > 1 else key: each for key, each in describe_model(layer).items()
        }
    content = hash_arrays(each for each in arrays if each.dtype != object)[:12]
    return described | {"data": {"content": content}} | ({WEIGHTS: describe_weights(layers[0])} if layers else {})


def describe_steering(stage: Stage, hooks: Sequence[Hook]) -> JsonObject:
    """Return what may change while there is more to train, as a config's hooks may."""
    callbacks = [each for each in stage.listeners if type(each) is not keras.callbacks.History]
    described: JsonObject = {f"callback {number}": describe_listener(each) for number, each in enumerate(callbacks, 1)}
    described |= {f"hook {number}": describe_listener(each) for number, each in enumerate(hooks, 1)}
    described |= stage.steering | {"validation_freq": stage.training.get("validate_every_epochs")}
    return {STEERING: json.loads(json.dumps(described))}


def labels(description: JsonObject) -> JsonObject:
    """Return the settings of the stage's `model` section."""
    layers = {key: value for key, value in description.items() if key.startswith(("model", "layer "))}
    optimizers = [each for key, each in description["compile"].items() if key.startswith("optimizer")]
    inner = [each.get("inner_optimizer", {}).get("class_name", each["class"]) for each in optimizers]
    rate = rate_of(description)
    without_rate = {"optimizer": optimizers[0] | {"learning_rate": None}} if optimizers else {}
    return {
        "kind": layers["model"]["class"],
        "layers": digest(layers),
        "optimizer": " and ".join(inner) or "no optimizer",
        "schedule": rate.get("class", "") if isinstance(rate, dict) else "",
        "compile": digest(description["compile"] | without_rate),
    }


def rate_of(description: JsonObject) -> object:
    """Return the first optimizer's rate, or the description of its schedule."""
    return description["compile"].get("optimizer", {}).get("learning_rate")


def note_weights(folder: Path, model: keras.Model | None) -> None:
    """Remember the weights that a call has ended with, by which the next one is known to go on from it."""
    _handed_back[folder.resolve()] = weights_digest(model.weights if model else ())


def require_same_call(
    began_with: JsonObject, now: JsonObject, origin: Origin, trains_on: bool, is_stored: bool
) -> None:
    """Refuse a call whose description differs from the run's, and show the differences.

    Unless it `trains_on`, it would get the stored result, so then nothing at all may differ. If the script
    `is_stored`, only a flag can have changed the rate or a callback, and that is meant for what is yet to train.
    """
    # What an earlier format didn't describe can't be compared.
    now = {key: value for key, value in now.items() if key in began_with or key not in (VALUES, WEIGHTS, STEERING)}
    found = differences(began_with, now)
    if found.pop("python", None):  # another version has other bytecode
        found = {key: pair for key, pair in found.items() if not key.endswith(f".{CODE}")}
    weights = {key: found.pop(key) for key in [*found] if key.startswith(WEIGHTS)}
    goes_on = WEIGHTS not in now or (bool(weights) and _has_last_weights(origin, now[WEIGHTS]["all"]))
    if weights and not goes_on and not _is_another_draw(weights, now[WEIGHTS], origin, trains_on):
        found |= weights
    found = {key: pair for key, pair in found.items() if not _may_differ(key, pair, origin, goes_on, trains_on)}
    found = {key: pair for key, pair in found.items() if not (is_stored and _is_steering(key, pair))}
    if found:
        lines = [
            f"  {key.removeprefix(f'{STEERING}.')}: was {show(old)}, now {show(new)}"
            for key, (old, new) in found.items()
        ]
        more = [f"  and {len(lines) - _DIFFERENCES_SHOWN} more"] if len(lines) > _DIFFERENCES_SHOWN else []
        title = f"The run in {origin.folder.shown} began with another model, other data or other settings:"
        raise UsageError(
            "\n".join([title, *lines[:_DIFFERENCES_SHOWN], *more, _STORED_ADVICE if is_stored else ADVICE])
        )
    if weights and goes_on and not trains_on and not is_stored:
        fix = "To train on, raise `epochs`, which counts from the run's start, or give this call a run_dir of its own."
        raise UsageError(f"The run in {origin.folder.shown} has ended, and this model has its trained weights. {fix}")


def _is_steering(key: str, pair: tuple[object, object]) -> bool:
    is_rate = key == "compile.optimizer.learning_rate" and all(isinstance(each, float) for each in pair)
    return is_rate or key.startswith(STEERING) or key == VALUES


def _may_differ(key: str, pair: tuple[object, object], origin: Origin, goes_on: bool, trains_on: bool) -> bool:
    if key.startswith(STEERING):
        return trains_on or (key.endswith(".mode") and "auto" in pair)  # training settles a callback's direction
    # The model that has trained has the rate that a callback has left it with.
    saved = origin.checkpoint.state["stats"]["learning_rate"] if origin.checkpoint and goes_on else None
    rate = pair[1] if key.endswith(".learning_rate") else None
    return isinstance(rate, float) and saved is not None and bool(np.isclose(rate, saved, rtol=1e-6, atol=0))


def _has_last_weights(origin: Origin, digest: str) -> bool:
    if digest == _handed_back.get(origin.folder.path.resolve()):
        return True
    arrays = zip(
        origin.record.weight_names, origin.checkpoint.arrays["model"] if origin.checkpoint else (), strict=False
    )
    return digest == weights_digest(array for name, array in arrays if name)


def _is_another_draw(differing: JsonObject, now: JsonObject, origin: Origin, trains_on: bool) -> bool:
    """Whether only chance has chosen other weights, as when a script without a seed is started again."""
    is_restart = now["seed"] is None and origin.folder.path.resolve() not in _handed_back
    return differing.keys() == {f"{WEIGHTS}.all"} and (trains_on or is_restart)
