"""Starting from the weights of another run, or of a .keras file."""

from pathlib import Path
from typing import TypeAlias, cast

import keras

from runner.aliases import Array, Note
from runner.compat.layers import model_variables, normalizers, refresh_constants, same_digests, vocabulary_digests
from runner.config.schema import Config, CrossValidation
from runner.data.preprocessor import load_preprocessor
from runner.data.spec import DataSpec
from runner.engine.weights import as_numbers, assign_all, fits, weights_for_use
from runner.errors import RunnerError, UsageError, bad_setting, first_lines, suggest
from runner.models.front import front_of
from runner.results.summary import checkpoint_step
from runner.rundir.checkpoints import FOR_PREDICTION, Checkpoint
from runner.rundir.folder import RunFolder

Weight: TypeAlias = "keras.Variable | Array"
Layers = dict[str, dict[str, Weight]]  # a layer's path, then the name of each of its weights
_PATH = ("training", "init_from")


def set_first_weights(
    model: keras.Model, spec: DataSpec, config: Config, resumed: Checkpoint | None, note: Note
) -> None:
    """Give a new run's model the weights of `init_from`.

    A resume restores its weights later, but needs them now for a trace's constants and a front's features.
    """
    variables, training = model_variables(model), config.training
    if resumed is None and training.init_from:
        source = _matching_fold(training.init_from, config.cross_validation, note)
        _copy_weights(model, spec, source, training.init_skip)
    elif resumed and (normalizers(model) or front_of(model)) and fits(variables, resumed.arrays["model"]):
        assign_all(variables, resumed.arrays["model"], "model")
    refresh_constants(model)


def _matching_fold(source: Path, ours: CrossValidation | None, note: Note) -> Path:
    """Return `source` or, if it has folds, the one of this fold's number, which has not seen its validation rows."""
    folder = RunFolder(source)
    if not folder.has_folds():
        return source
    theirs, first = len(folder.folds(folder.read_record())), folder.fold(1).shown
    if ours is None:
        note(f"training.init_from has {theirs} folds, and one model can start from only one. It takes {first}.")
    elif ours.folds != theirs:
        fix = f"Use as many, or name the one that all are to start from, such as {first}"
        raise bad_setting(_PATH, f"{source} has {theirs} folds, and this run has {ours.folds}. {fix}.")
    return folder.fold(ours.fold or 1 if ours else 1).shown


def _copy_weights(model: keras.Model, spec: DataSpec, source: Path, skip: list[str]) -> None:
    """Copy the weights of layers that are paired in order, once those in `skip` are taken out on both sides."""
    ours, (theirs, their_spec, vocabularies) = _layers_of(model), _read(source)
    if not skip and not same_digests(vocabulary_digests(model), vocabularies):
        raise bad_setting(
            _PATH, f"{source} has another vocabulary. List the layer that reads it in training.init_skip."
        )
    if their_spec and ours:
        _require_same_meaning(spec, their_spec, list(ours), skip)
    names = [part for path in (*ours, *theirs) for part in path.split("/")]
    for index, name in enumerate(skip):
        if name not in names:
            advice = suggest(name, dict.fromkeys(names))
            raise bad_setting(("training", "init_skip", index), f"no layer with weights is called {name!r}. {advice}")
    ours, theirs = (
        {path: each for path, each in side.items() if not set(path.split("/")) & set(skip)} for side in (ours, theirs)
    )
    fix = "To leave a layer as it is built, list it in training.init_skip."
    for (path, weights), (their_path, values) in zip(ours.items(), theirs.items(), strict=False):
        if _shapes(weights) != _shapes(values):
            found = f"{their_path!r} in {source} has {_shapes(values)}"
            raise bad_setting(_PATH, f"the layer {path!r} has {_shapes(weights)}, but {found}. {fix}")
        for name, weight in weights.items():
            cast(keras.Variable, weight).assign(values[name])
    if extra := list(ours)[len(theirs) :] or list(theirs)[len(ours) :]:
        raise bad_setting(_PATH, f"the layer {extra[0]!r} has no counterpart in the other model. {fix}")


def _require_same_meaning(ours: DataSpec, theirs: DataSpec, layers: list[str], skip: list[str]) -> None:
    """Refuse weights whose inputs or outputs stand for other columns or classes, even if their shapes fit."""
    differing = {
        "encodes other columns or categories, or has them in another order": (_input_layout, layers[0]),
        "has other classes, or has them in another order": (lambda spec: spec.classes, layers[-1]),
    }
    for cause, (meaning, layer) in differing.items():
        sides = meaning(ours), meaning(theirs)
        if all(sides) and sides[0] != sides[1] and not set(layer.split("/")) & set(skip):
            raise bad_setting(_PATH, f"that run {cause}. List {layer.rpartition('/')[2]!r} in training.init_skip.")


def _input_layout(spec: DataSpec) -> object:
    try:
        return load_preprocessor(spec).input_layout()
    except UsageError:  # another run's own preprocessor, whose code this one doesn't have
        return None


def _shapes(weights: dict[str, Weight]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(weight.shape) for name, weight in weights.items()}


def _by_layer(weights: list[tuple[str, Weight]]) -> Layers:
    layers: Layers = {}
    for path, value in weights:
        layer, _, name = path.rpartition("/")
        while name in layers.get(layer, {}):  # nested models can repeat a path
            layer += "'"
        layers.setdefault(layer, {})[name] = value
    return layers


def _layers_of(model: keras.Model) -> Layers:
    """Return the model's weights by layer, in the checkpoint's order."""
    weights = {id(weight) for weight in model.weights}
    return _by_layer([(each.path, each) for each in model.variables if id(each) in weights])


def _read(source: Path) -> tuple[Layers, DataSpec | None, list[Array]]:
    """Return a source's weights, what its data was if that is known, and the digests of its vocabularies."""
    try:
        if source.suffix == ".keras":
            model = keras.saving.load_model(source, compile=False)
            return _layers_of(model), None, vocabulary_digests(model)
        folder = RunFolder(source)
        record = folder.read_record()
        best = folder.checkpoints.load(checkpoint_step(folder, "best"), FOR_PREDICTION)
    except (RunnerError, ValueError, TypeError, OSError) as error:
        raise bad_setting(_PATH, first_lines(error)) from error
    named = zip(record.weight_names, weights_for_use(best), strict=True)
    layers = _by_layer([(name, as_numbers(array)) for name, array in named if name])
    return layers, DataSpec.from_json(record.data_spec), list(best.arrays.get("vocabulary", []))
