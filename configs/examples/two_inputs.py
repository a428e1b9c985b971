"""A model with two inputs, fed by tf.data, and a hook with state."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import runner


@runner.register_data
def digit_pairs(pairs: int = 20_000) -> runner.Data:
    """Two pictures of digits. Is the left one the larger?"""
    digits = load_digits()
    pixels = digits.data.astype("float32") / 16

    def pairs_from(rows: range, count: int) -> Callable[[int], tf.data.Dataset]:
        def dataset(seed: int) -> tf.data.Dataset:
            left, right = np.random.default_rng(seed).choice(rows, (2, count))  # new pairs in each epoch
            is_larger = (digits.target[left] > digits.target[right]).astype("int32")
            return tf.data.Dataset.from_tensor_slices(({"left": pixels[left], "right": pixels[right]}, is_larger))

        return dataset

    return runner.Data(
        train=pairs_from(range(1400), pairs), validation=pairs_from(range(1400, 1797), pairs // 10), classes=2
    )


@runner.register_model
def siamese(spec: runner.DataSpec, width: int = 64) -> keras.Model:
    """One encoder for both pictures."""
    inputs = {name: keras.Input(shape, name=name) for name, shape in spec.input_shape.items()}
    encoder = keras.Sequential([keras.layers.Dense(width, "relu"), keras.layers.Dropout(0.1)])
    both = keras.layers.Concatenate()([encoder(inputs["left"]), encoder(inputs["right"])])
    return keras.Model(inputs, keras.layers.Dense(spec.outputs)(keras.layers.Dense(width, "relu")(both)))


@runner.register_hook
class LargestGradient(runner.Hook):
    """Log the largest gradient norm so far."""

    fetches = ("gradient_norm",)

    def __init__(self) -> None:
        self.largest = 0.0

    def observe(self, context: runner.Context, values: Mapping[str, Any]) -> None:
        self.largest = max(self.largest, values["gradient_norm"].max())
        context.log("largest_gradient", self.largest)

    def state_dict(self) -> dict[str, Any]:
        return {"largest": self.largest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.largest = state["largest"]
