"""Telling whether a call of `runner.fit` is the one that made the run in its folder, or goes on from it."""

import json
import platform
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from runner.aliases import JsonObject
from runner.config.values import differences, show
from runner.errors import UsageError
from runner.hooks.base import Hook
from runner.script.description import CODE, VALUES, describe_compile, describe_listener, describe_model, values_in
from runner.script.first_weights import describe_weights, weights_digest
from runner.script.workload import FromScript
from runner.training.resume.origin import Origin

ADVICE = "To start over, choose another run_dir, or delete this one."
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


def describe_call(given: FromScript, seed: int, training: JsonObject) -> JsonObject:
    """Return all that must stay the same for a call to continue a run. The model is built by now."""
    model, data = given.model, given.data
    shapes = {name or "x": f"{each.dtype} {list(each.shape)}" for name, each in data.spec.inputs.items()}
    described = {
        "python": ".".join(platform.python_version_tuple()[:2]),
        "data": shapes
        | {f"{name} rows": rows for name, rows in data.rows.items()}
        | {f"{name} content": each[:12] for name, each in data.fingerprint.splits.items()},
        "fit": {"seed": seed} | {key: training[key] for key in _FIXED_ARGUMENTS},
        "compile": describe_compile(model),
        **describe_model(model),
        VALUES: values_in(model),
        WEIGHTS: describe_weights(model),
    }
    return dict(json.loads(json.dumps(described)))


def describe_steering(given: FromScript, hooks: Sequence[Hook], training: JsonObject) -> JsonObject:
    """Return what may change while there is more to train, as a config's hooks may."""
    callbacks = [each for each in given.listeners.callbacks if type(each) is not keras.callbacks.History]
    described = {f"callback {number}": describe_listener(each) for number, each in enumerate(callbacks, 1)}
    described |= {f"hook {number}": describe_listener(each) for number, each in enumerate(hooks, 1)}
    return dict(json.loads(json.dumps(described | {"validation_freq": training["validate_every_epochs"]})))


def note_weights(folder: Path, model: keras.Model) -> None:
    """Remember the weights that a call has ended with, by which the next one is known to go on from it."""
    _handed_back[folder.resolve()] = weights_digest(model.weights)


def require_same_call(began_with: JsonObject, now: JsonObject, origin: Origin, trains_on: bool) -> None:
    """Refuse a call whose description differs from the run's, and show the differences.

    Unless it `trains_on`, it would get the stored result, so then nothing at all may differ.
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
    if found:
        lines = [
            f"  {key.removeprefix(f'{STEERING}.')}: was {show(old)}, now {show(new)}"
            for key, (old, new) in found.items()
        ]
        more = [f"  and {len(lines) - _DIFFERENCES_SHOWN} more"] if len(lines) > _DIFFERENCES_SHOWN else []
        title = f"The run in {origin.folder.shown} began with another model, other data or other settings:"
        raise UsageError("\n".join([title, *lines[:_DIFFERENCES_SHOWN], *more, ADVICE]))
    if weights and goes_on and not trains_on:
        fix = "To train on, raise `epochs`, which counts from the run's start, or give this call a run_dir of its own."
        raise UsageError(f"The run in {origin.folder.shown} has ended, and this model has its trained weights. {fix}")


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
