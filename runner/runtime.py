"""Loading TensorFlow quietly with the settings that are fixed at start-up."""

import gc
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Literal

from runner.errors import RunnerError
from runner.machine import usable_cores

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_show_logs = False


def show_tensorflow_logs() -> None:
    """Let TensorFlow print its own log lines. Call this before `import_tensorflow`."""
    global _show_logs
    _show_logs = True


def choose_onednn(setting: Literal["auto"] | bool) -> None:
    """Turn oneDNN on or off, unless TensorFlow is already imported. `auto` turns it on for x86.

    It speeds up convolutions, but changes the last bits of the results.
    """
    if "tensorflow" in sys.modules:
        return
    if setting != "auto":
        os.environ[_ONEDNN] = str(int(setting))
    elif platform.machine() in ("x86_64", "AMD64"):
        os.environ.setdefault(_ONEDNN, "1")


def import_tensorflow() -> None:
    """Import TensorFlow and Keras without their start-up messages, and check that Keras runs on TensorFlow."""
    if "tensorflow" not in sys.modules and "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        if not _show_logs:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        with nullcontext() if _show_logs else _holding_back_stderr(), _never_collected():
            import tensorflow as tf

            if not _show_logs:
                tf.get_logger().setLevel(logging.ERROR)
            for gpu in tf.config.list_physical_devices("GPU"):  # the search logs too
                tf.config.experimental.set_memory_growth(gpu, True)  # or it takes all of the card's memory at once
    import keras

    from runner.internals.masks import mend_for_keras_hub

    mend_for_keras_hub()  # which a script or a plugin may go on to import
    if keras.backend.backend() != "tensorflow":
        raise RunnerError(f"Keras was loaded with its {keras.backend.backend()} backend. Set KERAS_BACKEND=tensorflow.")


def onednn_in_force() -> bool:
    """Return whether the imported TensorFlow uses oneDNN."""
    from runner.internals.tensorflow import uses_onednn

    return uses_onednn()


def set_threads(setting: Literal["auto"] | int) -> int:
    """Set how many threads one operation uses, and return the number in force.

    TensorFlow ignores the setting once it has run an operation, so the two may differ.
    """
    import tensorflow as tf

    threading = tf.config.threading
    if setting != "auto" or not threading.get_intra_op_parallelism_threads():
        with suppress(RuntimeError):
            threading.set_intra_op_parallelism_threads(usable_cores() if setting == "auto" else setting)
    return int(threading.get_intra_op_parallelism_threads()) or _visible_cores()


def _visible_cores() -> int:
    """Return the size of the thread pool that TensorFlow makes by default, which ignores a container's quota."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _never_collected() -> Iterator[None]:
    """Exempt the objects made in this block from garbage collection.

    TensorFlow's import makes a million permanent objects, and scanning them costs a second or two.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


@contextmanager
def _holding_back_stderr() -> Iterator[None]:
    """Capture file descriptor 2, and show what it got only if the block fails.

    Some start-up lines come from C++ before any log level is read.
    """
    try:
        tempfile.gettempdir()
    except FileNotFoundError as error:
        raise RunnerError("No temporary folder can be written to. Free some space, or set TMPDIR.") from error
    with tempfile.TemporaryFile() as caught:
        original = os.dup(2)
        os.dup2(caught.fileno(), 2)
        try:
            yield
        except Exception:
            caught.seek(0)
            os.write(original, caught.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
