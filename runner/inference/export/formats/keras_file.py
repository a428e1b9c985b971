"""A .keras file."""

import inspect
from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from runner.aliases import Array
from runner.data.preprocessor import ServingInputs, Tensors
from runner.data.spec import UNNAMED, named, unnamed
from runner.errors import UsageError
from runner.inference.export.formats.base import Format, Inputs, Runtime, tensorflow_constant
from runner.inference.export.servable import Results, Servable, WholeModel
from runner.internals.layers import all_layers
from runner.models.building import has_forward_pass


class KerasFile(Format):
    """A Keras model that can be trained further."""

    name, suffix, runtime = "a .keras file", ".keras", "Keras"

    def require_suitable(self, servable: Servable) -> None:
        if layer := _mask_carrier(servable.model):
            cause = f"Keras would load the layer {layer.name!r} so that it drops its mask, and padding would count"
            raise UsageError(f"{cause}. Export NAME.onnx, or a SavedModel: a folder's name.")

    def write(self, servable: Servable, path: Path) -> None:
        servable.as_keras().save(path)

    def load(self, servable: Servable, path: Path) -> Runtime:
        model = keras.saving.load_model(
            path, _own_classes(servable), compile=False, safe_mode=not _has_lambda(servable)
        )

        def run(inputs: dict[str, Array]) -> Results:
            return servable.from_keras(model(self._nested(servable, tf.nest.map_structure(tf.constant, inputs))))

        return run

    def usage(self, servable: Servable, inputs: Inputs, path: Path) -> str:
        own, arguments = _own_classes(servable), [repr(str(path))]
        imports = [f"# Import your own classes too: {', '.join(own)}.\n"] if own else []
        imports += [servable.needs.keras_imports]
        arguments += [f"custom_objects={{{', '.join(f'{name!r}: {name}' for name in own)}}}"] if own else []
        arguments += ["safe_mode=False"] if _has_lambda(servable) else []
        nested = self._nested(servable, {name: f"inputs[{name!r}]" for name in inputs.specs})
        given = "inputs" if isinstance(nested, dict) else "[*inputs.values()]" if isinstance(nested, tuple) else nested
        return (
            f"import keras\nimport tensorflow as tf\n{''.join(imports)}\n"
            f"model = keras.saving.load_model({', '.join(arguments)})\n"
            f"{inputs.as_code(tensorflow_constant)}\n"
            f"print(model({given}))"
        )

    def way_out(self, culprit: keras.Layer | None) -> str:
        other = "or export a SavedModel: give a folder's name in place of the file's."
        if isinstance(culprit, keras.layers.Lambda):
            return f"Keras stores a Lambda without the names that it uses. Make it a subclass of keras.Layer, {other}"
        return f"Give your classes a get_config with all their settings, as plain values, {other}"

    def serving_inputs(self, servable: Servable) -> ServingInputs:
        if isinstance(servable, WholeModel) and not has_forward_pass(servable.predictor.model):
            return ServingInputs.of(servable.predictor.spec.keras_inputs())  # such a model can still be stored
        return super().serving_inputs(servable)

    def _nested(self, servable: Servable, inputs: Mapping[str, object]) -> Tensors:
        """Return inputs, given by the file's names, in the form that the model takes."""
        return inputs["x"] if UNNAMED in named(self.serving_inputs(servable).signature) else unnamed(dict(inputs))


def _own_classes(servable: Servable) -> dict[str, type]:
    classes = {type(layer) for layer in all_layers(servable.model)}
    known = ("keras.", "runner.", *servable.needs.packages)
    return {each.__name__: each for each in sorted(classes, key=repr) if not each.__module__.startswith(known)}


def _mask_carrier(model: keras.Layer) -> keras.Layer | None:
    """Return a recurrent layer that hands on a mask which another layer may use. Made-up rows needn't have padding."""
    layers = all_layers(model)
    if not any(isinstance(each, keras.layers.Masking) or getattr(each, "mask_zero", False) for each in layers):
        return None
    plain = (each for each in layers if not isinstance(each, keras.Model | keras.layers.BatchNormalization))
    users = [each for each in plain if any(name.endswith("mask") for name in inspect.signature(each.call).parameters)]
    inner = {id(part) for each in users for part in all_layers(each)[1:]}
    users = [each for each in users if id(each) not in inner]
    carriers = (each for each in users if getattr(each, "return_sequences", False) and each.supports_masking)
    return next(carriers, None) if len(users) > 1 else None


def _has_lambda(servable: Servable) -> bool:
    """Whether the file holds Python's bytecode, which Keras loads only when it is told to."""
    return any(isinstance(layer, keras.layers.Lambda) for layer in all_layers(servable.model))
