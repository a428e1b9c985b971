"""Export as a .keras file."""

import shutil
from pathlib import Path

import keras

from runner.compat.layers import all_layers
from runner.data.preprocessor import Tensors
from runner.data.spec import UNNAMED, named, unnamed
from runner.errors import RunnerError, first_lines
from runner.inference.trained import Trained
from runner.models.building import input_signature


def write(trained: Trained, file: Path) -> Tensors:
    """Save the model with its preprocessing, check that it loads again, and return its inputs."""
    folder = file.with_name(f"{file.name}.d")  # Keras insists on its extension
    folder.mkdir()
    try:
        model = _with_raw_inputs(trained)
        model.save(folder / "model.keras")
        # Better to fail here than where the file is needed.
        own = {type(layer).__name__: type(layer) for layer in all_layers(model) if not _is_keras_own(layer)}
        keras.saving.load_model(folder / "model.keras", custom_objects=own, compile=False)
        (folder / "model.keras").rename(file)
    except (NotImplementedError, TypeError, ValueError) as error:
        fix = "Give your classes a get_config of plain values, or export a SavedModel: a name without .keras."
        raise RunnerError(f"Keras can't store this model: {first_lines(error)[:300].rstrip('.')}. {fix}") from error
    finally:
        shutil.rmtree(folder)
    return model.input if model is not trained.model else input_signature(trained.spec)


def _with_raw_inputs(trained: Trained) -> keras.Model:
    """Return a model that takes raw values and gives values in the target's units: the model itself, if it does."""
    spec = trained.spec
    exported = trained.preprocessor.export(spec)
    standardised = {name: target for name, target in spec.targets.items() if target.std}
    if not exported and spec.scale is None and not standardised:
        return trained.model
    inputs, encoded = exported or (spec.keras_inputs(),) * 2
    outputs = trained.model(unnamed(spec.scale_inputs(named(encoded))))
    for name, target in standardised.items():
        in_units = keras.layers.Rescaling(list(target.std or ()), target.mean)
        outputs = in_units(outputs) if name == UNNAMED else {**outputs, name: in_units(outputs[name])}
    return keras.Model(inputs, outputs)


def _is_keras_own(layer: keras.Layer) -> bool:
    return type(layer).__module__.startswith("keras.")
