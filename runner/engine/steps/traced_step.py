"""A step as a function of flat tensors, traced once, and what its graph reveals."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from runner.data.splits import Batch
from runner.engine.execution import devices
from runner.engine.objective.objective import StepLog
from runner.engine.replicas.strategies import copies
from runner.engine.step_results import StepResults
from runner.internals.tensorflow import mirrored_variable

StepOutput: TypeAlias = tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]  # its numbers, whether all is finite, its arrays
Buffers: TypeAlias = tuple[tf.Tensor, tf.Tensor]  # of one array: all steps' values in a row, and each step's shape
CallOutput: TypeAlias = tuple[tf.Tensor, tf.Tensor, tf.Tensor, list[Buffers]]  # the arguments of `unpack`
Cursor = TypeVar("Cursor")  # a feed's position inside a call

_RANDOM = ("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial", "SampleDistorted", "Fractional")


class TracedStep:
    """A step that takes a batch and a rate, and gives a `StepOutput`."""

    def __init__(
        self,
        step: Callable[[Batch, tf.Tensor], StepLog],
        batch_spec: Batch,
        watched: Callable[[], list[tf.Variable]],
        eager: bool,
        rate_shape: tuple[int, ...] = (),
    ) -> None:
        self._step = step
        self._watched = watched
        self._eager = eager
        self.graph: tf.Graph | None = None
        self.operations: set[str] = set()  # but for those of dropout
        self.has_dropout = False
        self.refuses_determinism = False
        self.batch_spec = batch_spec
        self.rate_shape = rate_shape

    def trace(self) -> None:
        """Trace the step, and note the operations in its graph."""
        self._function = tf.function(self._placed, autograph=False)
        self._concrete = self._function.get_concrete_function(self.batch_spec, tf.TensorSpec(self.rate_shape))
        self.graph = self._concrete.graph
        definition = self.graph.as_graph_def()
        nodes = [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
        self.has_dropout = any("stateless_dropout" in node.name for node in nodes)
        self.operations = {node.op for node in nodes if "stateless_dropout" not in node.name}
        self.refuses_determinism = any(_refuses_determinism(node, self._eager) for node in nodes)

    def __call__(self, batch: Batch, rate: tf.Tensor) -> StepOutput:
        return self._packed(batch, rate) if self._eager else self._concrete(batch, rate)

    @property
    def width(self) -> int:
        """The length of a step's vector of numbers."""
        return 1 + 2 * len(self.step_log.terms) + len(self.step_log.fetched)

    @property
    def captured_variables(self) -> list[tf.Variable]:
        """The variables that the step uses, in the order of their first use.

        The graph's own list comes from a set, and differs between runs.
        """
        if self.graph is None:
            return []
        whole = map(mirrored_variable, self.graph.variables)  # a replica's copy stands for its mirrored variable
        by_handle = {id(copy.handle): variable for variable in whole for copy in copies(variable)}
        return [by_handle[id(handle)] for handle in self.graph.external_captures if id(handle) in by_handle]

    @property
    def unseeded_operations(self) -> list[str]:
        """Random operations whose state lives in a kernel, out of any checkpoint's reach."""
        return sorted(op for op in self.operations if op.startswith(_RANDOM) or op.endswith("CandidateSampler"))

    def unpack(self, count: tf.Tensor, finite: tf.Tensor, table: tf.Tensor, arrays: list[Buffers]) -> StepResults:
        """Turn the tensors of a call of `count` steps into their results."""
        columns = iter(table.numpy()[: int(count)].astype(np.float64).T)
        results = StepResults(next(columns), {}, {}, finite=bool(finite))
        for name in self.step_log.terms:
            results.totals[name], results.weights[name] = next(columns), next(columns)
        results.fetched = dict(zip(self.step_log.fetched, columns, strict=True))
        for name, (flat, shapes) in zip(self.step_log.arrays, arrays, strict=True):
            shapes = shapes.numpy()[: int(count)]
            pieces = np.split(flat.numpy(), np.cumsum(shapes.prod(axis=1)))
            results.arrays[name] = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False)]
        return results

    def _placed(self, batch: Batch, rate: tf.Tensor) -> StepOutput:
        with devices.placing_operations():
            return self._packed(batch, rate)

    def _packed(self, batch: Batch, rate: tf.Tensor) -> StepOutput:
        step_log = self.step_log = self._step(batch, rate)
        numbers = [
            step_log.rows,
            *(part for term in step_log.terms.values() for part in term),
            *step_log.fetched.values(),
        ]
        floats = self.floats = step_log.rows.dtype
        vector = tf.stack([tf.reshape(tf.cast(number, floats), ()) for number in numbers])
        finite = tf.constant(True)
        if step_log.training:  # one sum is non-finite if any of its parts is
            sums = [tf.reduce_sum(tf.cast(variable, floats)) for variable in self._watched()]
            finite = tf.math.is_finite(tf.add_n([step_log.loss, *sums]))
        return vector, finite, [tf.cast(array, floats) for array in step_log.arrays.values()]


