"""Describing a script's model and its compile settings as plain data, to tell whether they have changed."""

import functools
import inspect
import warnings
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import cast

import keras
import numpy as np

from runner.aliases import JsonObject
from runner.engine.steps.compiled import optimizers_of
from runner.internals.layers import all_layers
from runner.internals.models import compile_arguments, inbound_layers
from runner.internals.optimizers import schedule_of
from runner.script.code_digest import code_digest, digest, is_numeric, is_user_function, referred_settings, user_methods

# Names are numbered by what the process built before, and a seed only chooses first values, which a resume replaces.
_IGNORED_KEYS = ("name", "seed", "module", "registered_name", "shared_object_id", "dtype", "build_config")
# Keras's own bookkeeping among a layer's attributes.
_IGNORED_ATTRIBUTES = (
    "name", "built", "compiled", "stop_training", "stop_evaluating", "stop_predicting", "steps_per_execution",
    "unrolled_steps_per_execution", "autocast", "supports_jit", "loss",
)  # fmt: skip
_LONG = 50  # entries of a list, beyond which only its hash is kept
CODE = "code"  # the key of a hash of the user's own code
VALUES = "options"  # and of one of the numbers that this code reads from the script's dicts and objects


def describe_model(model: keras.Model) -> JsonObject:
    """Return each layer's class and settings by its position, with a hash of any code of the user's."""
    layers = [each for each in all_layers(model) if not isinstance(each, keras.layers.InputLayer)]
    # A Sequential keeps a Functional of its own layers.
    inner = {id(each) for layer in layers if isinstance(layer, keras.Sequential) for each in vars(layer).values()}
    layers = [each for each in layers if not (id(each) in inner and isinstance(each, keras.Function))]
    positions = {id(layer): index for index, layer in enumerate(layers)}
    described = [_layer(layer, positions) for layer in layers]
    return {"model": described[0]} | {f"layer {index}": each for index, each in enumerate(described) if index}


def describe_compile(model: keras.Model) -> JsonObject:
    """Return the optimizers, the losses and the metrics, with their settings."""
    given = compile_arguments(model)
    names = ("loss", "loss_weights", "metrics", "weighted_metrics", "run_eagerly", "jit_compile")
    return describe_optimizers(optimizers_of(model)) | {name: _plain(given.get(name)) for name in names}


def describe_optimizers(optimizers: Sequence[keras.Optimizer]) -> JsonObject:
    """Return the settings of each."""
    return {f"optimizer {n}" if n > 1 else "optimizer": _optimizer(each) for n, each in enumerate(optimizers, 1)}


def values_in(model: keras.Model) -> str:
    """Return a hash of the options that the user's code in the model, its losses or its schedule reads."""
    schedules = [schedule_of(each) for each in optimizers_of(model)]
    parts = [*all_layers(model), *keras.tree.flatten(compile_arguments(model)), *schedules]
    return digest([referred_settings(_functions_of(each)) + _bound(each) for each in parts])


def describe_listener(listener: object) -> JsonObject:
    """Return the class of a callback or a hook, the settings that its constructor took, and a hash of its code."""
    # Other attributes are state. A log's folder is often named after the time, and changes no result.
    names = {name for kind in type(listener).__mro__[:-1] for name in inspect.signature(kind.__init__).parameters}  # type: ignore[misc]
    given = {name.lstrip("_"): each for name, each in vars(listener).items() if name.lstrip("_") in names}
    given = {name: each for name, each in given.items() if name not in ("verbose", "log_dir")}
    if "min_delta" in given and isinstance(listener, keras.callbacks.EarlyStopping):
        given["min_delta"] = abs(given["min_delta"])  # Keras gives it a sign in training
    functions = _functions_of(listener)
    described: JsonObject = {"class": type(listener).__name__}
    described |= {name: _plain(each) for name, each in given.items() if _is_setting(each)}
    options = [referred_settings(functions), *map(_bound, given.values())]
    return described | ({CODE: code_digest(functions), VALUES: digest(options)} if functions else {})


def _is_setting(value: object) -> bool:
    is_numbers = isinstance(value, tuple | list) and is_numeric(value)
    kinds = (bool, int, float, str, keras.optimizers.schedules.LearningRateSchedule)
    return is_numbers or isinstance(value, kinds)


