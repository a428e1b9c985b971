"""Making the callbacks that a config lists, so that none replaces another run's files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras
from keras.callbacks import Callback, CSVLogger

from runner.aliases import JsonObject, Note
from runner.config.checking import Checker
from runner.config.document import OVERRIDE_RANK, Document
from runner.config.schema import Config, Named, plain_settings
from runner.errors import KeyPath, bad_setting, suggest
from runner.hooks.context import Context
from runner.hooks.keras_callbacks.hook import KerasCallbacks
from runner.internals.callbacks import path_attribute
from runner.models.keras_objects import classes_in, construct, split_name
from runner.plugins.names import find_name
from runner.plugins.registry import CALLBACKS
from runner.plugins.signatures import Signature, read_signature
from runner.rundir import ownership
from runner.rundir.folder import RunFolder

KERAS_CALLBACKS = classes_in(keras.callbacks, keras.callbacks.Callback, but=("CallbackList", "History"))
_PATH_SETTINGS = ("filename", "filepath", "log_dir", "directory")
_FUNCTION_CALLBACKS = ("LambdaCallback", "LearningRateScheduler")


class ConfiguredCallbacks(KerasCallbacks):
    """Lets a callback write where the config says if the run owns that path, and otherwise in the run's folder.

    Folds and trials share one config, so they always use their own folders. `are_typed` says for each callback whether
    an override has given it, as opposed to a file.
    """

    def __init__(self, callbacks: Sequence[Callback], are_typed: Sequence[bool]) -> None:
        super().__init__(callbacks)
        self._are_typed = are_typed

    def setup(self, context: Context) -> None:
        run, taken = RunFolder(context.run_dir), dict[Path, Path]()
        is_new = not run.read_record().resumes
        for number, (callback, is_typed) in enumerate(zip(self.callbacks, self._are_typed, strict=True)):
            if attribute := path_attribute(callback):
                asked = Path(getattr(callback, attribute)).absolute()
                owns = ownership.claim if is_new or is_typed else ownership.has_claimed
                if run.parent() or not owns(asked, run):
                    own = run.callback_files / asked.name
                    own = own if taken.setdefault(own, asked) == asked else own.with_name(f"{number}-{own.name}")
                    _move(callback, attribute, own, run, continues=not is_new)
                    if not run.parent():
                        context.warn(f"{asked} isn't this run's to replace, so {type(callback).__name__} writes {own}.")
        super().setup(context)


def _move(callback: Callback, attribute: str, own: Path, run: RunFolder, continues: bool) -> None:
    """Point the callback at `own`. A log that goes on begins as a copy, which the resume cuts back to its step."""
    earlier = Path(getattr(callback, attribute))
    with run.guard.writing(own):
        own.parent.mkdir(exist_ok=True)
    if continues and isinstance(callback, CSVLogger) and earlier.is_file() and not own.exists():
        run.write_file(own, earlier.read_bytes())
    setattr(callback, attribute, str(own))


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
