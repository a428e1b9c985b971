"""Whether a traced step could run on a GPU, from TensorFlow's registry of kernels, which any machine has."""

from contextlib import contextmanager

import tensorflow as tf
from tensorflow.python.framework import kernels

from runner.engine.execution import devices
from runner.internals.patching import patched
from runner.training import setup

# From the errors that TensorFlow 2.22's GPU kernels raise under op determinism. Its segment sums do so only on Windows.
REFUSE_DETERMINISM = {
    *("AdjustContrast", "AdjustContrastv2", "Bincount", "DenseBincount", "MaxPoolGradWithArgmax", "Timestamp"),
    *("CropAndResizeGradBoxes", "CropAndResizeGradImage", "Dilation2DBackpropFilter", "Dilation2DBackpropInput"),
    *("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient", "ResizeNearestNeighborGrad"),
    *("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "SparseTensorDenseMatMul"),
}
# They compute nothing: an argument, or a value that is fixed before the graph runs.
NO_KERNEL_NEEDED = {"Placeholder", "Const"}


@contextmanager
def tracing_for_a_gpu():
    """Yield a list, which gets the graphs of each training call and validation that is prepared inside the block."""
    graphs, make_engine = [], setup._engine

    def recording(cluster, compiled):
        feeds = [compiled.training.feed, *compiled.evaluator._feeds.values()]
        calls = [feed.call for feed in feeds]
        graphs.extend((each if hasattr(each, "graph") else each.get_concrete_function()).graph for each in calls)
        return make_engine(cluster, compiled)

    with patched(devices, "accelerators", lambda: ["a pretended GPU"]), patched(setup, "_engine", recording):
        yield graphs


def faults(graphs):
    """Return each operation that is neither placed on the CPU nor has a GPU kernel that runs under determinism."""
    found = set()
    for definition in (graph.as_graph_def() for graph in graphs):
        nodes = [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
        for node in nodes:
            if "CPU" in node.device or node.op in NO_KERNEL_NEEDED:
                continue
            is_frozen_norm = node.op.startswith("FusedBatchNormGrad") and not node.attr["is_training"].b
            if node.op in REFUSE_DETERMINISM or is_frozen_norm:
                found.add(f"{node.op} refuses determinism")
            elif not any(fits(kernel, node) for kernel in kernels.get_registered_kernels_for_op(node.op).kernel):
                types = [tf.as_dtype(each.type).name for _, each in sorted(node.attr.items()) if each.type]
                found.add(f"{node.op} has no kernel for {', '.join(types)}")
    return found


def fits(kernel, node):
    def is_allowed(constraint):
        value = node.attr[constraint.name] if constraint.name in node.attr else default(node.op, constraint.name)
        return {value.type, *value.list.type} - {0} <= set(constraint.allowed_values.list.type)

    return kernel.device_type in ("GPU", "DEFAULT") and all(map(is_allowed, kernel.constraint))


def default(operation, attribute):
    definition = tf.Graph().op_def_for_type(operation)
    return next(each.default_value for each in definition.attr if each.name == attribute)
