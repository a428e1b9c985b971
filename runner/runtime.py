"""Loading TensorFlow quietly, with the settings that can't be changed afterwards."""

import gc
import logging
import math
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal

from runner.errors import RunnerError

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_show_logs = False


def show_tensorflow_logs() -> None:
    global _show_logs
    _show_logs = True


def choose_onednn(setting: Literal["auto"] | bool) -> None:
    """Takes effect only before the import. oneDNN speeds up convolutions on x86, but changes the last bits."""
    if "tensorflow" in sys.modules:
        return
    if setting != "auto":
        os.environ[_ONEDNN] = str(int(setting))
    elif platform.machine() in ("x86_64", "AMD64"):
        os.environ.setdefault(_ONEDNN, "1")


def import_tensorflow() -> None:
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

    if keras.backend.backend() != "tensorflow":
        raise RunnerError(f"Keras was loaded with its {keras.backend.backend()} backend. Set KERAS_BACKEND=tensorflow.")


def onednn_in_force() -> bool:
    from tensorflow.python.util import _pywrap_util_port  # no public function tells

    return bool(_pywrap_util_port.IsMklEnabled())


def set_threads(setting: Literal["auto"] | int) -> int:
    """Takes effect only before the first operation. Returns the count that is really in force."""
    import tensorflow as tf

    threading = tf.config.threading
    if setting != "auto" or not threading.get_intra_op_parallelism_threads():
        with suppress(RuntimeError):
            threading.set_intra_op_parallelism_threads(usable_cores() if setting == "auto" else setting)
    return int(threading.get_intra_op_parallelism_threads()) or _visible_cores()


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """A container may see every core of its host, yet be allowed the time of only a few."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(_visible_cores(), math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return _visible_cores()


@contextmanager
def _never_collected() -> Iterator[None]:
    """The import makes a million objects that live for good. Searching them for garbage costs a second or two."""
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
    """Some start-up lines come from C++ before any log level is read. They are shown only if the import fails."""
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
