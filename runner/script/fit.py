"""`runner.fit`. It turns `fit`'s arguments into a config and data, and hands them to the ordinary loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from runner import runtime
from runner.api import Location, launch_from_python
from runner.config.paths import expand_home
from runner.errors import UsageError
from runner.hooks.base import Hook

if TYPE_CHECKING:
    import keras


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
    runtime.import_tensorflow()
    import keras

    from runner.data.as_given import prepare_as_given
    from runner.hooks.keras_callbacks.hook import KerasCallbacks
    from runner.script import arguments, inputs
    from runner.script.run import Script, train_or_continue
    from runner.script.workload import FromScript

    arguments.require_trainable(model, shuffle, verbose)
    train = inputs.split(x, y, sample_weight)
    if class_weight and sample_weight is not None:
        raise UsageError("Give class_weight or sample_weight, not both.")
    data = inputs.as_data(train, validation_split, validation_data)
    steps_per_epoch, validation_steps = arguments.step_limit(steps_per_epoch), arguments.step_limit(validation_steps)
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
        "class_weights": arguments.by_index(class_weight) if class_weight else None,
        "validate_every_epochs": validation_freq if validation_freq != 1 else None,
        "validation_batch_size": validation_batch_size,
    }
    called, history = arguments.with_history(callbacks)
    prepared = prepare_as_given(
        data,
        validation_batch_size,
        shuffle,
        validation_steps=validation_steps,
        floats="float64" if keras.config.floatx() == "float64" else "float32",
    )
    given = FromScript(model, prepared, KerasCallbacks(called, verbose))
    script = Script(arguments.run_name(model), seed, training | arguments.from_compile(model), given)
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
