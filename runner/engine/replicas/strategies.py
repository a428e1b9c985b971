"""Making variables under a tf.distribute strategy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import tensorflow as tf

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
