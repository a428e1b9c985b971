"""Starting from the weights of another run, or of a .keras file.

A new run or sweep keeps a copy of them, since its folds and trials begin later, when the source may have changed.
"""

import hashlib
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, cast

import keras
import numpy as np
import safetensors.numpy

from runner.aliases import Array, Note
from runner.config.schema import Config, CrossValidation
from runner.data.preprocessor import load_preprocessor
from runner.data.spec import DataSpec
from runner.engine.weights import as_numbers, assign_all, fits, weights_for_use
from runner.errors import RunnerError, UsageError, bad_setting, first_lines, suggest
from runner.internals.layers import model_variables, normalizers, refresh_constants, same_digests, vocabulary_digests
from runner.models.front import front_of
from runner.plugins import trust
from runner.results.summary import checkpoint_step
from runner.rundir.checkpoints import FOR_PREDICTION, Checkpoint
from runner.rundir.folder import RunFolder
from runner.rundir.tensor_file import TensorFile, ungrouped

Weight: TypeAlias = "keras.Variable | Array"
Layers = dict[str, dict[str, Weight]]  # a layer's path, then the name of each of its weights
_PATH = ("training", "init_from")
_OTHER_MEANINGS = (
    "encodes other columns or categories, or has them in another order",
    "has other classes, or has them in another order (data.positive sets that of two)",
)


@dataclass(frozen=True)
class FirstWeights:
    """A source's weights by their paths, and what they stand for."""

    paths: list[str]
    values: Sequence[Array]
    vocabularies: Sequence[Array]  # digests
    meanings: list[str | None]  # digests of its inputs and of its classes, where they are known

    def to_bytes(self) -> bytes:
        """Return a safetensors file."""
        arrays = ungrouped({"values": self.values, "vocabularies": self.vocabularies})
        metadata = {"paths": json.dumps(self.paths), "meanings": json.dumps(self.meanings)}
        return safetensors.numpy.save(
            {key: np.require(each, requirements="C") for key, each in arrays.items()}, metadata
        )

    @classmethod
    def load(cls, path: Path) -> "FirstWeights":
        """Read what `to_bytes` gave."""
        try:
            file = TensorFile(path)
        except ValueError as error:
            raise RunnerError(f"{path}, which holds the starting weights, is damaged ({error}).") from error
        groups, paths, meanings = (
            file.groups(),
            json.loads(file.metadata["paths"]),
            json.loads(file.metadata["meanings"]),
        )
        return cls(paths, groups.get("values", []), groups.get("vocabularies", []), meanings)


def set_first_weights(
    model: keras.Model, spec: DataSpec, config: Config, resumed: Checkpoint | None, note: Note
) -> None:
    """Give a new run's model the weights of `init_from`.

    A resume restores its weights later, but needs them now for a trace's constants and a front's features.
    """
    variables, training = model_variables(model), config.training
    if resumed is None and training.init_from:
        folds = config.cross_validation
        number = (folds and folds.fold) or 1
        kept = _kept(config, number)
        weights = FirstWeights.load(kept) if kept else _read(_matching_fold(training.init_from, folds, number, note))
        _copy_weights(model, spec, weights, training.init_from, training.init_skip)
    elif resumed and (normalizers(model) or front_of(model)) and fits(variables, resumed.arrays["model"]):
        assign_all(variables, resumed.arrays["model"], "model")
    refresh_constants(model)


def files_to_keep(config: Config) -> dict[str, bytes]:
    """Return the starting weights of each of the config's folds as files for source/, unless they are kept already."""
    source, folds = config.training.init_from, config.cross_validation
    if source is None or _kept(config, (folds and folds.fold) or 1):
        return {}
    if not RunFolder(source).has_folds():
        return {_file_name(source, 0): _read(source).to_bytes()}
    numbers = [1] if folds is None else [folds.fold] if folds.fold else range(1, folds.folds + 1)
    return {
        _file_name(source, number): _read(_matching_fold(source, folds, number, lambda note: None)).to_bytes()
        for number in numbers
    }


