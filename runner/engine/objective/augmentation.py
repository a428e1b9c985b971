"""Augmentation inside the training step. MixUp and CutMix mix the labels as they mix the inputs."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from runner.aliases import Tensor
from runner.data.spec import DataSpec, Target
from runner.data.splits import Batch
from runner.engine.objective.label_formats import as_floats, class_distribution
from runner.errors import bad_setting
from runner.internals.layers import all_layers

_PATH = ("data", "augment")
_MIXING = (keras.layers.MixUp, keras.layers.CutMix)


def mixes_rows(layer: keras.Layer) -> bool:
    """Whether a layer is or holds a MixUp or a CutMix."""
    return any(isinstance(each, _MIXING) for each in all_layers(layer))


def augmented(batch: Batch, layers: Sequence[keras.Layer], spec: DataSpec) -> Batch:
    """Return the batch after each layer in turn."""
    for layer in layers:
        if isinstance(layer, _MIXING):
            batch = _mixed(batch, layer, spec)
        elif mixes_rows(layer):
            raise bad_setting(_PATH, f"inside {type(layer).__name__}, MixUp and CutMix can't reach the labels.")
        else:
            batch = batch | {"x": {name: layer(x, training=True) for name, x in batch["x"].items()}}
    return batch


def _mixed(batch: Batch, layer: keras.Layer, spec: DataSpec) -> Batch:
    """Mix each row with one other, in all inputs, labels and weights alike."""
    images = {name: _as_images(x, layer) for name, x in batch["x"].items()}
    choice = layer.get_random_transformation(next(iter(images.values())), training=True)

    def mix_inputs(name: str, x: Tensor) -> Tensor:
        mixed = tf.reshape(layer.transform_images(images[name], choice, training=True), tf.shape(x))
        return tf.ensure_shape(mixed, x.shape)

    def mix(values: Tensor) -> Tensor:
        values = as_floats(values)
        share = tf.reshape(as_floats(choice["mix_weight"]), [-1, *[1] * (values.shape.rank - 1)])  # [batch, 1, ...]
        return share * values + (1 - share) * tf.gather(values, choice["permutation_order"])

    return {
        "x": {name: mix_inputs(name, x) for name, x in batch["x"].items()},
        "y": {name: _mixed_target(y, spec.targets[name], mix, layer) for name, y in batch["y"].items()},
        "w": {name: mix(weights) for name, weights in batch["w"].items()},
    }


def _as_images(x: Tensor, layer: keras.Layer) -> Tensor:
    """Return inputs as [batch, height, width, channels], which is all that Keras's two layers take."""
    if x.shape.rank == 4:
        return x
    if x.shape.rank == 3:
        return x[..., None]
    if isinstance(layer, keras.layers.CutMix) or not x.dtype.is_floating:
        raise bad_setting(_PATH, f"{type(layer).__name__} can't mix {x.dtype.name} rows of the shape {x.shape[1:]}.")
    return tf.reshape(x, [tf.shape(x)[0], -1, 1, 1])


def _mixed_target(y: Tensor, target: Target, mix: Callable[[Tensor], Tensor], layer: keras.Layer) -> Tensor:
    is_classes = target.task == "classification"
    if len(target.shape) > (0 if is_classes else 1) or (target.task == "custom" and not y.dtype.is_floating):
        needed = "one class or one row of values for each example"
        raise bad_setting(_PATH, f"{type(layer).__name__} mixes the targets too, so it needs {needed}.")
    if not is_classes:
        return mix(y)
    soft = class_distribution(target, y)
    return mix(tf.one_hot(tf.cast(tf.reshape(y, [-1]), tf.int32), len(target.classes or ())) if soft is None else soft)
