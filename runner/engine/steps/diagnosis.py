"""Finding where a training step first computes a value that isn't finite, by running it layer by layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps

import keras
import numpy as np
import tensorflow as tf

from runner.data.splits import Batch, Indices, epoch_order
from runner.engine.feeds.arrays import ArrayFeed
from runner.engine.feeds.base import Feed
from runner.engine.feeds.stream import StreamFeed
from runner.engine.optimizers.rate_factors import layer_paths
from runner.engine.step_results import Diagnosis, Place
from runner.engine.steps.steps import Steps
from runner.internals.layers import own_losses, own_weights
from runner.internals.patching import patched

_PARTS: dict[str, Place] = {"x": "inputs", "y": "targets", "w": "sample weights"}


class _FoundError(BaseException):
    """Ends the step early. Keras would rewrite an ordinary exception on its way through the layers."""


def diagnose(steps: Steps, feed: Feed, rate: float | Sequence[float] | None) -> Diagnosis:
    """Look at the batch at which `feed` stands and, given a `rate`, run its step eagerly, which changes variables."""
    batch, rows = _next_batch(feed)
    size = next(iter(batch["x"].values())).shape[0]
    found = Diagnosis(None if rows is None else rows.tolist())
    for part, place in _PARTS.items():
        if not found.bad_data and not _all_finite(batch[part]):
            found.bad_data, found.bad_positions = place, _bad_positions(batch[part], size)
    if rate is None:
        return found

    def check(layer: str, place: Place, values: object) -> None:
        if not _all_finite(values):
            found.layer, found.place = layer, place
            found.bad_positions = found.bad_positions or _bad_positions(values, size)
            raise _FoundError

    # A step may work only as a graph. The run has failed already, and its report must not fail too.
    with _watching(steps, check), suppress(_FoundError, Exception):
        if not _all_finite(steps.train(batch, tf.constant(rate, tf.float32)).loss):
            found.place = "loss"
    return found


def layers_with_bad_weights(model: keras.Model) -> list[str]:
    """Return the paths of the layers that have a weight that isn't finite, in the model's order."""
    layers = [(model.name, model), *layer_paths(model)]
    return [path for path, layer in layers if not _all_finite([each.value for each in own_weights(layer)])]


def _next_batch(feed: Feed) -> tuple[Batch, Indices | None]:
    """Return all workers' rows of the batch for arrays, and this worker's for a stream."""
    if isinstance(feed, StreamFeed):
        return feed.ahead.get_value(), None
    assert isinstance(feed, ArrayFeed)
    count = len(feed.split)
    order = np.arange(count) if feed.seed is None else epoch_order(count, feed.seed, feed.epoch)
    positions = order[feed.batch * feed.batch_size :][: feed.batch_size]
    return tf.nest.map_structure(tf.constant, feed.split.take(positions)), feed.split.rows[positions]


@contextmanager
def _watching(steps: Steps, check: Callable[[str, Place, object], None]) -> Iterator[None]:
    """Check each layer's results as it returns, so an inner layer comes before the one around it."""

    def watched(path: str, layer: keras.Layer) -> Callable[..., object]:
        call = layer.call

        @wraps(call)
        def checked(*arguments: object, **settings: object) -> object:
            outputs = call(*arguments, **settings)
            check(path, "output", outputs)
            check(path, "added loss", own_losses(layer))
            return outputs

        return checked

    def stop(*arguments: object, **settings: object) -> None:
        raise _FoundError

    layers = {id(layer): (path, layer) for path, layer in [*layer_paths(steps.model), (steps.model.name, steps.model)]}
    with ExitStack() as patches:
        for path, layer in layers.values():
            patches.enter_context(patched(layer, "call", watched(path, layer)))
        if steps.replicas:  # an update would wait for the other workers
            for kind in (keras.Optimizer, keras.optimizers.LossScaleOptimizer):
                patches.enter_context(patched(kind, "apply", stop))
        yield


def _floats(values: object) -> Iterator[tf.Tensor]:
    for value in tf.nest.flatten(values):
        value = value.values if isinstance(value, tf.SparseTensor | tf.RaggedTensor) else value
        if isinstance(value, tf.Tensor | tf.Variable) and value.dtype.is_floating:
            yield value


def _all_finite(values: object) -> bool:
    """Inside a user's own tf.function there are no values to look at."""
    finite = (tf.reduce_all(tf.math.is_finite(each)) for each in _floats(values))
    return not tf.executing_eagerly() or all(map(bool, finite))


def _bad_positions(values: object, size: int) -> list[int]:
    by_row = (each for each in _floats(values) if each.shape.rank and each.shape[0] == size)
    bad = [~tf.math.is_finite(each).numpy().reshape(size, -1).all(axis=1) for each in by_row]
    return list(np.flatnonzero(np.any(bad, axis=0)).tolist()) if bad else []
