"""Keras's optimizers on several replicas.

Left alone, they add the replicas' gradients up as if each had as many rows, and clip them before that. Here the
gradients are combined first, and then each replica makes the update of a single device on its own copies.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import keras

_DISTRIBUTED_METHODS = (
    "_apply_weight_decay",
    "_backend_increment_gradient_accumulators",
    "_backend_maybe_overwrite_model_variables",
    "_backend_update_step",
    "_overwrite_model_variables_with_average_value",
)


@contextmanager
def combining_gradients(combine: Callable[[list[Any]], list[Any]]) -> Iterator[None]:
    """While a step is traced. It holds for every optimizer, also those that a model's own step keeps."""
    scaling = keras.optimizers.LossScaleOptimizer
    for_tensorflow, plain = (kind for kind in scaling.__mro__ if "_backend_update_step" in vars(kind))
    inside = threading.local()  # one optimizer may wrap another

    def combined_first(apply: Any) -> Any:
        def wrapped(optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
            was_inside, inside.an_optimizer = getattr(inside, "an_optimizer", False), True
            try:
                return apply(optimizer, grads if was_inside else combine(list(grads)), trainable_variables)
            finally:
                inside.an_optimizer = was_inside

        return wrapped

    with ExitStack() as patches:
        for name in _DISTRIBUTED_METHODS:
            patches.enter_context(patch.object(for_tensorflow, name, getattr(plain, name)))
        patches.enter_context(patch.object(scaling, "_tf_apply", scaling._common_apply))
        for kind in (plain, scaling):
            patches.enter_context(patch.object(kind, "apply", combined_first(kind.apply)))
        yield
