"""Making the callbacks that a config lists."""

from dataclasses import replace
from pathlib import Path

import keras

from runner.aliases import JsonObject, Note
from runner.config.checking import Checker
from runner.config.document import OVERRIDE_RANK, Document
from runner.config.schema import Config, Named, plain_settings
from runner.errors import KeyPath, bad_setting, suggest
from runner.hooks.keras_callbacks.files import ConfiguredCallbacks
from runner.models.keras_objects import classes_in, construct, split_name
from runner.plugins.names import find_name
from runner.plugins.registry import CALLBACKS
from runner.plugins.signatures import Signature, read_signature

KERAS_CALLBACKS = classes_in(keras.callbacks, keras.callbacks.Callback, but=("CallbackList", "History"))
_PATH_SETTINGS = ("filename", "filepath", "log_dir", "directory")
_FUNCTION_CALLBACKS = ("LambdaCallback", "LearningRateScheduler")


def make_callbacks(config: Config, note: Note) -> tuple[ConfiguredCallbacks, list[Named]]:
    """Return the hook that calls them, and their entries as they are to be stored: with their paths made absolute."""
    checker = Checker(config.document, note)
    made = [_make(entry, ("callbacks", index), checker) for index, entry in enumerate(config.callbacks)]
    are_typed = [_is_typed(config.document, ("callbacks", index)) for index in range(len(made))]
    return ConfiguredCallbacks([callback for callback, _ in made], are_typed), [entry for _, entry in made]


def _is_typed(document: Document, path: KeyPath) -> bool:
    return any(document.place((*path, key)).rank == OVERRIDE_RANK for key in _PATH_SETTINGS)


def _make(entry: Named, path: KeyPath, checker: Checker) -> tuple[keras.callbacks.Callback, JsonObject]:
    name, given = split_name(entry, path)
    if component := CALLBACKS.find(name):
        name, settings = component.name, checker.section(component.signature, given, path, component.name)
        callback = construct(component.target, settings, path)
    else:
        name = _keras_name(name, path)
        checked = checker.section(_signature(KERAS_CALLBACKS[name]), given, path, name)
        settings = {key: checked[key] for key in given}
        callback = construct(KERAS_CALLBACKS[name], settings, path)
    if not isinstance(callback, keras.callbacks.Callback):
        raise bad_setting(path, f"{name} must be, or return, a keras.callbacks.Callback, not {type(callback)}.")
    return callback, {"name": name} | plain_settings(settings)


def _keras_name(name: str, path: KeyPath) -> str:
    found = find_name(name, KERAS_CALLBACKS)
    if found is None:
        raise bad_setting(
            path, f"there is no callback {name!r}. {suggest(name, [*CALLBACKS.names(), *KERAS_CALLBACKS])}"
        )
    if found in _FUNCTION_CALLBACKS:
        fix = "Return one from a function under @runner.register_callback, and give that function's name"
        raise bad_setting(path, f"{found} takes a function, which a config can't hold. {fix}.")
    return found


def _signature(kind: type) -> Signature:
    """Return the class's settings, without the **kwargs that some drop. Paths are resolved like any in a config."""
    parameters = read_signature(kind).parameters
    return Signature(
        {name: replace(each, annotation=Path) if name in _PATH_SETTINGS else each for name, each in parameters.items()}
    )
