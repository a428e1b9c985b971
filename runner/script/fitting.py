"""One call of `fit` as a stage: on the engine where it can be exact, and otherwise on Keras's own loop."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import keras
import tensorflow as tf

from runner.aliases import JsonObject
from runner.data.as_given import prepare_as_given
from runner.data.generators import restoring
from runner.data.streams.pipelines import DatasetSplit
from runner.engine.execution import devices
from runner.engine.steps.compiled import has_one_rate
from runner.errors import UsageError, first_lines
from runner.hooks.keras_callbacks.hook import KerasCallbacks
from runner.internals import callbacks as internals
from runner.internals.datasets import pipeline_stages
from runner.internals.optimizers import rate_variable
from runner.script import inputs, same_run
from runner.script.inputs import FitCall, UnsuitedError
from runner.script.keras_loop import KERAS_LOOP, fit_with_keras
from runner.script.sequence import Slot
from runner.script.stage import Opened, opened
from runner.script.workload import Stage
from runner.training import running


def fit_stage(call: FitCall, slot: Slot) -> None:
    """Train the call's model in the slot's folder, or give it the result that is there."""
    stored = slot.folder.script_file if slot.folder else None
    began_with = json.loads(stored.read_bytes()) if stored and stored.is_file() else {}
    try:
        if KERAS_LOOP in began_with:
            raise UnsuitedError(began_with[KERAS_LOOP])
        return _fit_on_engine(_stage(call, slot), slot)
    except UnsuitedError as error:
        cause = error
    return fit_with_keras(call, slot, cause)  # outside the handler, so that Keras's own errors stand alone


def _fit_on_engine(stage: Stage, slot: Slot) -> None:
    with opened(stage, slot) as found, restoring():  # what follows draws the same numbers, however much trains here
        running.run(found.training, found.launch)
    _hand_back(stage, found)


def _hand_back(stage: Stage, found: Opened) -> None:
    """Leave the rate and the dataset's order as `fit` would have."""
    model, state, train = stage.model, found.training.folder.checkpoints.newest_state(), stage.data.splits["train"]
    assert model
    variable, rate = rate_variable(model.optimizer), state.get("stats", {}).get("learning_rate")
    if variable is not None and rate is not None and has_one_rate(model) and (found.trains or not found.has_new_rate):
        variable.assign(rate)
    if isinstance(train, DatasetSplit) and state:
        train.passes.at(state["progress"]["epochs_completed"] - stage.training["initial_epoch"] + 1, unread=1)


def _stage(call: FitCall, slot: Slot) -> Stage:
    """Turn the arguments into data and settings. Raises `UnsuitedError`."""
    if cause := _obstacle(call):
        raise UnsuitedError(cause)
    try:
        if call.class_weight and call.sample_weight is not None:
            raise UsageError("Give class_weight or sample_weight, not both.")
        data = inputs.as_data(call)
        steps, validation_steps = _step_limit(call.steps_per_epoch), _step_limit(call.validation_steps)
        batch_size = call.batch_size or inputs.default_batch_size(data.train, steps)
        scored = call.validation_batch_size or call.batch_size
        scored = scored or inputs.default_batch_size(data.validation, validation_steps)
        floats = "float64" if keras.config.floatx() == "float64" else "float32"
        skipped = _passes_before(call, slot)
        prepared = prepare_as_given(
            data, scored, call.shuffle, validation_steps=validation_steps, floats=floats, skipped_passes=skipped
        )
        training = _training(call) | {"batch_size": batch_size, "validation_batch_size": scored}
    except UnsuitedError:
        raise
    except Exception as error:
        raise UnsuitedError(first_lines(error)) from error
    model, hook = call.model, KerasCallbacks(call.callbacks, call.verbose)
    describe = partial(same_run.describe_fit, model, prepared, training)
    arrays = tf.nest.flatten((call.x, call.y, call.sample_weight, call.validation_data))
    stage = Stage(model, prepared, training, hook, describe, call.callbacks, seed=call.seed)
    return replace(stage, arrays=arrays, has_hooks=bool(slot.launch.hooks) and not slot.launch.supervised)


def _obstacle(call: FitCall) -> str | None:
    """Return what keeps the engine from doing as `fit` would, as far as that shows at once."""
    model, kinds = call.model, keras.callbacks
    by_batches = [each for each in call.callbacks if internals.needs_batches(each, "train")]
    causes = {
        "The model was made under a tf.distribute strategy": tf.distribute.has_strategy()
        or model.distribute_strategy is not tf.distribute.get_strategy(),
        f"shuffle is {call.shuffle!r}": call.shuffle not in (True, False),
        "BackupAndRestore sets the weights and the epoch": any(
            isinstance(each, kinds.BackupAndRestore) for each in call.callbacks
        ),
        "Callbacks see batches in groups of steps_per_execution": by_batches and model.steps_per_execution != 1,
        "TensorBoard records single batches": any(isinstance(each, kinds.TensorBoard) for each in by_batches),
        "keras.config limits the steps of an epoch": keras.config.max_steps_per_epoch(),
        "The model makes its own train function": any(
            getattr(type(model), name) is not getattr(keras.Model, name)
            for name in ("make_train_function", "make_test_function")
        ),
    }
    return next((f"{cause}." for cause, holds in causes.items() if holds), None)


def _training(call: FitCall) -> JsonObject:
    model, most = call.model, keras.config.max_epochs()
    if most and most < call.epochs:
        warnings.warn(f"Limiting epochs to {most}", stacklevel=1)
    # Keras turns XLA on wherever there is a GPU, and there it can't compile all under op determinism.
    wants_xla = model.jit_compile and not devices.accelerators()
    return {
        "epochs": min(call.epochs, most or call.epochs),
        "initial_epoch": call.initial_epoch,
        "shuffle": call.shuffle,
        "batch_norm_on_single_row": True,
        "steps_per_epoch": _step_limit(call.steps_per_epoch),
        "class_weights": _by_index(call.class_weight) if call.class_weight else None,
        "validate_every_epochs": call.validation_freq if call.validation_freq != 1 else None,
        "compile": "eager" if model.run_eagerly else "xla" if wants_xla else "auto",
        "dtype_policy": keras.config.dtype_policy().name,
    }


def _passes_before(call: FitCall, slot: Slot) -> int:
    """Return the epochs that count as gone by, so that a later stage doesn't see the first one's order again."""
    if isinstance(call.x, tf.data.Dataset):
        return slot.sequence.passes_over(pipeline_stages(call.x))
    return slot.sequence.epochs if call.shuffle else 0


def _step_limit(steps: int | None) -> int | None:
    """Return `steps_per_epoch` or `validation_steps`, where None and -1 both mean all of the data."""
    if steps is not None and steps != -1 and steps < 1:
        raise UsageError(f"steps_per_epoch and validation_steps should be 1 or more, not {steps}.")
    return None if steps is None or steps == -1 else int(steps)


def _by_index(class_weight: Mapping[int, float]) -> dict[str, float]:
    """Return `class_weight` as a config has it."""
    try:
        return {str(int(index)): float(weight) for index, weight in class_weight.items()}
    except (AttributeError, TypeError, ValueError):
        example = "as in {0: 1, 1: 5}"
        raise UsageError(
            f"class_weight should map class indices to weights, {example}, not {class_weight!r}."
        ) from None
