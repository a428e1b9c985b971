"""What the built-in models share: the input and the output layer, which come from the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from runner.aliases import Tensor
from runner.config.schema import Count, one_or_many
from runner.data.spec import UNNAMED, DataSpec, Target, unnamed
from runner.errors import bad_setting

if TYPE_CHECKING:
    import keras

Widths = Annotated[Sequence[Count], one_or_many]
_NAME = ("model", "name")


def model_input(spec: DataSpec, dtype: str | None = None) -> Tensor:
    """Return the `keras.Input` of a built-in model, by default in the run's precision."""
    import keras

    if spec.preprocessor == "table" and spec.text_inputs:
        fix = "Use model=tabular, or move the column from data.columns to data.ignore"
        raise bad_setting(_NAME, f"this model can't take a table's column of text. {fix}.")
    if UNNAMED not in spec.inputs:
        raise bad_setting(_NAME, f"a built-in model takes one input, but the data has {', '.join(spec.inputs)}.")
    if spec.input_dtype == "string" and dtype != "string":
        raise bad_setting(_NAME, "this model takes numbers, but the data's inputs are text.")
    return keras.Input(spec.input_shape, dtype=dtype, sparse=spec.inputs[UNNAMED].sparse)


def as_image(x: Tensor, model: str) -> Tensor:
    """Return inputs as [batch, height, width, channels]. `model` names the caller in an error."""
    import keras

    if len(x.shape) == 3:
        return keras.layers.Reshape((*x.shape[1:], 1))(x)
    if len(x.shape) != 4:
        raise bad_setting(_NAME, f"{model} needs images, but the inputs have the shape {tuple(x.shape[1:])}. Try mlp.")
    return x


def flat(x: Tensor) -> Tensor:
    """Return inputs as [batch, features]."""
    import keras

    return x if len(x.shape) == 2 else keras.layers.Flatten()(x)


def penalty(l2: float) -> keras.Regularizer | None:
    """Return an L2 regularizer, or None for a factor of 0."""
    import keras

    return keras.regularizers.L2(l2) if l2 else None


def dense_layers(
    x: Tensor, units: Sequence[int], activation: str, dropout: float, batch_norm: bool, l2: float
) -> Tensor:
    """Apply a dense layer for each of `units`, with batch norm and dropout if asked."""
    from keras import layers

    for width in units:
        if batch_norm:  # its shift makes a bias redundant
            x = layers.Dense(width, use_bias=False, kernel_regularizer=penalty(l2))(x)
            x = layers.Activation(activation)(normalized(x))
        else:
            x = layers.Dense(width, activation, kernel_regularizer=penalty(l2))(x)
        if dropout:
            x = layers.Dropout(dropout)(x)
    return x


def normalized(x: Tensor) -> Tensor:
    """Apply batch norm."""
    import keras

    # With Keras's momentum of 0.99, the statistics that validation uses lag for hundreds of steps.
    return keras.layers.BatchNormalization(momentum=0.9)(x)


def with_output_layer(spec: DataSpec, inputs: Tensor, features: Tensor, l2: float = 0.0) -> keras.Model:
    """Return the model that ends in an output layer for each target, on these features."""
    import keras

    outputs = {name: _output(spec, name, target, features, l2) for name, target in spec.targets.items()}
    return keras.Model(inputs, unnamed(outputs))


def _output(spec: DataSpec, name: str, target: Target, features: Tensor, l2: float) -> Tensor:
    from keras import layers

    if not target.outputs:
        raise bad_setting(_NAME, "a built-in model gets its output layer from the targets, but the data has none.")
    positions = target.shape if target.task == "classification" else target.shape[:-1]
    # Losses need full precision at the output, whatever the other layers compute in.
    dtype = "float64" if features.dtype == "float64" else "float32"
    settings = {"kernel_regularizer": penalty(l2), "dtype": dtype, "name": name or "output"}
    if tuple(features.shape[1:-1]) == positions:
        x = layers.Dense(target.outputs, **settings)(features)
    elif None in positions:
        raise bad_setting(_NAME, "the targets vary in length, so the model must keep a feature for each position.")
    else:
        shape = (*positions, target.outputs)
        x = layers.Dense(math.prod(size or 1 for size in shape), **settings)(flat(features))
        x = layers.Reshape(shape, dtype=dtype)(x) if positions else x
    if spec.output == "probabilities" and target.activation:
        x = layers.Activation(target.activation, dtype=dtype)(x)
    return x
