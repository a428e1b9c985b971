"""Telling whether a call of `runner.fit` is the same run as the one in its folder."""

import json
import platform

import numpy as np

from runner.aliases import JsonObject
from runner.config.values import differences, show
from runner.errors import UsageError
from runner.script.description import CODE, describe_compile, describe_model
from runner.training.resume.origin import Origin
from runner.training.setup import Given

ADVICE = "To start over, choose another run_dir, or delete this one."
_FIXED_ARGUMENTS = (
    "batch_size",
    "shuffle",
    "steps_per_epoch",
    "class_weights",
    "validation_batch_size",
    "dtype_policy",
)
_DIFFERENCES_SHOWN = 10


def describe_call(given: Given, seed: int, training: JsonObject) -> JsonObject:
    """Return all that must stay the same for a call to continue a run. The model is built by now."""
    model, data = given.model, given.data
    shapes = {name or "x": f"{each.dtype} {list(each.shape)}" for name, each in data.spec.inputs.items()}
    return {
        "python": ".".join(platform.python_version_tuple()[:2]),
        "data": shapes
        | {f"{name} rows": rows for name, rows in data.rows.items()}
        | {f"{name} content": each[:12] for name, each in data.fingerprint.splits.items()},
        "fit": {"seed": seed} | {key: training[key] for key in _FIXED_ARGUMENTS},
        "compile": describe_compile(model),
        **describe_model(model),
    }


def require_same_call(began_with: JsonObject, now: JsonObject, origin: Origin) -> None:
    """Refuse a call whose description differs from the run's, and show the differences."""
    found = differences(began_with, json.loads(json.dumps(now)))
    if found.pop("python", None):  # another version has other bytecode
        found = {key: pair for key, pair in found.items() if not key.endswith(f".{CODE}")}
    for key in [key for key in found if key.endswith(".learning_rate")]:
        if _is_rate_of(origin, found[key][1]):  # the same model object again, whose rate a callback has lowered
            del found[key]
    if found:
        lines = [f"  {key}: was {show(old)}, now {show(new)}" for key, (old, new) in found.items()]
        more = [f"  and {len(lines) - _DIFFERENCES_SHOWN} more"] if len(lines) > _DIFFERENCES_SHOWN else []
        title = f"The run in {origin.folder.shown} began with another model, other data or other settings:"
        raise UsageError("\n".join([title, *lines[:_DIFFERENCES_SHOWN], *more, ADVICE]))


def _is_rate_of(origin: Origin, rate: object) -> bool:
    saved = origin.checkpoint.state["stats"]["learning_rate"] if origin.checkpoint else None
    return isinstance(rate, float) and saved is not None and bool(np.isclose(rate, saved, rtol=1e-6, atol=0))
