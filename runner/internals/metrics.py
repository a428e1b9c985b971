"""What Keras's losses and metrics know about themselves, but don't expose."""

import functools
from collections.abc import Callable
from typing import Literal

import keras
import tensorflow as tf


def has_from_logits(instance: object) -> bool:
    """Whether a loss or a metric was made with `from_logits=True`."""
    in_arguments = getattr(instance, "_fn_kwargs", {}).get("from_logits")
    return bool(in_arguments or getattr(instance, "from_logits", False) or getattr(instance, "_from_logits", False))


def direction_of(metric: keras.Metric) -> Literal["min", "max"] | None:
    """Return whether a lower or a higher value is better, as Keras's own callbacks decide it."""
    direction = getattr(metric, "_direction", None)
    return "max" if direction == "up" else "min" if direction == "down" else None


def averaged_function(metric: keras.Metric) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None:
    """Return the function of labels and predictions whose mean the metric is, or None if it is something else."""
    wrapper = keras.metrics.MeanMetricWrapper
    if all(getattr(type(metric), name) is getattr(wrapper, name) for name in ("update_state", "result")):
        return functools.partial(metric._fn, **metric._fn_kwargs)
    return None
