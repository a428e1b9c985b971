"""Recording a call that only Keras's own `fit` can run. A resume goes on from the start of an epoch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import keras
import numpy as np
from keras.callbacks import Callback

from runner.aliases import JsonObject
from runner.data.as_given import prepare_unread
from runner.engine.driven import DrivenTrainer
from runner.engine.model_info import ReportedMetrics
from runner.engine.steps.compiled import optimizers_of
from runner.errors import RunnerError
from runner.hooks.base import Hook
from runner.hooks.context import Context, guessed_modes
from runner.hooks.keras_callbacks.hook import as_number
from runner.hooks.keras_callbacks.state import CallbackState, begin_all
from runner.internals import callbacks as internals
from runner.internals.patching import patched
from runner.script import same_run
from runner.script.driving import Driver
from runner.script.first_weights import describe_weights
from runner.script.inputs import FitCall
from runner.script.sequence import Slot
from runner.script.workload import Stage

KERAS_LOOP = "on Keras's own fit"  # the key of the cause, in a stage's description
Logs = Mapping[str, object] | None


class _EndedError(Exception):
    """Leaves `fit` before its next batch."""


def fit_with_keras(call: FitCall, slot: Slot, cause: Exception) -> None:
    """Run the call under Keras's `fit`, with the stage's log, hooks and checkpoints."""
    recorder = _Recorder(call, slot, str(cause))
    try:
        first = recorder.reopen() if slot.folder and slot.folder.holds_run() else call.initial_epoch
        if first is None:
            recorder.on_train_begin()
            recorder.end_early()
        else:
            try:
                call.run_in_keras(callbacks=[recorder], initial_epoch=first, verbose=0)
            except _EndedError:
                recorder.end_early()
    except BaseException as error:
        if recorder.driver:
            recorder.driver.fail(error)
        elif isinstance(cause.__cause__, RunnerError) and isinstance(error, Exception) and not slot.sequence.is_stored:
            raise cause.__cause__ from None  # the call is wrong for both, and `runner.fit` says why in its own words
        raise


class _CallbackStates(Hook):
    """Has the callbacks' attributes in the checkpoints."""

    def __init__(self, model: keras.Model, callbacks: Sequence[Callback]) -> None:
        self._model, self._saved = model, list[JsonObject]()
        self._states = [CallbackState(each, model, lambda cause: None) for each in callbacks]  # it is inexact anyway
        self._has_begun = False

    def begin(self) -> None:
        """Call each `on_train_begin`, and give back what was saved."""
        begin_all(self._states, self._saved)
        self._has_begun = True

    def state_dict(self) -> JsonObject:
        return {"callbacks": [state.save() for state in self._states] if self._has_begun else self._saved}

    def load_state_dict(self, state: JsonObject) -> None:
        self._saved = state["callbacks"]

    def after_step(self, context: Context, values: object) -> None:
        if self._model.stop_training:
            context.request_stop("a callback stopped the training")


