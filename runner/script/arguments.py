"""Checking the arguments of `runner.fit`, and turning them into settings."""

import sys
from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from runner.aliases import JsonObject
from runner.engine.execution import devices
from runner.errors import UsageError
from runner.hooks.base import Hook


def require_trainable(model: object, shuffle: object, verbose: object) -> None:
    """Refuse, by name, what this front can't honour."""
    if not isinstance(model, keras.Model):
        raise UsageError(
            f"runner.fit takes the model first, as in runner.fit(model, x, y), not a {type(model).__name__}."
        )
    if not model.compiled:
        raise UsageError("Call model.compile() before runner.fit, which trains with the compiled optimizer and loss.")
    if type(model).fit is not keras.Model.fit:
        raise UsageError(
            f"{type(model).__name__} overrides `fit`, which runner.fit would bypass. Move that code out of it."
        )
    if tf.distribute.has_strategy() or model.distribute_strategy is not tf.distribute.get_strategy():
        raise UsageError("runner.fit trains on one device, but the model was made under a tf.distribute strategy.")
    if shuffle not in (True, False):
        raise UsageError(f"shuffle should be True or False, not {shuffle!r}.")
    if verbose not in ("auto", 0, 1, 2):
        raise UsageError(f"verbose should be 0, 1, 2 or 'auto', not {verbose!r}.")


def from_compile(model: keras.Model) -> JsonObject:
    """Return the settings that `compile` and Keras's global configuration have decided."""
    # Keras turns XLA on wherever there is a GPU, and there it can't compile all under op determinism.
    wants_xla = model.jit_compile and not devices.accelerators()
    mode = "eager" if model.run_eagerly else "xla" if wants_xla else "auto"
    return {"compile": mode, "dtype_policy": keras.config.dtype_policy().name}


def step_limit(steps: int | None) -> int | None:
    """Return `steps_per_epoch` or `validation_steps`, where None and -1 both mean all of the data."""
    if steps is not None and steps != -1 and steps < 1:
        raise UsageError(f"steps_per_epoch and validation_steps should be 1 or more, not {steps}.")
    return None if steps == -1 else steps


def by_index(class_weight: Mapping[int, float]) -> dict[str, float]:
    """Return `class_weight` as a config has it."""
    try:
        return {str(int(index)): float(weight) for index, weight in class_weight.items()}
    except (AttributeError, TypeError, ValueError):
        raise UsageError(
            f"class_weight should map class indices to weights, as in {{0: 1, 1: 5}}, not {class_weight!r}."
        ) from None


def with_history(callbacks: object) -> tuple[list[keras.callbacks.Callback], keras.callbacks.History]:
    """Return the callbacks with a History among them, and that one."""
    listed = keras.tree.flatten(
        callbacks.callbacks if isinstance(callbacks, keras.callbacks.CallbackList) else callbacks or []
    )
    for callback in listed:
        if not isinstance(callback, keras.callbacks.Callback):
            advice = " Give a runner.Hook under `hooks`." if isinstance(callback, Hook) else ""
            raise UsageError(f"callbacks takes instances of keras.callbacks.Callback, not {callback!r}.{advice}")
    history = next((each for each in listed if isinstance(each, keras.callbacks.History)), None)
    if history is None:
        history = keras.callbacks.History()
        listed.append(history)
    return listed, history


def run_name(model: keras.Model) -> str:
    """Name the run after the script or, in a notebook, after the model."""
    file = getattr(sys.modules["__main__"], "__file__", None)
    return Path(file).stem if file and Path(file).stem not in ("__main__", "ipykernel_launcher") else str(model.name)
