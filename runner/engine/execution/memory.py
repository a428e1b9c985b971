"""Refusing what can't fit in memory before it is allocated.

Afterwards is too late: Linux grants more than it has and then kills the process without a word, and some of
TensorFlow's kernels crash when an allocation fails. Both estimates are lower bounds, so what might fit is tried.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import keras
import tensorflow as tf

from runner.errors import bad_setting
from runner.internals.layers import before_each_weight
from runner.machine import usable_memory

_COPIES = 3  # the weights, and two copies while a checkpoint is written
_VIEWS = ("Identity", "Reshape", "ExpandDims", "Squeeze", "ReadVariableOp", "Const")


@contextmanager
def refusing_oversized_weights() -> Iterator[None]:
    """Raise an error before a weight is made that the machine's memory couldn't train."""
    limit, needed = usable_memory(), 0

    def count(layer: keras.Layer, shape: tuple[int, ...]) -> None:
        nonlocal needed
        needed += _COPIES * math.prod(shape) * (2 if layer.variable_dtype.endswith("16") else 4)
        if needed > limit:
            raise bad_setting(("model",), f"with the layer {layer.name!r}, {_against(needed, limit)}. Make it smaller.")

    with before_each_weight(count):
        yield


def require_batch_fits(graph: tf.Graph, batch_size: int) -> None:
    """Refuse a batch for which the tensors that the backward pass takes from the forward pass exceed the memory."""
    backward = [op for op in graph.get_operations() if op.name.startswith("gradient_tape/")]
    taken = {tensor.name: tensor for op in backward if not op.type.startswith("Shape") for tensor in op.inputs}
    held = [t for name, t in taken.items() if not name.startswith("gradient_tape/") and t.op.type not in _VIEWS]
    needed = sum(_bytes(tensor, batch_size) for tensor in held if tensor.dtype.is_floating and tensor.shape.rank)
    if needed > usable_memory():
        fix = "Lower it; optimizer.gradient_accumulation_steps makes up for that"
        cause = f"with a batch of {batch_size:,}, {_against(needed, usable_memory())}"
        raise bad_setting(("training", "batch_size"), f"{cause}. {fix}.")


def bytes_per_row(graph: tf.Graph) -> int:
    """Return how many bytes a step computes for each row of its batch, as far as the graph's shapes tell."""
    computed = (tensor for op in graph.get_operations() if op.type not in _VIEWS for tensor in op.outputs)
    batched = (each for each in computed if each.dtype.is_floating and each.shape.rank and each.shape[0] is None)
    return max(1, sum(_bytes(tensor, 1) for tensor in batched))


def _bytes(tensor: tf.Tensor, batch_size: int) -> int:
    rows, *others = tensor.shape
    return int((rows or batch_size) * math.prod(size or 1 for size in others) * tensor.dtype.size)


def _against(needed: float, limit: float) -> str:
    return f"training needs at least {needed / 1e9:,.1f} GB of memory, and this machine has {limit / 1e9:,.1f} GB"
