"""Which device computes what. Every question about a GPU goes through `accelerators`, so tests can pretend to one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import tensorflow as tf

from runner.internals.tensorflow import is_deterministic

_CPU = "/device:CPU:0"
# Their GPU kernels raise an error under op determinism, and their CPU kernels repeat.
UNREPEATABLE_ON_GPU = frozenset(
    {
        "AdjustContrast",
        "AdjustContrastv2",
        "Bincount",
        "CropAndResizeGradBoxes",
        "CropAndResizeGradImage",
        "DenseBincount",
        "Dilation2DBackpropFilter",
        "Dilation2DBackpropInput",
        "FakeQuantWithMinMaxVarsGradient",
        "FakeQuantWithMinMaxVarsPerChannelGradient",
        "MaxPoolGradWithArgmax",
        "ResizeNearestNeighborGrad",
        "SoftmaxCrossEntropyWithLogits",
        "SparseSoftmaxCrossEntropyWithLogits",
        "SparseTensorDenseMatMul",
        "Svd",
    }
)
_GATHERED_ON_GPU = (tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.int64, tf.bool)


def accelerators() -> list[str]:
    """Return the names of the GPUs that TensorFlow sees."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [each.get("device_name", "GPU") for each in details]


def holding(dtype: tf.DType) -> AbstractContextManager[None]:
    """Return the block in which to keep and pick rows of this type: the host's, if a GPU can't pick them."""
    return tf.device(_CPU) if dtype not in _GATHERED_ON_GPU and accelerators() else nullcontext()


@contextmanager
def placing_operations() -> Iterator[None]:
    """Put on the CPU those operations of the graph being traced that a GPU can't run, or can't repeat."""
    with tf.compat.v1.get_default_graph().device(_device_of) if accelerators() else nullcontext():
        yield


def _device_of(operation: tf.Operation) -> str:
    if not _needs_cpu(operation):
        return str(operation.device)
    return str(tf.DeviceSpec.from_string(operation.device).replace(device_type="CPU", device_index=0).to_string())


def _needs_cpu(operation: tf.Operation) -> bool:
    if operation.type.startswith(("LookupTable", "Ragged", "SparseBincount")):
        return True
    if any(each.type.startswith("func") for each in operation.op_def.attr):  # a loop or a call places its own
        return False
    if any(each.dtype == tf.string for each in (*operation.inputs, *operation.outputs)):
        return True
    is_frozen_norm = operation.type.startswith("FusedBatchNormGrad") and not operation.get_attr("is_training")
    return is_deterministic() and (is_frozen_norm or operation.type in UNREPEATABLE_ON_GPU)
