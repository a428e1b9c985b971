"""Export as a .keras file."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import keras

from runner.compat.layers import all_layers
from runner.data.prepare import precision_of
from runner.data.preprocessor import Tensors
from runner.data.spec import UNNAMED, named, unnamed
from runner.engine.objective.objective import output_for
from runner.errors import RunnerError, first_lines
from runner.inference.trained import Trained, decide_one, titled
from runner.models.building import input_signature


def write(trained: Trained, file: Path) -> Tensors:
    """Save the model with its preprocessing, check that it loads again, and return its inputs."""
    folder = file.with_name(f"{file.name}.d")  # Keras insists on its extension
    folder.mkdir()
    try:
        model = with_raw_inputs(trained)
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


def with_raw_inputs(trained: Trained) -> keras.Model:
    """Return a model that takes raw values and gives what `_results` does: the model itself, if it does."""
    spec = trained.spec
    exported = trained.exported_inputs()
    is_encoded = any(target.std for target in spec.targets.values())
    if not exported and spec.scale is None and not is_encoded and not trained.postprocessing:
        return trained.model
    inputs, encoded = exported or (spec.keras_inputs(),) * 2
    outputs = trained.model(unnamed(spec.scale_inputs(named(encoded))))
    return keras.Model(inputs, _results(trained, outputs) if is_encoded or trained.postprocessing else outputs)


def _results(trained: Trained, outputs: Tensors) -> Tensors:
    """Return the outputs calibrated, or in the target's units.

    One logit can't be both the true probability and a choice at another threshold, so then there is an output for each.
    """
    spec, thresholds = trained.spec, trained.postprocessing.thresholds
    floats = precision_of(trained.training["dtype_policy"])
    results = dict(outputs) if isinstance(outputs, Mapping) and UNNAMED not in spec.targets else {}
    outputs = trained.calibrated(outputs)
    for name, target in spec.targets.items():
        output = output_for(name, outputs, trained.model)
        if name in thresholds:
            decided = decide_one(target, keras.ops.cast(output, floats), spec.output == "logits", thresholds[name])
            results.pop(name, None)
            results |= {titled(name, "prediction"): decided.value, titled(name, "probabilities"): decided.probabilities}
        else:
            results[name] = target.in_units(keras.ops.cast(output, floats)) if target.std else output
    return unnamed(results)


def _is_keras_own(layer: keras.Layer) -> bool:
    return type(layer).__module__.startswith("keras.")
