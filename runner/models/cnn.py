"""A plain convolutional network."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.config.schema import Count, Fraction, NonNegative
from runner.data.spec import DataSpec
from runner.models.parts import (
    Widths,
    as_image,
    dense_layers,
    flat,
    model_input,
    normalized,
    penalty,
    with_output_layer,
)
from runner.plugins.registry import register_model

if TYPE_CHECKING:
    import keras


@register_model("cnn")
def cnn(
    spec: DataSpec,
    filters: Widths = (32, 64),
    kernel_size: Count = 3,
    units: Widths = (128,),
    dropout: Fraction = 0.0,
    batch_norm: bool = False,
    l2: NonNegative = 0.0,
) -> keras.Model:
    """A convolution and a 2×2 pooling for each of `filters`, then dense layers."""
    from keras import layers

    inputs = model_input(spec)
    x = as_image(inputs, "cnn")
    for width in filters:
        x = layers.Conv2D(width, kernel_size, padding="same", use_bias=not batch_norm, kernel_regularizer=penalty(l2))(
            x
        )
        if batch_norm:
            x = normalized(x)
        if all(size is None or size > 1 for size in x.shape[1:3]):
            x = layers.MaxPooling2D()(x)
        x = layers.ReLU()(x)  # the same result as before the pooling, on a quarter of the values
    x = flat(x)
    if dropout:
        x = layers.Dropout(dropout)(x)
    return with_output_layer(spec, inputs, dense_layers(x, units, "relu", dropout, batch_norm, l2), l2)
