"""tf2onnx, taken apart far enough to keep lookup tables, and with the operations that it lacks."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tf_loader, tfonnx, utils
from tf2onnx.graph import Graph, Node
from tf2onnx.handler import tf_op
from tf2onnx.onnx_opset.controlflow import Select

_OPSET = 18  # the latest that tf2onnx writes
_OPSET_WITH_PATTERNS = 20


class UnknownOperationError(Exception):
    """A graph has operations with no translation. The message lists them."""


def convert(function: tf.types.experimental.ConcreteFunction, input_names: Sequence[str]) -> onnx.ModelProto:
    """Translate a function that returns a dict, whose keys name the outputs."""
    inputs = [each.name for each in function.inputs[: len(input_names)]]
    outputs = [each.name for each in function.outputs]  # which are sorted by their keys
    names = dict(zip([*inputs, *outputs], [*input_names, *sorted(function.structured_outputs)], strict=True))
    with _without_log(), tf.device("/cpu:0"):
        frozen, tables = tf_loader.from_trackable(tf.Module(), function, inputs, outputs, large_model=False)
        with tf.Graph().as_default() as source:
            tf.import_graph_def(frozen, name="")
            graph = tfonnx.process_tf_graph(
                source,
                opset=_OPSET,
                input_names=inputs,
                output_names=outputs,
                tensors_to_rename=names,
                initialized_tables=tables,
            )
            model = optimizer.optimize_graph(graph).make_model("")
    if any(node.op_type == "RegexFullMatch" for node in model.graph.node):
        # Of the operators that tf2onnx writes, none has changed its meaning between the two.
        next(each for each in model.opset_import if not each.domain).version = _OPSET_WITH_PATTERNS
        model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    if unknown := dict.fromkeys(_unknown_operations(model.graph)):
        raise UnknownOperationError(", ".join(unknown))
    for each in (*model.graph.input, *model.graph.output):
        for rows in each.type.tensor_type.shape.dim[:1]:
            if rows.dim_param:
                rows.dim_param = "rows"
    return model


def _unknown_operations(graph: onnx.GraphProto) -> Iterator[str]:
    """Yield the types of the nodes that tf2onnx has left as they were."""
    for node in graph.node:
        if not onnx.defs.has(node.op_type, node.domain):
            yield node.op_type
        for attribute in node.attribute:
            yield from _unknown_operations(attribute.g)


@contextmanager
def _without_log() -> Iterator[None]:
    logger = logging.getLogger("tf2onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@tf_op("StaticRegexFullMatch")
class _FullMatch:
    """Both sides use RE2, so the pattern stays as it is."""

    @classmethod
    def version_9(cls, graph: Graph, node: Node, **_: object) -> None:
        node.type = "RegexFullMatch"


@tf_op("Cos")
class _Cosine:
    """A date's angles are float64, for which older releases of ONNX Runtime have a sine but no cosine."""

    @classmethod
    def version_7(cls, graph: Graph, node: Node, **_: object) -> None:
        if graph.get_dtype(node.output[0]) == onnx.TensorProto.DOUBLE:
            quarter = graph.make_const(utils.make_name("quarter"), np.array(np.pi / 2)).output[0]
            node.type = "Sin"
            graph.replace_inputs(node, graph.make_node("Add", [node.input[0], quarter]).output)


@tf_op("SelectV2")
class _Select:
    """tf2onnx chooses between two values by multiplying, which spreads the NaN that stands for a missing cell."""

    @classmethod
    def version_9(cls, graph: Graph, node: Node, **options: object) -> None:
        if graph.get_dtype(node.output[0]) == onnx.TensorProto.DOUBLE:
            node.type = "Where"
            node.attr.clear()
        else:
            Select.version_9(graph, node, **options)


@tf_op(["Log1p", "Expm1", "Erfc"])
class _OffByOne:
    """Translates a function that differs by 1 from one that ONNX has. The last digits near 0 don't matter here."""

    @classmethod
    def version_9(cls, graph: Graph, node: Node, **_: object) -> None:
        x, dtype = node.input[0], graph.get_dtype(node.output[0])
        one = graph.make_const(utils.make_name("one"), np.ones((), utils.map_onnx_to_numpy_type(dtype))).output[0]
        if node.type == "Log1p":
            node.type, inputs = "Log", graph.make_node("Add", [x, one]).output
        elif node.type == "Expm1":
            node.type, inputs = "Sub", [*graph.make_node("Exp", [x]).output, one]
        else:
            node.type, inputs = "Sub", [one, *graph.make_node("Erf", [x]).output]
        graph.replace_inputs(node, inputs)
