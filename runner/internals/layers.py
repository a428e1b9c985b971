"""What layers hold beyond `model.variables` and `model.layers`."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.internals.patching import patched


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the model and its layers at every depth. `model.layers` has only the top level."""
    return list(model._flatten_layers())


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layers directly inside a layer. Only a model has `layers`."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Return a layer's weights without those of the layers inside it."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def own_losses(layer: keras.Layer) -> list[tf.Tensor]:
    """Return what a layer has given to `add_loss`, without the losses of the layers inside it."""
    return list(layer._losses)


def set_trainable_alone(layer: keras.Layer, trainable: bool, with_weights: bool) -> None:
    """Set `trainable` on a layer, and perhaps on its own weights. Keras would set it on the layers inside it too."""
    layer._trainable = trainable
    for weight in layer._trainable_variables if with_weights else ():
        weight.trainable = trainable


def model_variables(model: keras.Model) -> list[keras.Variable | tf.Variable]:
    """Return Keras's variables, seeds included, and then the layers' plain tf.Variables, which it doesn't track."""
    attributes = (value for layer in all_layers(model) for name, value in vars(layer).items() if name[0] != "_")
    held = (each for value in attributes for each in (value if isinstance(value, list | tuple) else [value]))
    return [*model.variables, *{id(each): each for each in held if isinstance(each, tf.Variable)}.values()]


def moving_statistics(model: keras.Model) -> list[keras.Variable]:
    """Return the weights that layers update themselves, such as batch norm's. Those of frozen layers never move."""
    layers = (layer for layer in all_layers(model) if layer.trainable)
    found = (each for layer in layers for each in layer._non_trainable_variables)  # without those of its sublayers
    return list({id(each): each for each in found if tf.as_dtype(each.dtype).is_floating}.values())


def keras_mask(tensor: object) -> tf.Tensor | None:
    """Return the mask that a layer or a loss has attached to its result, if any."""
    return getattr(tensor, "_keras_mask", None)


@contextmanager
def before_each_weight(check: Callable[[keras.Layer, tuple[int, ...]], None]) -> Iterator[None]:
    """Call `check` with the layer and the shape before any weight is allocated inside the block."""
    add_weight = keras.Layer.add_weight

    def checked(layer: keras.Layer, *arguments: object, **settings: object) -> keras.Variable:
        shape = settings.get("shape", arguments[0] if arguments else None)
        if isinstance(shape, tuple | list) and all(isinstance(size, int) for size in shape):
            check(layer, tuple(shape))
        return add_weight(layer, *arguments, **settings)

    with patched(keras.Layer, "add_weight", checked):
        yield


@contextmanager
def before_each_call(observe: Callable[[keras.Layer, object], None]) -> Iterator[None]:
    """Call `observe` with the layer and its first argument before any layer runs inside the block."""
    call = keras.Layer.__call__

    def observed(layer: keras.Layer, *arguments: object, **settings: object) -> object:
        if arguments:
            observe(layer, arguments[0])
        return call(layer, *arguments, **settings)

    with patched(keras.Layer, "__call__", observed):
        yield


def normalizers(model: keras.Model) -> list[keras.layers.Normalization]:
    """Return the model's built Normalization layers."""
    return [layer for layer in all_layers(model) if isinstance(layer, keras.layers.Normalization) and layer.built]


def refresh_constants(model: keras.Model) -> None:
    """Make Normalization layers use their current weights. They compute with a copy, which a trace then fixes."""
    for layer in normalizers(model):
        layer.finalize_state()


def vocabulary_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the layers that look tokens up in a table."""
    return [layer for layer in all_layers(model) if hasattr(layer, "lookup_table")]


def vocabulary_digests(model: keras.Model) -> list[Array]:
    """Return a hash of each vocabulary. A model's code builds them anew in each process, and they must match."""
    texts = (repr([str(word) for word in layer.get_vocabulary()]) for layer in vocabulary_layers(model))
    return [np.frombuffer(hashlib.sha256(text.encode()).digest(), np.uint8) for text in texts]


def same_digests(ours: Sequence[Array], theirs: Sequence[Array]) -> bool:
    """Whether two results of `vocabulary_digests` are equal."""
    return [each.tobytes() for each in ours] == [each.tobytes() for each in theirs]
