"""A residual network for small images."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.aliases import Tensor
from runner.config.schema import Count, NonNegative
from runner.data.spec import DataSpec
from runner.errors import bad_setting
from runner.models.parts import Widths, as_image, model_input, normalized, penalty, with_output_layer
from runner.plugins.registry import register_model

if TYPE_CHECKING:
    import keras


@register_model("resnet")
def resnet(
    spec: DataSpec, filters: Widths = (16, 32, 64), blocks: Count | list[Count] = 3, l2: NonNegative = 0.0
) -> keras.Model:
    """A stage of residual blocks for each of `filters`, each at half the size of the last. The default is ResNet-20."""
    from keras import layers

    if not filters:
        raise bad_setting(("model", "filters"), "resnet needs at least one stage.")
    depths = blocks if isinstance(blocks, list) else [blocks] * len(filters)
    if len(depths) != len(filters):
        raise bad_setting(("model", "blocks"), f"give one number, or one for each of the {len(filters)} stages.")
    inputs = model_input(spec)
    x = layers.ReLU()(_convolution(as_image(inputs, "resnet"), filters[0], 3, 1, l2))
    for stage, (width, depth) in enumerate(zip(filters, depths, strict=True)):
        for block in range(depth):
            x = _block(x, width, 2 if stage and not block else 1, l2)
    return with_output_layer(spec, inputs, layers.GlobalAveragePooling2D()(x), l2)


def _block(x: Tensor, width: int, stride: int, l2: float) -> Tensor:
    from keras import layers

    shortcut = x if stride == 1 and x.shape[-1] == width else _convolution(x, width, 1, stride, l2)
    x = layers.ReLU()(_convolution(x, width, 3, stride, l2))
    return layers.ReLU()(layers.Add()([shortcut, _convolution(x, width, 3, 1, l2)]))


def _convolution(x: Tensor, width: int, size: int, stride: int, l2: float) -> Tensor:
    from keras import layers

    return normalized(layers.Conv2D(width, size, stride, "same", use_bias=False, kernel_regularizer=penalty(l2))(x))
