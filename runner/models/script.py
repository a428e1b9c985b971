"""The model of a script's stage."""

from __future__ import annotations

import ast
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from runner.errors import UsageError, first_lines
from runner.plugins import trust
from runner.plugins.constants import definitions, set_constants
from runner.plugins.loading import load_plugins, shown_name
from runner.plugins.registry import register_model
from runner.plugins.snapshot import Snapshot
from runner.results.stages import read_results
from runner.rundir.folder import RunFolder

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
    """The model that a script has built. Its run writes these settings itself."""
    import keras

    if file is None or not file.is_file():
        raise UsageError("The run holds only weights, since Keras couldn't store its model. Use it from its script.")
    code = trust.in_keras_file(file)
    trust.require(code)
    with warnings.catch_warnings(), keras.saving.custom_object_scope(_own_objects(RunFolder(file.parents[1]))):
        warnings.simplefilter("ignore")
        with suppress(Exception):  # only `evaluate` needs the losses and metrics, which may be the script's own
            return keras.saving.load_model(file, safe_mode=not code)
        try:
            return keras.saving.load_model(file, safe_mode=not code, compile=False)
        except Exception as error:
            fix = "Where it has classes of your own, load it from Python, inside keras.saving.custom_object_scope"
            raise UsageError(f"Keras can't rebuild the run's model: {first_lines(error)[:200]}... {fix}.") from error


def _own_objects(stage: RunFolder) -> dict[str, object]:
    """Return the classes and functions of the stage's stored script and its modules, without running the rest of it."""
    parent = stage.parent()
    run = RunFolder(parent) if parent else stage
    code = Snapshot.read(run.source) if run.runs_script() else Snapshot()
    described = stage.script_file.read_text()
    if not code.entries or ('"code"' not in described and not trust.in_keras_file(stage.script_model_file)):
        return {}
    load_plugins(code, but=code.entries[-1])
    module, names = code.modules[code.entries[-1]], {"__name__": "__stored__"}
    tree = ast.parse(module.source)
    flags = read_results(run)["flags"]
    set_constants(tree, {name: each for name, each in flags.items() if not isinstance(each, list)})
    for statement in definitions(tree).body:
        with suppress(Exception):  # it may need what the rest of the script makes
            exec(compile(ast.Module([statement], []), shown_name(module), "exec"), names)
    spaces = [*(vars(sys.modules[name]) for name in code.modules if name in sys.modules), names]
    own = {"__stored__", *code.modules}
    return {name: each for space in spaces for name, each in space.items() if getattr(each, "__module__", 0) in own}
