"""Where the callbacks of a config write, so that no run replaces the files of another."""

from collections.abc import Sequence
from pathlib import Path

from keras.callbacks import Callback, CSVLogger

from runner.compat.callbacks import path_attribute
from runner.hooks.context import Context
from runner.hooks.keras_callbacks.hook import KerasCallbacks
from runner.rundir import ownership
from runner.rundir.folder import RunFolder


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
