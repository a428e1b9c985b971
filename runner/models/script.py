"""The model of a run that `runner.fit` made."""

from __future__ import annotations

import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from runner.errors import UsageError, first_lines
from runner.plugins import trust
from runner.plugins.registry import register_model

if TYPE_CHECKING:
    import keras


@register_model("script")
def script(
    file: Path | None = None,
    kind: str = "",
    layers: str = "",
    optimizer: str = "",
    schedule: str = "",
    compile: str = "",
) -> keras.Model:
    """The model that a script gave to runner.fit, which writes these settings itself."""
    import keras

    if file is None or not file.is_file():
        raise UsageError("The run holds only weights, since Keras couldn't store its model. Use it from its script.")
    code = trust.in_keras_file(file)
    trust.require(code)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with suppress(Exception):  # only `evaluate` needs the losses and metrics, which may be the script's own
            return keras.saving.load_model(file, safe_mode=not code)
        try:
            return keras.saving.load_model(file, safe_mode=not code, compile=False)
        except Exception as error:
            fix = "Where it has classes of your own, load it from Python, inside keras.saving.custom_object_scope"
            raise UsageError(f"Keras can't rebuild the run's model: {first_lines(error)[:200]}... {fix}.") from error
