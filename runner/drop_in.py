"""What a script calls itself: `runner.fit`, `runner.track` and `runner.log`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner import runtime
from runner.api import Location, Run, python_launch, show_end
from runner.config.paths import expand_home
from runner.errors import UsageError
from runner.hooks.base import Hook
from runner.rundir.folder import RunFolder
from runner.script import sequence, stored

if TYPE_CHECKING:
    import keras

    from runner.script.inputs import FitCall
    from runner.script.tracking import TrackedLoop

_sequences: dict[Path | None, sequence.Sequence] = {}  # by `run_dir`, the one that was used last at the end
_unplaced: dict[str, float] = {}  # what was logged before the first stage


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
    seed: int | None = None,
    pause_at_step: int | None = None,
) -> keras.callbacks.History:
    """Train a compiled model in place, as `model.fit` would, in a run that can be killed and resumed exactly.

    Every argument up to `validation_freq` has the meaning and the default that it has in `keras.Model.fit`.

    Args:
        run_dir: The run's folder, in which each call is a stage. One that has begun goes on from its last checkpoint.
            By default, a new folder under runs/. Under `runner train`, that command's folder takes its place.
        hooks: Instances of `runner.Hook`, which are called before the callbacks.
        seed: Decides the order of the examples. By default, that of `keras.utils.set_random_seed`, or else 0.
        pause_at_step: Pause at this step, counted from the start of the run.

    Returns:
        The history of the stage, with the `runner.Run` as its attribute `run`.
    """
    arguments = dict(locals())
    runtime.import_tensorflow()
    import keras

    from runner.script.fitting import fit_stage
    from runner.script.routing import routing_fit

    _require_trainable(model, x, verbose)

    def take(call: FitCall) -> None:
        with _next_slot(run_dir, str(model.name), hooks, pause_at_step, verbose, call) as slot:
            fit_stage(replace(call, seed=seed), slot)
            _join_histories(call, slot.sequence)
        assert slot.sequence.folder
        call.history.run = Run(slot.sequence.folder.path)

    # A model that overrides `fit` may have other defaults, or fewer parameters.
    defaults = {name: each.default for name, each in inspect.signature(keras.Model.fit).parameters.items()}
    given = {name: each for name, each in arguments.items() if name in defaults and each is not defaults[name]}
    with routing_fit(lambda: any(each.busy.locked() for each in (*stored.running, *_sequences.values())), take):
        return model.fit(**given)


@contextmanager
def track(
    run_dir: Location | None = None,
    /,
    *,
    hooks: Sequence[Hook] = (),
    pause_at_step: int | None = None,
    quiet: bool = False,
    **objects: object,
) -> Iterator[TrackedLoop]:
    """Give a training loop of your own a run: live metrics, hooks, checkpoints, and exact resume.

    Args:
        run_dir: As for `fit`.
        hooks: Instances of `runner.Hook`.
        pause_at_step: Leave the block at this step, counted from the start of the run.
        quiet: Show only warnings.
        objects: All that the loop changes: models, optimizers, metrics, variables, random generators, dicts and lists
            of plain data, and anything with `state_dict` and `load_state_dict`. Hooks see the first model.
    """
    caller = inspect.stack(context=0)[2].frame.f_globals  # beyond contextlib
    runtime.import_tensorflow()
    from runner.internals.seeds import keyed_random
    from runner.script.same_run import Caller
    from runner.script.tracking import Paused, TrackedLoop

    with _next_slot(run_dir, "loop", hooks, pause_at_step, int(not quiet), None) as slot, suppress(Paused):
        loop = TrackedLoop(slot, objects, Caller(caller))
        try:
            with keyed_random(loop.seeds):
                yield loop
        except BaseException as error:
            loop.close(error)
            raise
        loop.close(None)


def log(**values: object) -> None:
    """Record numbers of the script's own, which `stats` shows under `logged`, and by which a sweep may rank.

    Each name keeps its last value. They go to the run that `runner train` has started, or that was trained in last.
    """
    from runner.script.tracking import as_numbers

    numbers = as_numbers(values)
    if runs := [*_sequences.values(), *stored.running]:
        runs[-1].log(numbers)
    else:
        _unplaced.update(numbers)


def _require_trainable(model: object, x: object, verbose: object) -> None:
    import keras

    if not isinstance(model, keras.Model):
        example = "as in runner.fit(model, x, y)"
        raise UsageError(f"runner.fit takes the model first, {example}, not a {type(model).__name__}.")
    if not model.compiled:
        raise UsageError("Call model.compile() before runner.fit, which trains with the compiled optimizer and loss.")
    if x is None:
        raise UsageError("runner.fit needs data: give x.")
    if verbose not in ("auto", 0, 1, 2):
        raise UsageError(f"verbose should be 0, 1, 2 or 'auto', not {verbose!r}.")


@contextmanager
def _next_slot(
    run_dir: Location | None,
    name: str,
    hooks: Sequence[Hook],
    pause_at_step: int | None,
    verbose: Any,
    call: FitCall | None,
) -> Iterator[sequence.Slot]:
    """Yield the place of a stage: in the run of `runner train` if that is running, and otherwise in `run_dir`."""
    if stored.running:
        script = stored.running[-1]
        if run_dir is not None or pause_at_step is not None:
            script.launch.reporter.note("Under `runner train`, that command decides the folder and when to pause.")
        with script.next_slot(replace(script.launch, hooks=[*script.launch.hooks, *hooks])) as slot:
            yield slot
        return
    run = _sequence_in(run_dir, name, call)
    run.log(_unplaced)
    _unplaced.clear()
    with (
        python_launch(hooks, pause_at_step, quiet=not verbose, live=verbose != 2) as launch,
        run.next_slot(launch) as slot,
    ):
        yield slot
    assert run.folder
    show_end(run.folder, launch, quiet=not verbose)


def _sequence_in(run_dir: Location | None, name: str, call: FitCall | None) -> sequence.Sequence:
    """Return the run that this process has been training in `run_dir`, unless the call starts it again."""
    folder = None if run_dir is None else RunFolder(expand_home(run_dir))
    key = folder.path.resolve() if folder else None
    run = _sequences.pop(key, None)
    mark = call.mark() if call else None
    is_whole = run and folder and 0 < run.ended <= len(folder.stages())
    if run is None or not is_whole or (mark and mark == run.first_call):
        file = getattr(sys.modules["__main__"], "__file__", None)
        is_script = file and Path(file).stem not in ("__main__", "ipykernel_launcher")
        run = sequence.Sequence(Path(str(file)).stem if is_script else name, folder, first_call=mark)
    _sequences[key] = run
    return run


def _join_histories(call: FitCall, run: sequence.Sequence) -> None:
    """Put the last stage's epochs before those of a call whose `initial_epoch` goes on from them."""
    history, before = call.history, run.history
    if not run.is_stored and before and before["epoch"][-1:] == [call.initial_epoch - 1] != history.epoch[:1]:
        history.history = {key: [*before["values"].get(key, ()), *each] for key, each in history.history.items()}
        history.epoch = [*before["epoch"], *history.epoch]
    run.history = {"epoch": history.epoch, "values": history.history}
