"""Working under a tf.distribute strategy: making variables, and sums over all replicas from inside a step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import tensorflow as tf

from runner.aliases import Tensor
from runner.data.splits import Shard
from runner.engine.peers import Peers


def shard_of(peers: Peers) -> Shard:
    """Return which rows of a batch this process computes."""
    each = peers.replicas // peers.size
    return Shard(peers.index * each, each, peers.replicas)


@contextmanager
def mirroring(strategy: tf.distribute.Strategy | None) -> Iterator[None]:
    """Give each replica its own copy of the variables made in the block. No access to one waits for the others."""

    def independent(create: Callable[..., tf.Variable], **settings: object) -> tf.Variable:
        plain = {"aggregation": tf.VariableAggregation.NONE, "synchronization": tf.VariableSynchronization.AUTO}
        return create(**settings | plain)

    if strategy is None:
        yield
        return
    with strategy.scope(), tf.variable_creator_scope(independent):
        yield


def copies(variable: tf.Variable) -> tuple[tf.Variable, ...]:
    """Return a variable's copy on each of this process's replicas."""
    return tuple(variable.values) if isinstance(variable, tf.distribute.DistributedValues) else (variable,)


@dataclass(frozen=True)
class Collectives:
    """Uses the strategy's own operations and, where that spans one process only, the workers' connections."""

    peers: Peers

    def sum(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return the sum of each tensor. All travel in a single message, since each message costs a round trip."""
        dtype = tf.float32 if all(each.dtype.is_floating and each.dtype.size <= 4 for each in tensors) else tf.float64
        packed = tf.concat([tf.reshape(tf.cast(each, dtype), [-1]) for each in tensors], 0)
        total = self._across_processes(tf.distribute.get_replica_context().all_reduce("sum", packed), "sum")
        pieces = tf.split(total, tf.stack([tf.size(each) for each in tensors]), num=len(tensors))
        pairs = zip(pieces, tensors, strict=True)
        return [tf.cast(tf.reshape(piece, tf.shape(each)), each.dtype) for piece, each in pairs]

    def concatenate(self, tensor: Tensor) -> Tensor:
        """Return the rows of every replica's tensor, in the replicas' order."""
        local = tf.distribute.get_replica_context().all_gather(tensor, 0)
        return tf.ensure_shape(self._across_processes(local, "concatenate"), (None, *tensor.shape[1:]))

    def _across_processes(self, tensor: Tensor, how: Literal["sum", "concatenate"]) -> Tensor:
        if not self.peers.has_local_strategy:
            return tensor
        context = tf.distribute.get_replica_context()
        result = tensor[:0]
        if tf.get_static_value(context.replica_id_in_sync_group) == 0:  # it speaks for this process
            sent = tf.cast(tensor, tf.float32) if tensor.dtype == tf.bfloat16 else tensor
            received = tf.numpy_function(lambda array: self.peers.combine(array, how), [sent], sent.dtype)
            result = tf.cast(tf.ensure_shape(received, (None, *tensor.shape[1:])), tensor.dtype)
        return context.all_gather(result, 0) if context.num_replicas_in_sync > 1 else result
