"""Sending a script's calls of `keras.Model.fit` to its run.

A model that overrides `fit` prepares its data and then calls the base method, so it needs no case of its own.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras

from runner.hooks.keras_callbacks.hook import as_number
from runner.internals.patching import patched
from runner.script.inputs import FitCall
from runner.script.sequence import Sequence


@contextmanager
def routing_fit(is_busy: Callable[[], bool], take: Callable[[FitCall], None]) -> Iterator[None]:
    """Give each call in the block to `take`. One from inside a stage, as by a callback, is left to Keras."""
    outer = keras.Model.fit
    own = getattr(outer, "keras_own", outer)
    signature = inspect.signature(own)

    @functools.wraps(own)
    def fit(model: keras.Model, *arguments: object, **named: object) -> keras.callbacks.History:
        given = signature.bind(model, *arguments, **named)
        given.apply_defaults()
        _, *values = given.arguments.items()
        if is_busy() or not model.compiled or given.arguments["epochs"] <= given.arguments["initial_epoch"]:
            return own(model, *arguments, **named)
        call = FitCall.of(model, own, dict(values))
        take(call)
        model.history = call.history
        return call.history

    fit.keras_own = own  # type: ignore[attr-defined]
    with patched(keras.Model, "fit", fit):
        yield


@contextmanager
def noting_tests(sequence: Sequence) -> Iterator[None]:
    """Record the scores of each `model.evaluate` that the script calls outside a stage, so that the last one stands."""
    own = keras.Model.evaluate
    signature = inspect.signature(own)

    def note(logs: dict[str, object]) -> None:
        scores = {name: as_number(value) for name, value in logs.items()}
        sequence.results["test"] = {name: value for name, value in scores.items() if value is not None}

    class Noting(keras.callbacks.Callback):
        def on_test_end(self, logs: dict[str, object] | None = None) -> None:
            note(logs or {})

    @functools.wraps(own)
    def evaluate(*arguments: object, **named: object) -> object:
        given = signature.bind(*arguments, **named)
        callbacks = given.arguments.get("callbacks")
        if not sequence.busy.locked() and not isinstance(callbacks, keras.callbacks.CallbackList):
            given.arguments["callbacks"] = [*keras.tree.flatten(callbacks or []), Noting()]
        return own(*given.args, **given.kwargs)

    with patched(keras.Model, "evaluate", evaluate):
        yield
