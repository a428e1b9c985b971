"""Making Keras behave on each of several replicas as it does on one device."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import keras
import tensorflow as tf

from runner.internals.layers import all_layers
from runner.internals.patching import patched

Gradients = list[tf.Tensor | tf.IndexedSlices | None]

_DISTRIBUTED_METHODS = (
    "_apply_weight_decay",
    "_backend_increment_gradient_accumulators",
    "_backend_maybe_overwrite_model_variables",
    "_backend_update_step",
    "_overwrite_model_variables_with_average_value",
)


@contextmanager
def combining_gradients(combine: Callable[[Gradients], Gradients]) -> Iterator[None]:
    """Make every optimizer pass its gradients through `combine`, and then update as on a single device.

    Left alone, Keras adds the replicas' gradients up as if each had as many rows, and clips them before that. The patch
    holds for steps that are traced inside the block, also for optimizers that a model's own step keeps.
    """
    scaling = keras.optimizers.LossScaleOptimizer
    for_tensorflow, plain = (kind for kind in scaling.__mro__ if "_backend_update_step" in vars(kind))
    inside = threading.local()  # one optimizer may wrap another

    def combined_first(apply: Callable[..., object]) -> Callable[..., object]:
        def wrapped(
            optimizer: keras.Optimizer, grads: Iterable[tf.Tensor], trainable_variables: object = None
        ) -> object:
            was_inside, inside.an_optimizer = getattr(inside, "an_optimizer", False), True
            try:
                return apply(optimizer, grads if was_inside else combine(list(grads)), trainable_variables)
            finally:
                inside.an_optimizer = was_inside

        return wrapped

    with ExitStack() as patches:
        for name in _DISTRIBUTED_METHODS:
            patches.enter_context(patched(for_tensorflow, name, getattr(plain, name)))
        patches.enter_context(patched(scaling, "_tf_apply", scaling._common_apply))
        for kind in (plain, scaling):
            patches.enter_context(patched(kind, "apply", combined_first(kind.apply)))
        yield


def detach_strategy(model: keras.Model) -> None:
    """Make `predict` run on this process alone. Otherwise a hook that calls it waits for the other workers for ever."""
    for layer in all_layers(model):
        if isinstance(layer, keras.Model):
            layer._distribute_strategy = None
