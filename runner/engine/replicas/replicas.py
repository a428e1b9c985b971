"""Running a step on several replicas, so that it gives what one would on the whole batch."""

import threading
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Tensor
from runner.data.splits import Batch, Shard, leaves, map_batch
from runner.engine.objective.label_formats import WeightedSum
from runner.engine.objective.objective import Objective, StepLog
from runner.engine.peers import Peers
from runner.engine.replicas.strategies import Collectives, shard_of
from runner.engine.step_results import StepResults
from runner.errors import DataError
from runner.internals.layers import moving_statistics
from runner.internals.replicas import Gradients, combining_gradients, detach_strategy
from runner.internals.seeds import global_seed_generator, set_global_seed_generator

Step = Callable[[Batch, Tensor], StepLog]  # from a batch and a learning rate


class Replicas:
    """Runs steps on this process's replicas.

    After each step all replicas agree on everything but their seeds, so a pause or a save can fall anywhere.
    """

    def __init__(self, peers: Peers, model: keras.Model, objective: Objective) -> None:
        assert peers.strategy
        self.strategy, self.shard, self.model, self.objective = peers.strategy, shard_of(peers), model, objective
        self.gathers = False  # whether an exchange may vary in shape, which it can't within one call
        self._collectives = Collectives(peers)
        self._first_index = self.shard.first if peers.has_local_strategy else 0  # of the strategy's replicas
        self._own = threading.local()  # a strategy traces each replica in a thread
        detach_strategy(model)

    def replicated(self, step: Step) -> Step:
        """Return a step that gives each replica its rows, and reports the whole batch's values."""

        def on_all(batch: Batch, rate: Tensor) -> StepLog:
            if not all(isinstance(leaf, tf.Tensor) for leaf in leaves(batch)):
                raise DataError("Sparse or ragged batches can't be divided among replicas. Make them dense.")
            step_logs, seed = {}, global_seed_generator()

            def on_one(index: int) -> None:
                set_global_seed_generator(seed)
                step_logs[index] = self._run(step, self._rows_of(batch, index), rate, index)

            indices = self.strategy.experimental_distribute_values_from_function(
                lambda context: self._first_index + context.replica_id_in_sync_group
            )
            with combining_gradients(self.combined):
                self.strategy.run(on_one, (indices,))
            ours = [step_logs[index] for index in sorted(step_logs)]
            ours[0].arrays = {name: tf.concat([each.arrays[name] for each in ours], 0) for name in ours[0].arrays}
            return ours[0]

        return on_all

    def combined(self, gradients: Gradients) -> Gradients:
        """Return the gradients of the whole batch's mean loss. Each replica's count by the weight of its entries."""
        weight = _scaled(self.objective.step_log.loss_weight, self._own.present)
        dense = [each for each in gradients if isinstance(each, tf.Tensor)]
        total, *sums = self._collectives.sum([weight, *(_scaled(each, weight) for each in dense)])
        scale, ready = tf.math.reciprocal_no_nan(total), iter(sums)

        def mean(gradient: Tensor | tf.IndexedSlices | None) -> Tensor | tf.IndexedSlices | None:
            if isinstance(gradient, tf.IndexedSlices):
                return self._all_slices(gradient, weight * scale)
            return None if gradient is None else _scaled(next(ready), scale)

        return list(map(mean, gradients))

    def balanced(self, term: WeightedSum) -> WeightedSum:
        """Return one of several losses with this replica's part of its whole weight, as gradients count by rows."""
        rows, present = self.objective.step_log.rows, self._own.present
        all_rows, all_weight = self._collectives.sum([_scaled(rows, present), _scaled(term[1], present)])
        return term[0], all_weight * rows / all_rows

    def _all_slices(self, gradient: tf.IndexedSlices, share: Tensor) -> tf.IndexedSlices:
        """Combine an embedding's gradient. It stays sparse, since Keras's optimizers treat a dense one otherwise."""
        self.gathers = True
        values, indices = map(self._collectives.concatenate, (_scaled(gradient.values, share), gradient.indices))
        return tf.IndexedSlices(values, indices, gradient.dense_shape)

    def _rows_of(self, batch: Batch, index: int) -> Batch:
        """Return a replica's rows. One that a short batch leaves none gets a row of zeros, which counts for nothing."""
        rows = Shard(index - self.shard.first, 1, self.shard.count).of(tf.shape(leaves(batch)[0])[0])
        self._own.present = tf.cast(rows.stop > rows.start, tf.float32)

        def padded(leaf: Tensor) -> Tensor:
            missing = 1 - tf.cast(self._own.present, tf.int32)
            filler = tf.zeros(tf.concat([[missing], tf.shape(leaf)[1:]], 0), leaf.dtype)
            return tf.ensure_shape(tf.concat([leaf[rows], filler], 0), (None, *leaf.shape[1:]))

        return map_batch(padded, batch)

    def _run(self, step: Step, batch: Batch, rate: Tensor, index: int) -> StepLog:
        """Run the step on one replica, and then add up what all have measured and how their statistics have moved."""
        statistics = moving_statistics(self.model)
        before = [each.value.read_value() for each in statistics]
        step_log, present = step(batch, rate), self._own.present
        rows = step_log.rows * tf.cast(present, step_log.rows.dtype)
        accumulators = [variable.value for metric in step_log.stateful.values() for variable in metric.variables]
        moved = list(zip(statistics, before, strict=True) if step_log.training else ())
        parts = {
            "rows": rows,
            "loss": _scaled(step_log.loss, present),
            "terms": [[_scaled(part, present) for part in term] for term in step_log.terms.values()],
            "fetched": [_scaled(value, rows) for value in step_log.fetched.values()],
            "accumulators": [_scaled(each.read_value(), present) for each in accumulators],
            "moves": [_scaled(each.value.read_value() - old, rows) for each, old in moved],
        }
        sums = tf.nest.pack_sequence_as(parts, self._collectives.sum(tf.nest.flatten(parts)))
        step_log.rows, step_log.loss = sums["rows"], sums["loss"]
        step_log.terms = dict(zip(step_log.terms, map(tuple, sums["terms"]), strict=True))
        step_log.fetched = {
            name: _scaled(x, 1 / step_log.rows) for name, x in zip(step_log.fetched, sums["fetched"], strict=True)
        }
        step_log.arrays = {
            name: each[: tf.shape(each)[0] * tf.cast(present, tf.int32)] for name, each in step_log.arrays.items()
        }
        # The first replica holds the metrics' sums, so that none counts twice.
        for accumulator, total in zip(accumulators, sums["accumulators"], strict=True):
            accumulator.assign(total if index == 0 else tf.zeros_like(total))
        for (variable, old), move in zip(moved, sums["moves"], strict=True):
            variable.value.assign(old + _scaled(move, 1 / step_log.rows))
        return step_log


def _scaled(tensor: Tensor, factor: Tensor) -> Tensor:
    """Return the product. A factor of 0 gives 0, also where a row of zeros has given NaN."""
    tensor = tf.convert_to_tensor(tensor)
    return tf.where(tf.equal(factor, 0), tf.zeros((), tensor.dtype), tensor * tf.cast(factor, tensor.dtype))


def gather_arrays(results: StepResults, peers: Peers) -> None:
    """On the chief, add the other workers' rows. A collective won't do, since its shape can't vary within a call."""
    if peers.size == 1 or not results.arrays:
        return
    found = peers.gather({f"{peers.index} {name}": steps for name, steps in results.arrays.items()})
    for name in results.arrays if peers.is_chief else ():
        by_worker = (found[f"{index} {name}"] for index in range(peers.size))
        results.arrays[name] = [np.concatenate(pieces) for pieces in zip(*by_worker, strict=True)]
