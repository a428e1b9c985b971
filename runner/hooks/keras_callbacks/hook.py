"""The hook that calls Keras callbacks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import keras
import numpy as np
from keras.callbacks import Callback

from runner.aliases import JsonObject
from runner.config.schema import Mode
from runner.config.values import COMPILED
from runner.hooks.base import Gauge, Hook, Values
from runner.hooks.context import Context, MetricNames
from runner.hooks.keras_callbacks.state import CallbackState, begin_all
from runner.internals import callbacks as internals
from runner.internals.averages import averaged, has_swapped, set_swapped
from runner.internals.optimizers import rate_variable
from runner.internals.tensorflow import assign_now, read_now
from runner.rundir.atomic import explaining_full_disk

_KEEPERS = (keras.callbacks.EarlyStopping, keras.callbacks.ModelCheckpoint)
_ENTRY = re.compile(r"(.+)\[([\d, ]+)\]")


class KerasCallbacks(Hook):
    """Calls the callbacks in `fit`'s order, with one shared `logs`, and saves their state in every checkpoint."""

    calls_user_code = True

    def __init__(self, callbacks: Sequence[Callback], verbose: int | str = 0) -> None:
        self.callbacks, self._verbose = list(callbacks), verbose
        self._by_train_batch = [each for each in callbacks if internals.needs_batches(each, "train")]
        self._by_test_batch = [each for each in callbacks if internals.needs_batches(each, "test")]
        self._swappers = [each for each in callbacks if isinstance(each, keras.callbacks.SwapEMAWeights)]
        self._states: list[CallbackState] = []
        self._saved: list[JsonObject] = []
        self._modes: Mapping[str, str] = {}
        self._has_begun = False
        self._test_batch = 0
        # Saved:
        self._epoch: int | None = None  # counted from 0, between `on_epoch_begin` and `on_epoch_end`
        self._batch = 0
        self._last_logs: dict[str, float] | None = None

    @property
    def kept_monitors(self) -> dict[str, Mode | None]:
        """The metrics by which callbacks keep the best weights, each with its `mode` if that was given."""
        keepers = (
            each
            for each in self.callbacks
            if getattr(each, "restore_best_weights", False) or getattr(each, "save_best_only", False)
        )
        return {
            each.monitor: None if each.mode == "auto" else each.mode for each in keepers if isinstance(each, _KEEPERS)
        }

    def uses(self, member: str) -> bool:
        if member == "before_step":
            return any(
                internals.overrides(each, "on_train_batch_begin", "on_batch_begin") for each in self._by_train_batch
            )
        if member == "after_step":
            return bool(self._by_train_batch)
        if member in ("before_validation_step", "after_validation_step"):
            return bool(self._by_test_batch)
        if member in ("before_validation", "after_validation"):
            return bool(self._by_test_batch or self._overriding("on_test_begin", "on_test_end"))
        return super().uses(member)

    def check(self, names: MetricNames) -> None:
        self._modes = names.modes
        for callback in self.callbacks:
            if isinstance(callback, keras.callbacks.BackupAndRestore):
                raise ValueError("remove BackupAndRestore: the run has checkpoints of its own, and resumes from them.")

    def setup(self, context: Context) -> None:
        epochs = context.config["training"]["epochs"]
        for callback in self.callbacks:
            callback.set_model(context.model)
            callback.set_params({"verbose": self._verbose, "epochs": epochs, "steps": context.steps_per_epoch})
            internals.settle_direction(callback, self._modes)
        self._states = [CallbackState(each, context.model, context.warn_inexact) for each in self.callbacks]

    def before_train(self, context: Context) -> None:
        with self._sharing_rate(context, keep_changes=not self._saved):  # a resume has what the first start set
            self._begin()
        self._note_swaps(context)

    def before_epoch(self, context: Context) -> None:
        self._epoch, self._batch = context.epochs_completed, 0
        self._call(context, self._overriding("on_epoch_begin"), "on_epoch_begin", self._epoch, {})

    def before_step(self, context: Context) -> None:
        self._call(context, self._by_train_batch, "on_train_batch_begin", self._batch, {})

    def after_step(self, context: Context, values: Values) -> None:
        logs = to_logs(context.training_metrics)
        self._call(context, self._by_train_batch, "on_train_batch_end", self._batch, logs)
        self._batch += 1

    def before_validation(self, context: Context) -> None:
        if context.split == "validation":
            self._test_batch = 0
            self._call(context, self.callbacks, "on_test_begin", {})

    def before_validation_step(self, context: Context) -> None:
        self._call(context, self._by_test_batch, "on_test_batch_begin", self._test_batch, {})

    def after_validation_step(self, context: Context, values: Values) -> None:
        self._call(context, self._by_test_batch, "on_test_batch_end", self._test_batch, to_logs(values))
        self._test_batch += 1

    def after_validation(self, context: Context) -> None:
        if context.split == "validation":
            scores = {name[4:]: value for name, value in context.fresh_metrics.items() if name.startswith("val_")}
            self._call(context, self.callbacks, "on_test_end", to_logs(scores))

    def after_epoch(self, context: Context) -> None:
        measured = dict(context.fresh_metrics or context.metrics)
        logs = self._end_epoch(context, measured)
        for name, value in logs.items():
            if name not in measured and (number := as_number(value)) is not None:
                with suppress(ValueError):  # the history has a `learning_rate` of its own
                    context.log(name, number)

    def after_train(self, context: Context) -> None:
        if not self._has_begun:
            return
        if context.status in ("paused", "failed"):
            for callback in self.callbacks:
                internals.release_files(callback)
            return
        if context.status == "diverged":
            terminators = [each for each in self.callbacks if isinstance(each, keras.callbacks.TerminateOnNaN)]
            self._call(context, terminators, "on_train_batch_end", self._batch, {"loss": np.nan})
            self._end_epoch(context, dict.fromkeys(self._last_logs or ["loss"], np.nan))
        else:  # an epoch that was cut short still ends
            self._end_epoch(context, dict(context.metrics))
        internals.finalize_averages(context.model)
        self._call(context, self.callbacks, "on_train_end", to_logs(self._last_logs or {}))

    def gauge(self, context: Context) -> Gauge | None:
        stoppers = (each for each in self.callbacks if isinstance(each, keras.callbacks.EarlyStopping))
        return next((Gauge("patience", each.wait, each.patience) for each in stoppers if each.patience), None)

    def state_dict(self) -> JsonObject:
        position = {"epoch": self._epoch, "batch": self._batch, "last_logs": self._last_logs}
        return position | {"callbacks": [state.save() for state in self._states]}

    def load_state_dict(self, state: JsonObject) -> None:
        self._epoch, self._batch, self._last_logs = state["epoch"], state["batch"], state["last_logs"]
        self._saved = state["callbacks"]
        if self._has_begun:  # the run goes back to an earlier checkpoint
            self._begin()

    def _begin(self) -> None:
        saved, self._saved, self._has_begun = self._saved, [], True
        begin_all(self._states, saved)

    def _end_epoch(self, context: Context, metrics: dict[str, float]) -> dict[str, object]:
        """Call `on_epoch_end` if an epoch is open, and return the logs with what the callbacks have added."""
        if self._epoch is None:
            return {}
        epoch, logs = self._epoch, to_logs(metrics)
        self._epoch, self._last_logs = None, metrics
        self._call(context, self.callbacks, "on_epoch_end", epoch, logs)
        return logs

    def _overriding(self, *methods: str) -> list[Callback]:
        return [callback for callback in self.callbacks if internals.overrides(callback, *methods)]

    def _call(self, context: Context, callbacks: Sequence[Callback], method: str, *arguments: object) -> None:
        if not callbacks:
            return
        with self._sharing_rate(context):
            for callback in callbacks:
                file = internals.path_of(callback) or f"the file of {type(callback).__name__}"
                with self._weights_for(callback, method, context), explaining_full_disk(file):
                    getattr(callback, method)(*arguments)
                if context.model.stop_training:
                    context.request_stop(f"{type(callback).__name__} stopped the training")
        self._note_swaps(context)

    def _weights_for(self, callback: Callback, method: str, context: Context) -> AbstractContextManager[None]:
        """Have ModelCheckpoint save the weights that were scored. Where the user swaps them, all is as under `fit`."""
        training, model = context.config["training"], context.model
        saves = isinstance(callback, keras.callbacks.ModelCheckpoint) and method.endswith(("epoch_end", "batch_end"))
        if not saves or self._swappers or training["loss"] == COMPILED or not training["use_averages"]:
            return nullcontext()
        return averaged(model.optimizers.values() if "optimizers" in context.config else [model.optimizer])

    def _note_swaps(self, context: Context) -> None:
        """Tell the run where the averages are, so that it doesn't swap them a second time."""
        if self._swappers:
            set_swapped(context.model.optimizer, any(map(has_swapped, self._swappers)))

    @contextmanager
    def _sharing_rate(self, context: Context, keep_changes: bool = True) -> Iterator[None]:
        """Show the run's rate in `optimizer.learning_rate`, where callbacks look, and take over what they set there."""
        variable = rate_variable(context.model.optimizer) if context.controls_rate else None
        if variable is None:
            yield
            return
        before, shown = read_now(variable), np.asarray(context.learning_rate, variable.dtype)
        if before != shown:
            assign_now(variable, shown)
        try:
            yield
        finally:
            if (after := read_now(variable)) != before:
                assign_now(variable, before)
        if after != shown and keep_changes:
            context.set_learning_rate(float(str(after)))  # its shortest spelling: 0.0005, not 0.000500000024


def to_logs(metrics: Mapping[str, float]) -> dict[str, object]:
    """Return the metrics as `fit` would give them: a metric with entries `name[i]` is an array again."""
    logs: dict[str, object] = {}
    arrays: dict[str, dict[tuple[int, ...], float]] = {}
    for name, value in metrics.items():
        if match := _ENTRY.fullmatch(name):
            arrays.setdefault(match[1], {})[tuple(map(int, match[2].split(",")))] = value
        else:
            logs[name] = value
    for name, entries in arrays.items():
        shape = [last + 1 for last in max(entries)]
        logs[name] = np.array([entries[index] for index in sorted(entries)], np.float32).reshape(shape)
    return dict(sorted(logs.items(), key=lambda item: (item[0].startswith("val_"), item[0])))


def as_number(value: object) -> float | None:
    """Return a value that a callback has added to the logs as a float, or None if it isn't a single number."""
    array = np.asarray(value)
    return float(array) if array.ndim == 0 and array.dtype.kind in "biuf" else None
