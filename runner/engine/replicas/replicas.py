"""StatefulMetric a step on several replicas, so that it gives what one would on the whole batch."""

import threading
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.compat.layers import moving_statistics
from runner.compat.replicas import combining_gradients, detach_strategy
from runner.compat.seeds import global_seed_generator, set_global_seed_generator
from runner.data.splits import Share, Tree, leaves, map_tree
from runner.engine.objective.label_formats import Term
from runner.engine.objective.objective import Objective, StepLog
from runner.engine.peers import Peers
from runner.engine.step_results import StepResults
from runner.errors import DataError


class Replicas:
    """After each step they agree on all but their seeds, so a pause or a save can fall anywhere."""

    def __init__(self, strategy: Any, share: Share, model: keras.Model, objective: Objective) -> None:
        self.strategy, self.share, self.model, self.objective = strategy, share, model, objective
        self.gathers = False  # whether an exchange may vary in shape, which it can't within one call
        self._own = threading.local()  # a strategy traces each replica in a thread
        detach_strategy(model)

    def replicated(self, step: Callable[[Tree, Any], StepLog]) -> Callable[[Tree, Any], StepLog]:
        def on_all(batch: Tree, rate: Any) -> StepLog:
            if not all(isinstance(leaf, tf.Tensor) for leaf in leaves(batch)):
                raise DataError("Sparse or ragged batches can't be divided among replicas. Make them dense.")
            step_logs, seed = {}, global_seed_generator()

            def on_one(index: int) -> None:
                set_global_seed_generator(seed)
                step_logs[index] = self._run(step, self._rows_of(batch, index), rate, index)

            indices = self.strategy.experimental_distribute_values_from_function(lambda c: c.replica_id_in_sync_group)
            with combining_gradients(self.combined):
                self.strategy.run(on_one, (indices,))
            ours = [step_logs[index] for index in sorted(step_logs)]
            ours[0].arrays = {name: tf.concat([each.arrays[name] for each in ours], 0) for name in ours[0].arrays}
            return ours[0]

        return on_all

    def combined(self, gradients: list[Any]) -> list[Any]:
        """The gradient of the whole batch's mean loss: each replica's counts by the weight of its entries."""
        weight = _scaled(self.objective.step_log.loss_weight, self._own.present)
        dense = [each for each in gradients if isinstance(each, tf.Tensor)]
        total, *sums = _summed([weight, *(_scaled(each, weight) for each in dense)])
        scale, ready = tf.math.reciprocal_no_nan(total), iter(sums)

        def mean(gradient: Any) -> Any:
            if isinstance(gradient, tf.IndexedSlices):
                return self._all_slices(gradient, weight * scale)
            return None if gradient is None else _scaled(next(ready), scale)

        return list(map(mean, gradients))

    def balanced(self, term: Term) -> Term:
        """With several losses the gradients count by rows, so each loss takes that part of its whole weight."""
        rows = self.objective.step_log.rows
        all_rows, all_weight = _summed([rows * self._own.present, _scaled(term[1], self._own.present)])
        return term[0], all_weight * rows / all_rows

    def _all_slices(self, gradient: Any, share: Any) -> Any:
        """An embedding's stays sparse: the table may be huge, and Keras's optimizers treat a dense one otherwise."""
        self.gathers = True
        context = tf.distribute.get_replica_context()
        values, indices = (context.all_gather(each, 0) for each in (_scaled(gradient.values, share), gradient.indices))
        return tf.IndexedSlices(
            tf.ensure_shape(values, (None, *gradient.values.shape[1:])), indices, gradient.dense_shape
        )

    def _rows_of(self, batch: Tree, index: int) -> Tree:
        """A replica that the last, short batch leaves nothing gets a row of zeros, which counts for nothing."""
        rows = Share(index - self.share.first, 1, self.share.count).of(tf.shape(leaves(batch)[0])[0])
        self._own.present = tf.cast(rows.stop > rows.start, tf.float32)

        def padded(leaf: Any) -> Any:
            missing = 1 - tf.cast(self._own.present, tf.int32)
            filler = tf.zeros(tf.concat([[missing], tf.shape(leaf)[1:]], 0), leaf.dtype)
            return tf.ensure_shape(tf.concat([leaf[rows], filler], 0), (None, *leaf.shape[1:]))

        return map_tree(padded, batch)

    def _run(self, step: Callable[[Tree, Any], StepLog], batch: Tree, rate: Any, index: int) -> StepLog:
        statistics = moving_statistics(self.model)
        before = [each.value.read_value() for each in statistics]
        step_log, present = step(batch, rate), self._own.present
        rows = step_log.rows * present
        accumulators = [variable.value for metric in step_log.stateful.values() for variable in metric.variables]
        moved = dict(enumerate(zip(statistics, before, strict=True) if step_log.training else ()))
        parts = {
            "rows": rows,
            "loss": _scaled(step_log.loss, present),
            "terms": [[_scaled(part, present) for part in term] for term in step_log.terms.values()],
            "fetched": [_scaled(value, rows) for value in step_log.fetched.values()],
            "accumulators": [_scaled(each.read_value(), present) for each in accumulators],
            "moves": [_scaled(each.value.read_value() - old, rows) for each, old in moved.values()],
        }
        sums = tf.nest.pack_sequence_as(parts, _summed(tf.nest.flatten(parts)))
        step_log.rows, step_log.loss = sums["rows"], sums["loss"]
        step_log.terms = dict(zip(step_log.terms, map(tuple, sums["terms"]), strict=True))
        step_log.fetched = {
            name: _scaled(x, 1 / step_log.rows) for name, x in zip(step_log.fetched, sums["fetched"], strict=True)
        }
        step_log.arrays = {
            name: each[: tf.shape(each)[0] * tf.cast(present, tf.int32)] for name, each in step_log.arrays.items()
        }
        for accumulator, total in zip(
            accumulators, sums["accumulators"], strict=True
        ):  # the first holds all, so none counts twice
            accumulator.assign(total if index == 0 else tf.zeros_like(total))
        for (variable, old), move in zip(moved.values(), sums["moves"], strict=True):
            variable.value.assign(old + _scaled(move, 1 / step_log.rows))
        return step_log