class _Recorder(keras.callbacks.CallbackList):
    """Calls the script's callbacks, and tells the stage of each step once it is known whether that ended its epoch."""

    def __init__(self, call: FitCall, slot: Slot, cause: str) -> None:
        super().__init__(call.callbacks, model=call.model, verbose=call.verbose, epochs=call.epochs, steps=None)
        self._call, self._slot, self._cause = call, slot, cause
        self._first_weights = describe_weights(call.model)
        self._states = _CallbackStates(call.model, call.callbacks)
        self._epoch = call.initial_epoch
        self._pending: Logs = None  # the logs of the step that the stage has yet to hear of
        self._is_in_step = False  # at an epoch's end, data of unknown length leaves one begun
        self._last_logs: Logs = {}
        self.driver: Driver | None = None

    def reopen(self) -> int | None:
        """Restore the stage, and return the epoch to go on from, if any. A batch first makes all the variables."""
        once = {"epochs": 1, "initial_epoch": 0, "steps_per_epoch": 1, "validation_freq": 2, "verbose": 0}
        noting = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: setattr(self, "_last_logs", logs))
        self._call.run_in_keras(callbacks=[noting], **once)
        driver = self._open(self._last_logs)
        if driver.has_ended or not driver.trains:
            return None
        self._epoch = driver.progress.epochs_completed
        return self._epoch

    def end_early(self) -> None:
        """Do what `fit` does after its last epoch, unless the stage has only paused."""
        assert self.driver
        self.driver.finish()
        if self.driver.status == "paused":
            for callback in self._call.callbacks:
                internals.release_files(callback)
        else:
            internals.finalize_averages(self.model)
            super().on_train_end(self._last_logs)

    def on_train_begin(self, logs: Logs = None) -> None:
        modes = guessed_modes(str(getattr(each, "monitor", "")) for each in self.callbacks)
        for callback in self.callbacks if self.driver else ():  # a first start leaves that to Keras
            with suppress(ValueError):
                internals.settle_direction(callback, modes)
        with patched(self, "callbacks", []):  # the list's own bookkeeping
            super().on_train_begin(logs)
        self._states.begin()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch
        super().on_epoch_begin(epoch, logs)

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._report(ends_epoch=False)
        if self.driver and not self.driver.begin_step():
            raise _EndedError
        self._is_in_step = True
        super().on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_end(batch, logs)
        self._pending, self._is_in_step = logs, False
        if not self.driver and not self._open(logs).begin_step():
            raise _EndedError

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_end(epoch, logs)
        self._last_logs = logs
        if self.driver and self._is_in_step:
            self._is_in_step = False
            _take_logs(self.driver.trainer, logs)
            self.driver.end_epoch()
        elif self._pending is not None:
            self._pending = logs
            self._report(ends_epoch=True)
        if self.driver and self.driver.has_ended:
            raise _EndedError

    def on_train_end(self, logs: Logs = None) -> None:
        if self.driver:
            self.driver.finish()
        super().on_train_end(logs)

    def _report(self, ends_epoch: bool) -> None:
        if self.driver and self._pending is not None:
            logs, self._pending = self._pending, None
            self.driver.end_step(_take_logs(self.driver.trainer, logs), self._call.batch_size or 1, ends_epoch)

    def _open(self, logs: Logs) -> Driver:
        call, model, names = self._call, self._call.model, tuple(_numbers(logs))
        is_validated = call.validation_data is not None or bool(call.validation_split)
        metrics = ReportedMetrics(names, names * is_validated, guessed_modes(names), names, open_ended=True)
        cause = f"Keras's own fit takes the steps, so a resume repeats its epoch with other batches. {self._cause}"
        trainer = DrivenTrainer([model], optimizers_of(model), [], metrics, [cause])
        data = prepare_unread(model, is_validated)
        training = {
            "epochs": call.epochs,
            "initial_epoch": self._epoch,
            "batch_size": call.batch_size,
            "validate_every_epochs": call.validation_freq if call.validation_freq != 1 else None,
        }
        known: JsonObject = {
            KERAS_LOOP: self._cause,
            same_run.WEIGHTS: self._first_weights,
            "data": call.describe_data(),
        }
        stage = Stage(model, data, training, self._states, dict, call.callbacks, seed=call.seed, driven=trainer)
        described = same_run.describe_fit(model, data, training) | known
        described["compile"]["optimizer"].pop("learning_rate", None)  # a callback may have set it by now
        self.driver = Driver(replace(stage, describe=lambda: described), self._slot)
        return self.driver


def _take_logs(trainer: DrivenTrainer, logs: Logs) -> dict[str, float]:
    """Give the trainer Keras's scores and running means, and return the means."""
    values = _numbers(logs)
    trainer.scores = {name[4:]: value for name, value in values.items() if name.startswith("val_")}
    trainer.running_means = {name: value for name, value in values.items() if not name.startswith("val_")}
    return trainer.running_means


def _numbers(logs: Logs) -> dict[str, float]:
    """Return the logs as floats. An array counts by its mean."""
    found = {name: as_number(value) for name, value in (logs or {}).items() if name != "learning_rate"}
    arrays = {name: np.asarray((logs or {})[name]) for name, number in found.items() if number is None}
    found |= {name: float(array.mean()) for name, array in arrays.items() if array.dtype.kind == "f"}
    return {name: number for name, number in found.items() if number is not None}
