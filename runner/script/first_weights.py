"""Describing the weights that a call of `runner.fit` starts from.

A script without a seed draws other weights at each start, and is the same call all the same. So the weights that were
drawn are told from those that were loaded, set or trained.
"""

from collections.abc import Iterable, Iterator

import keras
import numpy as np

from runner.aliases import Array, JsonObject
from runner.data.fingerprint import hash_arrays
from runner.internals.layers import all_layers
from runner.internals.seeds import global_seed

# These pass an initializer nothing but the shape, so calling it again gives the same draw.
_PLAIN_LAYERS = (keras.layers.Dense, keras.layers.Embedding, keras.layers.Conv1D, keras.layers.Conv2D)


def describe_weights(model: keras.Model) -> JsonObject:
    """Return the global seed, a hash of all the weights, and one of those that are known not to be random draws."""
    return {"seed": global_seed(), "all": weights_digest(model.weights), "given": weights_digest(_given(model))}


def weights_digest(weights: Iterable[keras.Variable | Array]) -> str:
    """Return a short hash of the values."""
    return hash_arrays(np.asarray(each).ravel().view(np.uint8) for each in weights)[:12]


def _given(model: keras.Model) -> Iterator[keras.Variable]:
    for layer in all_layers(model):
        for weight in (each for each in layer.weights if each.path == f"{layer.path}/{each.name}"):
            initializer = getattr(layer, f"{weight.name}_initializer", None)
            if isinstance(initializer, keras.Initializer) and not _may_be_drawn(layer, weight, initializer):
                yield weight


def _may_be_drawn(layer: keras.Layer, weight: keras.Variable, initializer: keras.Initializer) -> bool:
    if not type(initializer).__module__.startswith("keras."):
        return True
    if initializer.get_config().get("seed", 0) is not None:  # a constant, or a seed of the user's own
        return False
    return type(layer) not in _PLAIN_LAYERS or np.array_equal(initializer(weight.shape, weight.dtype), weight)