def _scaled(tensor: Any, factor: Any) -> Any:
    """A factor of 0 gives 0, also where a row of zeros has given NaN."""
    tensor = tf.convert_to_tensor(tensor)
    return tf.where(tf.equal(factor, 0), tf.zeros((), tensor.dtype), tensor * tf.cast(factor, tensor.dtype))


def _summed(tensors: list[Any]) -> list[Any]:
    """Over all replicas, in a single message, since each one costs a round trip."""
    dtype = tf.float32 if all(each.dtype.is_floating and each.dtype.size <= 4 for each in tensors) else tf.float64
    packed = tf.concat([tf.reshape(tf.cast(each, dtype), [-1]) for each in tensors], 0)
    total = tf.distribute.get_replica_context().all_reduce("sum", packed)
    pieces = tf.split(total, tf.stack([tf.size(each) for each in tensors]), num=len(tensors))
    return [tf.cast(tf.reshape(piece, tf.shape(each)), each.dtype) for piece, each in zip(pieces, tensors, strict=True)]


def gather_arrays(results: StepResults, peers: Peers) -> None:
    """On the chief, add the other workers' rows. Not by a collective, whose shape can't vary within a call."""
    if peers.size == 1 or not results.arrays:
        return
    found = peers.gather({f"{peers.index} {name}": steps for name, steps in results.arrays.items()})
    for name in results.arrays if peers.is_chief else ():
        by_worker = (found[f"{index} {name}"] for index in range(peers.size))
        results.arrays[name] = [np.concatenate(pieces) for pieces in zip(*by_worker, strict=True)]
