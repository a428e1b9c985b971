"""Models that run without this package."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from runner.compat.layers import all_layers
from runner.data.spec import UNNAMED
from runner.errors import RunnerError, UsageError, first_lines
from runner.inference.export import raw_inputs
from runner.inference.trained import Trained, class_names, titled
from runner.models.building import has_forward_pass, input_signature
from runner.rundir.atomic import replacing

Signature = dict[str, Any]


def export(trained: Trained, output: Path) -> dict[str, str]:
    """Returns a description of each input."""
    with replacing(output) as partial:
        return (_save_keras if output.suffix == ".keras" else _save_serving)(trained, partial)


def _save_keras(trained: Trained, file: Path) -> dict[str, str]:
    folder = file.with_name(f"{file.name}.d")  # Keras insists on its extension
    folder.mkdir()
    try:
        model = raw_inputs.with_raw_inputs(trained.model, trained.spec)
        model.save(folder / "model.keras")
        # Better to fail here than where the file is needed.
        own = {type(layer).__name__: type(layer) for layer in all_layers(model) if not _is_keras_own(layer)}
        keras.saving.load_model(folder / "model.keras", custom_objects=own, compile=False)
        (folder / "model.keras").rename(file)
    except (NotImplementedError, TypeError, ValueError) as error:
        fix = "Give your classes a get_config of plain values, or export a SavedModel: a name without .keras."
        raise RunnerError(f"Keras can't store this model: {first_lines(error)[:300]} {fix}") from error
    finally:
        shutil.rmtree(folder)
    inputs = model.input if model is not trained.model else input_signature(trained.spec)
    return _described(inputs if isinstance(inputs, dict) else {"x": inputs})


def _is_keras_own(layer: Any) -> bool:
    return type(layer).__module__.startswith("keras.")


def _save_serving(trained: Trained, folder: Path) -> dict[str, str]:
    if not has_forward_pass(trained.model):
        raise UsageError(f"{type(trained.model).__name__} has no `call`, so there is nothing to serve.")
    archive = keras.export.ExportArchive()
    archive.track(trained.model)
    signature, prepare = (
        _table_inputs(trained, archive) if "table" in trained.spec.preprocessing else _array_inputs(trained)
    )

    def serve(raw: Any) -> dict[str, Any]:
        results = {}
        for name, prediction in trained.decide(trained.outputs(prepare(raw))).items():
            target = trained.spec.targets.get(name)
            is_class = target is not None and target.task == "classification"
            results[titled(name, "prediction")] = (
                tf.gather(_labels(target), prediction.value) if is_class else prediction.value
            )
            if prediction.probabilities is not None:
                results[titled(name, "probabilities")] = prediction.probabilities
        return results

    archive.add_endpoint("serve", serve, [signature])
    archive.write_out(str(folder), verbose=False)
    return _described(signature if isinstance(signature, dict) else {"x": signature})


def _labels(target: Any) -> Any:
    return list(target.classes) if all(isinstance(label, int) for label in target.classes) else class_names(target)


def _table_inputs(trained: Trained, archive: Any) -> tuple[Signature, Callable[[Any], dict[str, Any]]]:
    encoder = keras.Model(*raw_inputs.table_layers(trained.spec))
    archive.track(encoder)
    kinds = {name: feature.kind for name, feature in raw_inputs.table_features(trained.spec).items()}
    readers = {"number": tf.identity, "category": raw_inputs.tidy_category, "date": raw_inputs.iso_seconds}
    signature = {
        name: tf.TensorSpec([None], tf.float64 if kind == "number" else tf.string, name) for name, kind in kinds.items()
    }
    return signature, lambda raw: {UNNAMED: encoder({name: readers[kind](raw[name]) for name, kind in kinds.items()})}


def _array_inputs(trained: Trained) -> tuple[Any, Callable[[Any], dict[str, Any]]]:
    spec = trained.spec
    if UNNAMED not in spec.inputs:
        return {name: tf.TensorSpec(each.shape, each.dtype, name) for name, each in input_signature(spec).items()}, dict
    if spec.scale is None or len(spec.input_shape) != 3:
        return tf.TensorSpec((None, *spec.input_shape), spec.input_dtype, "x"), lambda x: {UNNAMED: x}
    *size, channels = spec.input_shape
    pixels = tf.TensorSpec((None, None, None, channels), tf.uint8, "x")
    return pixels, lambda x: {UNNAMED: tf.image.resize(x, size, antialias=True)}


def _described(inputs: Signature) -> dict[str, str]:
    def describe(each: Any) -> str:
        sizes = ", ".join("any" if size is None else str(size) for size in tuple(each.shape)[1:])
        return f"{tf.as_dtype(each.dtype).name} [rows{', ' * bool(sizes)}{sizes}]"

    return {name: describe(each) for name, each in inputs.items()}
