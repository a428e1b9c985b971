"""A stack of Keras layers, written in the config."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.aliases import Tensor
from runner.config.schema import Named
from runner.data.spec import DataSpec
from runner.errors import bad_setting, first_lines
from runner.models.parts import model_input, with_output_layer
from runner.plugins.registry import register_model

if TYPE_CHECKING:
    import keras


@register_model("sequential")
def sequential(spec: DataSpec, layers: list[Named]) -> keras.Model:
    """Any Keras layers, as {name: Dense, units: 64}. The output layer is added, unless the last layer already is it."""
    import keras

    from runner.models.keras_objects import make_layer

    stack = [make_layer(entry, ("model", "layers", index)) for index, entry in enumerate(layers)]
    looks_up = stack and _looks_up(stack[0])
    x = inputs = model_input(spec, spec.input_dtype if looks_up else None)
    for index, layer in enumerate(stack):
        try:
            x = layer(x)
        except (ValueError, TypeError) as error:
            cause = f"{type(layer).__name__} can't take the shape {tuple(x.shape[1:])}: {first_lines(error)}"
            raise bad_setting(("model", "layers", index), cause) from error
    if stack and _is_output_layer(stack[-1], x, spec):
        return keras.Model(inputs, x)
    return with_output_layer(spec, inputs, x)


def _looks_up(layer: keras.Layer) -> bool:
    """Whether the layer takes token numbers or text, which must not be turned into floats."""
    return any(word in type(layer).__name__ for word in ("Embedding", "Lookup", "Hash", "Text", "CategoryEncoding"))


def _is_output_layer(layer: keras.Layer, x: Tensor, spec: DataSpec) -> bool:
    """Whether the last layer was meant as the output. Another after it would train, but badly."""
    import keras

    activation = "softmax" if isinstance(layer, keras.layers.Softmax) else None
    activation = activation or getattr(getattr(layer, "activation", None), "__name__", None)
    if activation == "softmax":
        return True
    is_plain = isinstance(layer, keras.layers.Dense | keras.layers.Activation)
    return is_plain and x.shape[-1] == spec.outputs and activation in ("linear", "sigmoid")
