"""Building Keras's layers, optimizers, losses and metrics from a name and settings."""

import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import keras

from runner.aliases import JsonObject
from runner.config.checking import Checker
from runner.config.document import Document, Place
from runner.config.schema import Named
from runner.errors import KeyPath, bad_setting, first_lines, suggest
from runner.plugins.names import find_name
from runner.plugins.signatures import Signature, read_signature

Made = TypeVar("Made")

_NESTED = {"_regularizer": keras.regularizers, "_initializer": keras.initializers, "_constraint": keras.constraints}
_WRAPPED = ("layer", "backward_layer", "cell")


def classes_in(module: ModuleType, base: type, but: Collection[str] = ()) -> dict[str, type]:
    """Return a module's subclasses of `base` by name, except those in `but`."""
    return {
        name: member
        for name, member in vars(module).items()
        if inspect.isclass(member) and issubclass(member, base) and member is not base and name not in but
    }


def split_name(entry: Named, path: KeyPath) -> tuple[str, JsonObject]:
    """Return the name and the settings of `huber` or `{name: huber, delta: 2}`."""
    settings = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    name = settings.pop("name", None)
    if not isinstance(name, str):
        raise bad_setting(path, "write a name, or {name: ..., setting: ...}.")
    return name, settings


def find_class(name: str, classes: Mapping[str, type], kind: str, path: KeyPath) -> type:
    """Return the class with this name in any spelling, or raise an error with the nearest ones."""
    match = find_name(name, classes)
    if match is None:
        raise bad_setting(path, f"Keras has no {kind} {name!r}. {suggest(name, classes)}")
    return classes[match]


def check_settings(signature: Signature, settings: Mapping[str, object], path: KeyPath, owner: str) -> JsonObject:
    """Return the given settings, checked against a signature. No defaults are added."""
    nowhere = Document({}, {(): Place("", Path.cwd())})
    checked = Checker(nowhere, print).section(signature, settings, path, owner)
    return {key: checked[key] for key in settings}


def construct(make: Callable[..., Made], settings: Mapping[str, object], path: KeyPath) -> Made:
    """Call a constructor, and report what it refuses as an error in the config."""
    try:
        return make(**settings)
    except (ValueError, TypeError) as error:
        raise bad_setting(path, first_lines(error)) from error


def make_layer(entry: Named, path: KeyPath, **defaults: object) -> keras.Layer:
    """Make the layer that an entry names. Its `label` becomes the layer's name, and `defaults` fill in."""
    name, settings = split_name(entry, path)
    label = settings.pop("label", None)
    kind = keras.saving.get_registered_object(name)
    kind = kind or find_class(name, classes_in(keras.layers, keras.Layer, but=("InputLayer", "Lambda")), "layer", path)
    signature = read_signature(kind)
    defaults = {key: value for key, value in defaults.items() if key in signature.parameters}
    settings = check_settings(signature, defaults | settings, path, kind.__name__)
    settings = {key: _nested(key, value, (*path, key)) for key, value in settings.items()}
    return construct(kind, settings | ({"name": str(label)} if label else {}), path)


def _nested(key: str, value: object, path: KeyPath) -> object:
    """Build a setting that is itself a Keras object, such as `kernel_regularizer: {name: l2, l2: 0.01}`."""
    if key in _WRAPPED and value is not None:
        return make_layer(value if isinstance(value, str | dict) else {}, path)
    module = next((module for suffix, module in _NESTED.items() if key.endswith(suffix)), None)
    if module is None or not isinstance(value, dict) or "class_name" in value:
        return value
    name, settings = split_name(value, path)
    kind = find_class(name, classes_in(module, object), key.rpartition("_")[2], path)
    return construct(kind, check_settings(read_signature(kind), settings, path, name), path)