def _functions_of(value: object) -> list[FunctionType]:
    """Return the user's code in an object: itself, its methods, and the functions and callables that it holds."""
    held = [each for each in getattr(value, "__dict__", {}).values() if not isinstance(each, keras.Layer)]
    functions: list[FunctionType] = []
    for each in (value, *filter(callable, held)):
        inner = each.func if isinstance(each, functools.partial) else each.__func__ if inspect.ismethod(each) else each
        functions += [cast(FunctionType, inner)] if is_user_function(inner) else user_methods(type(inner))
    return functions


def _bound(value: object) -> list[object]:
    """Return the arguments that `functools.partial` has bound, or the attributes of a callable object."""
    if isinstance(value, functools.partial):
        return [_plain([each for each in (*value.args, *value.keywords.values()) if _is_setting(each)])]
    owner = getattr(value, "__self__", value)
    is_users = callable(value) and not isinstance(owner, keras.Layer | keras.Metric) and user_methods(type(owner))
    return [_plain([each for each in vars(owner).values() if _is_setting(each)])] if is_users else []


def _optimizer(optimizer: keras.Optimizer) -> JsonObject:
    """Describe the schedule on its own: the optimizer's config has none of its code, and fails without its config."""
    schedule = schedule_of(optimizer)
    return _object(optimizer) | ({"learning_rate": _plain(schedule)} if schedule else {})


def _layer(layer: keras.Layer, positions: Mapping[int, int]) -> JsonObject:
    described = {"class": type(layer).__name__, "trainable": layer.trainable, "dtype": layer.dtype_policy.name}
    if isinstance(layer, keras.Function):
        described["connections"] = digest(
            [[positions.get(id(each), type(each).__name__) for each in node] for node in inbound_layers(layer)]
        )
    elif not isinstance(layer, keras.Sequential | keras.layers.Lambda):
        described |= _settings(layer)
    is_users = bool(user_methods(type(layer)))
    for name, value in vars(layer).items():
        is_setting = is_users and isinstance(value, bool | int | float | str) and not name.startswith("_")
        if (is_setting or is_user_function(value) or isinstance(value, keras.Loss)) and name not in _IGNORED_ATTRIBUTES:
            described[name] = _plain(value)
    return described | _code_of_class(type(layer))


def _settings(value: object) -> JsonObject:
    """Return what `get_config` gives or, where that isn't implemented, the attributes that are numbers or text."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about lambdas, which matter only to saving
            config = value.get_config()  # type: ignore[attr-defined]
    except Exception:
        config = {}
        if not isinstance(value, keras.Layer):
            config = {k: v for k, v in getattr(value, "__dict__", {}).items() if isinstance(v, int | float | str)}
    return {str(key): _plain(item) for key, item in config.items() if key not in _IGNORED_KEYS}


def _plain(value: object) -> object:
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return float(f"{value:.7g}") if np.isfinite(value) else str(value)  # Keras keeps some in single precision
    if isinstance(value, np.ndarray | np.generic) or keras.ops.is_tensor(value):
        return _plain(np.asarray(value).tolist())
    if isinstance(value, Mapping):
        if value.get("class_name") == "__lambda__":  # its bytecode holds its line number
            return "lambda"
        return {str(key): _plain(item) for key, item in value.items() if key not in _IGNORED_KEYS}
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return items if len(items) <= _LONG else digest(items)
    if inspect.isroutine(value):
        return {"function": value.__name__} | (
            {CODE: code_digest([cast(FunctionType, value)])} if is_user_function(value) else {}
        )
    if isinstance(value, keras.Layer):  # it is described in its own place
        return type(value).__name__
    return _object(value)


def _object(value: object) -> JsonObject:
    """Describe a loss, a metric or the like. A class of the user's often leaves its settings out of `get_config`."""
    code = _code_of_class(type(value))
    attributes = {
        name: _plain(each)
        for name, each in (getattr(value, "__dict__", {}) if code else {}).items()
        if (isinstance(each, str) or is_numeric(each)) and name not in (*_IGNORED_ATTRIBUTES, *_IGNORED_KEYS)
    }
    return {"class": type(value).__name__} | attributes | _settings(value) | code


def _code_of_class(kind: type) -> JsonObject:
    functions = user_methods(kind)
    return {CODE: code_digest(functions)} if functions else {}
