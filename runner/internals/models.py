"""What a Keras model remembers of how it was put together and compiled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras
import tensorflow as tf

from runner.aliases import JsonObject, Tensor
from runner.internals.patching import patched


def compile_arguments(model: keras.Model) -> JsonObject:
    """Return what `compile` was called with, as the objects themselves. `get_compile_config` fails on many."""
    return dict(model._compile_config.config)


def compile_record(model: keras.Model) -> object:
    """Return an object that each call of `compile` replaces."""
    return model._compile_config


def inbound_layers(model: keras.Function) -> list[list[keras.Operation]]:
    """Return, for each node of a functional model in order, its layer or operation and then those that feed it."""
    nodes = (node for depth in sorted(model._nodes_by_depth, reverse=True) for node in model._nodes_by_depth[depth])
    return [[node.operation, *(parent.operation for parent in node.parent_nodes)] for node in nodes]


def model_from(tensors: Sequence[Tensor], whole: keras.Model, name: str) -> keras.Model:
    """Return the part of a functional model that comes after `tensors`.

    Where one of them is an input of the whole, Keras assigns it to the part, and the whole can no longer be saved.
    """
    origins = [each._keras_history for each in tensors]
    try:
        return keras.Model(list(tensors), whole.output, name=name)
    finally:
        for each, origin in zip(tensors, origins, strict=True):
            each._keras_history = origin


@contextmanager
def weighting_output_losses(model: keras.Model, weight: tf.Tensor) -> Iterator[None]:
    """Give a batch this weight in the mean loss of each output, in steps that are traced without a batch size.

    Keras takes that weight from the static shape, which `fit` knows for full batches and our steps may not.
    """
    update_state = keras.metrics.Mean.update_state

    def weighted(metric: keras.Metric, values: tf.Tensor, sample_weight: tf.Tensor | None = None) -> None:
        if sample_weight is None and any(metric is each for each in getattr(model._compile_loss, "metrics", ())):
            sample_weight = weight
        update_state(metric, values, sample_weight)

    with patched(keras.metrics.Mean, "update_state", weighted):
        yield


def compiled_loss(model: keras.Model, y: tf.Tensor, output: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    """Return the loss that was given to `compile`. `compute_loss` would add the penalties of the last forward pass."""
    return model._compile_loss(y, output, weights)


def compiled_metrics(model: keras.Model) -> keras.Metric | None:
    """Return the metrics that were given to `compile` as one, which lists them in `metrics` once it is built."""
    return model._compile_metrics
