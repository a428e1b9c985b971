"""Keras's own layers with fitted weights, so that an export needs neither this package nor a tree library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from runner.aliases import Array

if TYPE_CHECKING:
    import keras

# What a model is for: this package, a graph of TensorFlow's standard operations, or a file of Keras's own layers.
Use = Literal["run", "graph", "keras"]


def frozen(
    layer: keras.Layer, weights: Sequence[Array], input_shape: Sequence[int | None] | None = None
) -> keras.Layer:
    """Build a layer with these weights, which no training changes."""
    layer.build(input_shape)
    layer.set_weights(list(weights))
    layer.trainable = False
    return layer
