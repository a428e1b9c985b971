"""One callback's state: the attributes that have changed since its `on_train_begin`."""

import zlib
from collections.abc import Sequence

import keras
import numpy as np

from runner.aliases import JsonObject, Note
from runner.hooks.keras_callbacks.values import MISSING, UnsavableError, decode, encode
from runner.internals import callbacks as internals


class CallbackState:
    """Saves and restores a callback's attributes.

    An attribute that training hasn't changed is a setting, such as `patience`, or constant data. It isn't saved, so a
    script that starts again with another value gets that value.
    """

    def __init__(self, callback: keras.callbacks.Callback, model: keras.Model, warn_inexact: Note) -> None:
        self.callback, self.name = callback, type(callback).__name__
        self._model, self._warn_inexact = model, warn_inexact
        self._at_start: dict[str, object] = {}
        self._changed: set[str] = set()  # once changed, always saved

    def begin(self, saved: JsonObject | None) -> None:
        """Call `on_train_begin`, which resets most callbacks, and then give it the saved attributes, if any."""
        with internals.continuing_file(self.callback, saved["file_length"] if saved else None):
            self.callback.on_train_begin({})
        if not self._at_start:
            self._at_start = {name: _digest(value) for name, value in self._encoded().items()}
        for name, value in saved["attributes"].items() if saved else ():
            self._changed.add(name)
            try:
                vars(self.callback)[name] = decode(value, vars(self.callback).get(name, MISSING))
            except UnsavableError as error:
                self._warn(name, f"{error}. Make it in __init__ or on_train_begin")

    def save(self) -> JsonObject:
        """Return the changed attributes as JSON data and arrays."""
        encoded = self._encoded()
        unchanged = (name for name in encoded if name not in self._changed)
        self._changed |= {name for name in unchanged if _digest(encoded[name]) != self._at_start.get(name, MISSING)}
        attributes = {name: value for name, value in encoded.items() if name in self._changed}
        return {"kind": self.name, "attributes": attributes, "file_length": internals.file_length(self.callback)}

    def _encoded(self) -> dict[str, object]:
        encoded, transient = {}, internals.transient_attributes(self.callback)
        for name, value in vars(self.callback).items():
            try:
                if name not in transient:
                    encoded[name] = encode(value, self._model)
            except UnsavableError as error:
                self._warn(name, str(error))
        return encoded

    def _warn(self, attribute: str, cause: str) -> None:
        self._warn_inexact(f"The attribute {self.name}.{attribute} of a callback isn't saved: {cause}.")


def begin_all(states: Sequence[CallbackState], saved: Sequence[JsonObject]) -> None:
    """Start each callback. It gets the first unused state that a callback of its class has saved."""
    unused = list(saved)
    for state in states:
        index = next((i for i, each in enumerate(unused) if each["kind"] == state.name), None)
        state.begin(None if index is None else unused.pop(index))


def _digest(encoded: object) -> object:
    """Return something small that is equal for equal values."""
    if isinstance(encoded, np.ndarray):
        return (
            str(encoded.dtype),
            encoded.shape,
            zlib.crc32(np.ascontiguousarray(encoded).reshape(-1).view(np.uint8).data),
        )
    if isinstance(encoded, dict):
        return tuple((key, _digest(value)) for key, value in encoded.items())
    return tuple(map(_digest, encoded)) if isinstance(encoded, list) else repr(encoded)
