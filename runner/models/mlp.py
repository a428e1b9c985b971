"""Dense layers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.config.schema import Fraction, NonNegative
from runner.data.spec import DataSpec
from runner.errors import bad_setting, suggest
from runner.models.parts import Widths, dense_layers, flat, model_input, with_output_layer
from runner.plugins.registry import register_model

if TYPE_CHECKING:
    import keras


@register_model("mlp")
def mlp(
    spec: DataSpec,
    units: Widths = (128, 64),
    activation: str = "relu",
    dropout: Fraction = 0.0,
    batch_norm: bool = False,
    l2: NonNegative = 0.0,
) -> keras.Model:
    """Dense layers on the flattened input."""
    inputs = model_input(spec)
    features = dense_layers(flat(inputs), units, _known_activation(activation), dropout, batch_norm, l2)
    return with_output_layer(spec, inputs, features, l2)


def _known_activation(name: str) -> str:
    import keras

    known = [each for each in dir(keras.activations) if each[0] != "_" and "serialize" not in each and each != "get"]
    spelled = name.lower().replace("leakyrelu", "leaky_relu")
    if spelled not in known and keras.saving.get_registered_object(name) is None:
        raise bad_setting(("model", "activation"), f"there is no activation {name!r}. {suggest(name, known)}")
    return spelled if spelled in known else name