def _kept(config: Config, fold: int) -> Path | None:
    names = [_file_name(config.training.init_from, each) for each in (fold, 0)]
    return next(filter(Path.is_file, (folder / name for folder in config.document.kept_in for name in names)), None)


def _file_name(source: Path | None, fold: int) -> str:
    """A sweep may try several sources. Fold 0 stands for a source without folds."""
    return f"init_from/{_digest(str(source))}-{fold}.safetensors"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _matching_fold(source: Path, ours: CrossValidation | None, number: int, note: Note) -> Path:
    """Return `source` or, if it has folds, the one of this fold's number, which has not seen its validation rows."""
    folder = RunFolder(source)
    if not folder.has_folds():
        return source
    theirs, first = len(folder.members(folder.read_record())), folder.fold(1).shown
    if ours is None:
        note(f"training.init_from has {theirs} folds, and one model can start from only one. It takes {first}.")
    elif ours.folds != theirs:
        fix = f"Use as many, or name the one that all are to start from, such as {first}"
        raise bad_setting(_PATH, f"{source} has {theirs} folds, and this run has {ours.folds}. {fix}.")
    return folder.fold(number).shown


def _copy_weights(model: keras.Model, spec: DataSpec, first: FirstWeights, source: Path, skip: list[str]) -> None:
    """Copy the weights of layers that are paired in order, once those in `skip` are taken out on both sides."""
    ours, theirs = _by_layer(_weights_of(model)), _by_layer(list(zip(first.paths, first.values, strict=True)))
    if not skip and not same_digests(vocabulary_digests(model), list(first.vocabularies)):
        raise bad_setting(
            _PATH, f"{source} has another vocabulary. List the layer that reads it in training.init_skip."
        )
    if ours:
        _require_same_meaning(spec, first.meanings, list(ours), skip)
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


def _require_same_meaning(spec: DataSpec, theirs: list[str | None], layers: list[str], skip: list[str]) -> None:
    """Refuse weights whose inputs or outputs stand for other columns or classes, even if their shapes fit."""
    for cause, layer, *sides in zip(_OTHER_MEANINGS, (layers[0], layers[-1]), _meanings(spec), theirs, strict=True):
        if all(sides) and sides[0] != sides[1] and not set(layer.split("/")) & set(skip):
            raise bad_setting(_PATH, f"that run {cause}. List {layer.rpartition('/')[2]!r} in training.init_skip.")


def _meanings(spec: DataSpec) -> list[str | None]:
    return [_digest(json.dumps(each, default=str)) if each else None for each in (_input_layout(spec), spec.classes)]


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


def _weights_of(model: keras.Model) -> list[tuple[str, Weight]]:
    """Return the model's weights with their paths, in the checkpoint's order."""
    weights = {id(weight) for weight in model.weights}
    return [(each.path, each) for each in model.variables if id(each) in weights]


def _read(source: Path) -> FirstWeights:
    try:
        return _read_keras_file(source) if source.suffix == ".keras" else _read_run(RunFolder(source))
    except (RunnerError, ValueError, TypeError, OSError) as error:
        raise bad_setting(_PATH, first_lines(error)) from error


def _read_keras_file(file: Path) -> FirstWeights:
    if zipfile.is_zipfile(file) and trust.in_keras_file(file):
        raise UsageError(f"{file} holds code, such as a Lambda layer's, which isn't run just to read its weights.")
    model = keras.saving.load_model(file, compile=False)
    paths, values = [path for path, _ in _weights_of(model)], [np.asarray(each) for _, each in _weights_of(model)]
    return FirstWeights(paths, values, vocabulary_digests(model), [None, None])


def _read_run(run: RunFolder) -> FirstWeights:
    [folder] = run.members(run.read_record())  # a script's last stage
    record = folder.read_record()
    best = folder.checkpoints.load(checkpoint_step(folder, "best"), FOR_PREDICTION)
    named = [
        (name, as_numbers(array))
        for name, array in zip(record.weight_names, weights_for_use(best), strict=True)
        if name
    ]
    meanings = _meanings(DataSpec.from_json(record.data_spec))
    return FirstWeights(
        [name for name, _ in named], [each for _, each in named], list(best.arrays.get("vocabulary", [])), meanings
    )
