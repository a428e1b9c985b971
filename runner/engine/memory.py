"""Refusing what can't fit in memory before it is allocated.

Afterwards is too late: Linux grants more than it has and then kills the process without a word, and some of
TensorFlow's kernels crash when an allocation fails. Both estimates are lower bounds, so what might fit is tried.
"""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import keras

from runner.errors import bad_setting

_COPIES = 3  # the weights, and two copies while a checkpoint is written
_VIEWS = ("Identity", "Reshape", "ExpandDims", "Squeeze", "ReadVariableOp", "Const")


def machine_bytes() -> float:
    """All that this process could ever get, with swap; infinite if unknown."""
    sizes = {key: 1024 * int(size) for key, size in re.findall(r"(\w+Total):\s+(\d+) kB", _read("/proc/meminfo"))}
    container = _read("/sys/fs/cgroup/memory.max").strip()
    memory = min(sizes.get("MemTotal", math.inf), int(container) if container.isdecimal() else math.inf)
    return memory + sizes.get("SwapTotal", 0)


@contextmanager
def refusing_oversized_weights() -> Iterator[None]:
    add_weight, limit, needed = keras.Layer.add_weight, machine_bytes(), 0

    def counted(layer: Any, *arguments: Any, **settings: Any) -> Any:
        nonlocal needed
        shape = settings.get("shape", arguments[0] if arguments else None)
        if isinstance(shape, tuple | list) and all(isinstance(size, int) for size in shape):
            needed += _COPIES * math.prod(shape) * (2 if layer.variable_dtype.endswith("16") else 4)
        if needed > limit:
            raise bad_setting(("model",), f"with the layer {layer.name!r}, {_against(needed, limit)}. Make it smaller.")
        return add_weight(layer, *arguments, **settings)

    with patch.object(keras.Layer, "add_weight", counted):
        yield


def require_batch_fits(graph: Any, batch_size: int) -> None:
    """What the backward pass takes from the forward pass is all held at once."""
    backward = [op for op in graph.get_operations() if op.name.startswith("gradient_tape/")]
    taken = {tensor.name: tensor for op in backward if not op.type.startswith("Shape") for tensor in op.inputs}
    held = [t for name, t in taken.items() if not name.startswith("gradient_tape/") and t.op.type not in _VIEWS]
    needed = sum(_bytes(tensor, batch_size) for tensor in held if tensor.dtype.is_floating and tensor.shape.rank)
    if needed > machine_bytes():
        fix = "Lower it; optimizer.gradient_accumulation_steps makes up for that"
        cause = f"with a batch of {batch_size:,}, {_against(needed, machine_bytes())}"
        raise bad_setting(("training", "batch_size"), f"{cause}. {fix}.")


def bytes_per_row(graph: Any) -> int:
    """What a step computes for each row of its batch, as far as the graph's shapes tell."""
    computed = (tensor for op in graph.get_operations() if op.type not in _VIEWS for tensor in op.outputs)
    batched = (each for each in computed if each.dtype.is_floating and each.shape.rank and each.shape[0] is None)
    return max(1, sum(_bytes(tensor, 1) for tensor in batched))


def _bytes(tensor: Any, batch_size: int) -> int:
    rows, *others = tensor.shape
    return int((rows or batch_size) * math.prod(size or 1 for size in others) * tensor.dtype.size)


def _against(needed: float, limit: float) -> str:
    return f"training needs at least {needed / 1e9:,.1f} GB of memory, and this machine has {limit / 1e9:,.1f} GB"


def _read(file: str) -> str:
    try:
        return Path(file).read_text()
    except OSError:
        return ""