def _refuses_determinism(node: tf.compat.v1.NodeDef, is_eager: bool) -> bool:
    """Whether a kernel would raise an error under op determinism. What was traced before the run has no seed."""
    if node.op in devices.UNREPEATABLE_ON_GPU:  # only a graph of ours has put it on the CPU
        return bool(devices.accelerators()) and (is_eager or "CPU" not in node.device)
    is_seedless = node.op.startswith(_RANDOM) and not any(
        node.attr[key].i for key in ("seed", "seed2") if key in node.attr
    )
    return bool(is_seedless or node.op == "Timestamp")


def repeat_step(
    step: TracedStep,
    run_next: Callable[[tf.Tensor, Cursor], tuple[StepOutput, Cursor]],
    has_next: Callable[[Cursor], tf.Tensor],
    cursor: Cursor,
    count: tf.Tensor,
    fixed_size: tf.Tensor | None = None,
) -> tuple[Cursor, CallOutput]:
    """Run up to `count` steps, and stop after one that isn't finite. Returns the cursor, and what `unpack` takes.

    The count is a tensor and the loop is a `while`: under XLA, `tf.range(count)` would compile anew for each count.
    XLA needs buffers of a `fixed_size`.
    """
    size = {"size": 0, "dynamic_size": True} if fixed_size is None else {"size": fixed_size}

    def buffer(dtype: tf.DType, shape: list[int | None]) -> tf.TensorArray:
        return tf.TensorArray(dtype, element_shape=shape, infer_shape=False, clear_after_read=False, **size)

    def go_on(index: tf.Tensor, finite: tf.Tensor, cursor: Cursor, *_: object) -> tf.Tensor:
        return (index < count) & finite & has_next(cursor)

    def body(
        index: tf.Tensor, _: tf.Tensor, cursor: Cursor, table: tf.TensorArray, buffers: list[Buffers]
    ) -> tuple[object, ...]:
        (vector, finite, arrays), cursor = run_next(index, cursor)
        buffers = [
            (flat.write(index, tf.reshape(array, [-1])), shapes.write(index, tf.shape(array)))
            for (flat, shapes), array in zip(buffers, arrays, strict=True)
        ]
        return index + 1, finite, cursor, table.write(index, vector), buffers

    buffers = [
        (buffer(step.floats, [None]), buffer(tf.int32, [each.shape.rank])) for each in step.step_log.arrays.values()
    ]
    start = (tf.constant(0), tf.constant(True), cursor, buffer(step.floats, [step.width]), buffers)
    done, finite, cursor, table, buffers = tf.while_loop(go_on, body, start, parallel_iterations=1)
    return cursor, (done, finite, table.stack(), [(flat.concat(), shapes.stack()) for flat, shapes in buffers])
