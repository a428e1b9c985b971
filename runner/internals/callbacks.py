"""What Keras's own callbacks keep inside, as far as calling and checkpointing them depends on it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import keras
from keras import callbacks
from keras.src.callbacks.monitor_callback import MonitorCallback

from runner.internals.optimizers import trained_weights
from runner.internals.patching import patched

_BATCH_METHODS = {
    "train": ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end"),
    "test": ("on_test_batch_begin", "on_test_batch_end"),
}
_PATHS = {callbacks.CSVLogger: "filename", callbacks.ModelCheckpoint: "filepath", callbacks.TensorBoard: "log_dir"}
# Attributes that are set up anew in each process, or that `continuing_file` looks after.
_TRANSIENT: dict[type, tuple[str, ...]] = {
    callbacks.Callback: ("params", "_model", "_api_export_path", "_api_export_symbol_id"),
    callbacks.CSVLogger: ("csv_file", "writer", "append_header"),
    callbacks.ProgbarLogger: ("progbar",),
    callbacks.TensorBoard: (
        "_writers", "_summary_module", "_prev_summary_state", "_batch_trace_context", "_profiler_started",
        "_is_tracing", "_called_in_fit",
    ),
}  # fmt: skip


def overrides(callback: callbacks.Callback, *methods: str) -> bool:
    """Whether calling any of these methods would do something."""
    return any(
        name in vars(callback) or getattr(type(callback), name) is not getattr(callbacks.Callback, name)
        for name in methods
    )


def needs_batches(callback: callbacks.Callback, phase: str) -> bool:
    """Whether a callback must be called around each batch of the phase, "train" or "test".

    Three of Keras's define those methods without needing them: TerminateOnNaN, whose check the loop makes itself, and
    ModelCheckpoint and TensorBoard when they work by epochs.
    """
    methods = _BATCH_METHODS[phase]
    for kind in (callbacks.TerminateOnNaN, callbacks.ModelCheckpoint, callbacks.TensorBoard):
        if isinstance(callback, kind) and not _works_by_batches(callback):
            return any(
                name in vars(callback) or getattr(type(callback), name) is not getattr(kind, name) for name in methods
            )
    return overrides(callback, *methods)


def _works_by_batches(callback: callbacks.Callback) -> bool:
    if isinstance(callback, callbacks.TensorBoard):
        return bool(callback.update_freq != "epoch" or callback._should_trace)
    return bool(getattr(callback, "save_freq", "epoch") != "epoch")


def transient_attributes(callback: callbacks.Callback) -> set[str]:
    """Return the names of the attributes that are no state, and so aren't saved."""
    return {name for kind, names in _TRANSIENT.items() if isinstance(callback, kind) for name in names}


def settle_direction(callback: callbacks.Callback, modes: Mapping[str, str]) -> None:
    """Make a callback decide now, not in its first epoch, whether its monitor should fall or rise.

    The decision is a function, which can't be saved, and making it flips the sign of `min_delta`, which can. So left
    alone, a resume would flip the sign twice. `modes` knows the metrics that the model wasn't compiled with.
    """
    if isinstance(callback, MonitorCallback) and callback.monitor_op is None:
        if callback.mode == "auto":
            callback.mode = modes.get(callback.monitor, "auto")
        with suppress(ValueError):  # Keras raises it again at the first epoch's end, as under `fit`
            callback._set_monitor_op()


def path_attribute(callback: callbacks.Callback) -> str | None:
    """Return the name of the attribute that says where one of Keras's callbacks writes."""
    return next((name for kind, name in _PATHS.items() if isinstance(callback, kind)), None)


def path_of(callback: callbacks.Callback) -> str | None:
    """Return its value."""
    return str(getattr(callback, name)) if (name := path_attribute(callback)) else None


def file_length(callback: callbacks.Callback) -> int | None:
    """Return how much a CSVLogger has written, or None for any other callback."""
    if isinstance(callback, callbacks.CSVLogger) and Path(callback.filename).is_file():
        return Path(callback.filename).stat().st_size
    return None


@contextmanager
def continuing_file(callback: callbacks.Callback, length: int | None) -> Iterator[None]:
    """Cut a CSVLogger's file back to `length`, and make an `on_train_begin` inside the block append to it."""
    if length is None:
        yield
        return
    if (file_length(callback) or 0) > length:
        os.truncate(callback.filename, length)
    with patched(callback, "append", True):
        yield


def release_files(callback: callbacks.Callback) -> None:
    """Close what Keras's callbacks hold open, in a run that pauses and so never gets to `on_train_end`."""
    if isinstance(callback, callbacks.CSVLogger | callbacks.TensorBoard):
        kind = callbacks.CSVLogger if isinstance(callback, callbacks.CSVLogger) else callbacks.TensorBoard
        kind.on_train_end(callback)


def finalize_averages(model: keras.Model) -> None:
    """Overwrite the weights with their moving averages under `use_ema`, as `fit` does at its end."""
    if isinstance(model.optimizer, keras.Optimizer) and model.optimizer.built:
        model.optimizer.finalize_variable_values(trained_weights(model.optimizer))
