"""`runner.fit`. It turns `fit`'s arguments into a config and data, and hands them to the ordinary loop."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import tensorflow as tf

from runner.aliases import JsonObject
from runner.api import Location, launch_from_python
from runner.config.paths import expand_home
from runner.data.as_given import prepare_as_given
from runner.errors import UsageError
from runner.hooks.base import Hook
from runner.hooks.keras_callbacks.hook import KerasCallbacks
from runner.script import inputs
from runner.script.run import Script, train_or_continue
from runner.training.setup import Given


def fit(
    model: keras.Model,
    x: object = None,
    y: object = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: int | str = "auto",
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    validation_split: float = 0.0,
    validation_data: object = None,
    shuffle: bool = True,
    class_weight: Mapping[int, float] | None = None,
    sample_weight: object = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | Sequence[int] = 1,
    *,
    run_dir: Location | None = None,
    hooks: Sequence[Hook] = (),
    seed: int = 0,
    pause_at_step: int | None = None,
) -> keras.callbacks.History:
    """Train a compiled model in place, as `model.fit` would, in a run that can be killed and resumed exactly.

    Every argument up to `validation_freq` has the meaning and the default that it has in `keras.Model.fit`.

    Args:
        run_dir: The run's folder. If it holds this run already, training goes on from its last checkpoint. By default,
            a new folder under runs/.
        hooks: Instances of `runner.Hook`, which are called before the callbacks.
        seed: Decides the order of the examples. The model's own seeds are left as they are.
        pause_at_step: Pause at this step, counted from the start of the run.

    Returns:
        The history of all the run's epochs, with the `runner.Run` as its attribute `run`.
    """
    _require_trainable(model, shuffle, verbose)
    train = inputs.split(x, y, sample_weight)
    if class_weight and sample_weight is not None:
        raise UsageError("Give class_weight or sample_weight, not both.")
    data = inputs.as_data(train, validation_split, validation_data)
    steps_per_epoch, validation_steps = _step_limit(steps_per_epoch), _step_limit(validation_steps)
    validation_batch_size = (
        validation_batch_size or batch_size or inputs.default_batch_size(data.validation, validation_steps)
    )
    batch_size = batch_size or inputs.default_batch_size(data.train, steps_per_epoch)
    training = {
        "epochs": epochs,
        "initial_epoch": initial_epoch,
        "batch_size": batch_size,
        "shuffle": shuffle,
        "batch_norm_on_single_row": True,
        "steps_per_epoch": steps_per_epoch,
        "class_weights": _by_index(class_weight) if class_weight else None,
        "validate_every_epochs": validation_freq if validation_freq != 1 else None,
        "validation_batch_size": validation_batch_size,
    }
    called, history = _with_history(callbacks)
    prepared = prepare_as_given(
        data,
        validation_batch_size,
        shuffle,
        validation_steps=validation_steps,
        floats="float64" if keras.config.floatx() == "float64" else "float32",
    )
    given = Given(model, prepared, KerasCallbacks(called, verbose))
    script = Script(_name(model), seed, training | _from_compile(model), given)
    folder = None if run_dir is None else expand_home(run_dir)
    model.history = history
    history.run = launch_from_python(
        lambda launch: train_or_continue(script, folder, launch),
        hooks,
        pause_at_step,
        quiet=not verbose,
        live=verbose != 2,
    )
    return history


def _require_trainable(model: object, shuffle: object, verbose: object) -> None:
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


def _from_compile(model: keras.Model) -> JsonObject:
    """Return the settings that `compile` and Keras's global configuration have decided."""
    mode = "eager" if model.run_eagerly else "xla" if model.jit_compile else "auto"
    return {"compile": mode, "dtype_policy": keras.config.dtype_policy().name}


def _step_limit(steps: int | None) -> int | None:
    """Return `steps_per_epoch` or `validation_steps`, where None and -1 both mean all of the data."""
    if steps is not None and steps != -1 and steps < 1:
        raise UsageError(f"steps_per_epoch and validation_steps should be 1 or more, not {steps}.")
    return None if steps == -1 else steps


def _by_index(class_weight: Mapping[int, float]) -> dict[str, float]:
    try:
        return {str(int(index)): float(weight) for index, weight in class_weight.items()}
    except (AttributeError, TypeError, ValueError):
        raise UsageError(
            f"class_weight should map class indices to weights, as in {{0: 1, 1: 5}}, not {class_weight!r}."
        ) from None


def _with_history(callbacks: object) -> tuple[list[keras.callbacks.Callback], keras.callbacks.History]:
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


def _name(model: keras.Model) -> str:
    """Name the run after the script or, in a notebook, after the model."""
    file = getattr(sys.modules["__main__"], "__file__", None)
    return Path(file).stem if file and Path(file).stem not in ("__main__", "ipykernel_launcher") else str(model.name)
