"""Penalties that steer training but are no part of a score.

A Keras regularizer also adds to `val_loss` and the test's loss, which then can't be set beside another model's.
"""

import keras

from runner.aliases import Tensor
from runner.compat.layers import all_layers

_KEY = "training_penalty"


def penalise_in_training(layer: keras.layers.Dense, l1: float) -> None:
    """Add `l1 × Σ|w|` over the layer's kernel to the training loss alone. A saved model doesn't keep it."""
    if l1:
        vars(layer)[_KEY] = keras.regularizers.L1(l1)


def training_penalties(model: keras.Model) -> list[Tensor]:
    """Return the current value of each such penalty in the model."""
    return [vars(layer)[_KEY](layer.kernel) for layer in all_layers(model) if _KEY in vars(layer) and layer.trainable]
