"""Starting from the weights of another run, or of a .keras file."""

from pathlib import Path
from typing import Any

import keras

from runner.errors import RunnerError, bad_setting, first_lines, suggest
from runner.models.weights import as_numbers, weights_for_use
from runner.rundir.folder import RunFolder
from runner.rundir.summary import checkpoint_step

Layers = dict[str, dict[str, Any]]  # a layer's path, then the name of each of its weights
_PATH = ("training", "init_from")


def copy_weights(model: keras.Model, source: Path, skip: list[str]) -> None:
    """Layers are paired in order, once those in `skip` are taken out on both sides."""
    ours, theirs = _layers_of(model), _read(source)
    names = [part for path in (*ours, *theirs) for part in path.split("/")]
    for index, name in enumerate(skip):
        if name not in names:
            advice = suggest(name, dict.fromkeys(names))
            raise bad_setting(("training", "init_skip", index), f"no layer with weights is called {name!r}. {advice}")
    ours, theirs = (
        {path: each for path, each in side.items() if not set(path.split("/")) & set(skip)} for side in (ours, theirs)
    )
    mend = "To leave a layer as it is built, list it in training.init_skip."
    for (path, weights), (their_path, values) in zip(ours.items(), theirs.items(), strict=False):
        if _shapes(weights) != _shapes(values):
            found = f"{their_path!r} in {source} has {_shapes(values)}"
            raise bad_setting(_PATH, f"the layer {path!r} has {_shapes(weights)}, but {found}. {mend}")
        for name, weight in weights.items():
            weight.assign(values[name])
    if extra := list(ours)[len(theirs) :] or list(theirs)[len(ours) :]:
        raise bad_setting(_PATH, f"the layer {extra[0]!r} has no counterpart in the other model. {mend}")


def _shapes(weights: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(weight.shape) for name, weight in weights.items()}


def _by_layer(weights: list[tuple[str, Any]]) -> Layers:
    layers: Layers = {}
    for path, value in weights:
        layer, _, name = path.rpartition("/")
        while name in layers.get(layer, {}):  # nested models can repeat a path
            layer += "'"
        layers.setdefault(layer, {})[name] = value
    return layers


def _layers_of(model: keras.Model) -> Layers:
    """In the order of `variables`, which unlike that of `weights` is the checkpoint's."""
    weights = {id(weight) for weight in model.weights}
    return _by_layer([(each.path, each) for each in model.variables if id(each) in weights])


def _read(source: Path) -> Layers:
    try:
        if source.suffix == ".keras":
            return _layers_of(keras.saving.load_model(source, compile=False))
        folder = RunFolder(source)
        names = folder.read_record().weight_names
        arrays = weights_for_use(folder.checkpoints.load(checkpoint_step(folder, "best")))
    except (RunnerError, ValueError, TypeError, OSError) as error:
        raise bad_setting(_PATH, first_lines(error)) from error
    return _by_layer([(name, as_numbers(array)) for name, array in zip(names, arrays, strict=True) if name])
