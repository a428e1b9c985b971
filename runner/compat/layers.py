"""What layers hold outside `model.variables`."""

import hashlib
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def all_layers(model: keras.Model) -> list[Any]:
    return list(model._flatten_layers())  # `model.layers` has only the top level


def model_variables(model: keras.Model) -> list[Any]:
    """Keras's variables, seeds included, and then the plain tf.Variables on its layers, which it doesn't track."""
    attributes = (value for layer in all_layers(model) for name, value in vars(layer).items() if name[0] != "_")
    held = (each for value in attributes for each in (value if isinstance(value, list | tuple) else [value]))
    return [*model.variables, *{id(each): each for each in held if isinstance(each, tf.Variable)}.values()]


def normalizers(model: keras.Model) -> list[Any]:
    return [layer for layer in all_layers(model) if isinstance(layer, keras.layers.Normalization) and layer.built]


def refresh_constants(model: keras.Model) -> None:
    """A Normalization layer computes with a copy of its weights, which a trace then fixes."""
    for layer in normalizers(model):
        layer.finalize_state()


def vocabulary_layers(model: keras.Model) -> list[Any]:
    return [layer for layer in all_layers(model) if hasattr(layer, "lookup_table")]


def vocabulary_digests(model: keras.Model) -> list[Any]:
    """A model's code builds its vocabularies anew in each process. These show whether they came out the same."""
    texts = (repr([str(word) for word in layer.get_vocabulary()]) for layer in vocabulary_layers(model))
    return [np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8) for text in texts]


def same_digests(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    return [each.tobytes() for each in ours] == [each.tobytes() for each in theirs]
