"""Making variables under a tf.distribute strategy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from runner.data.splits import Share
from runner.engine.peers import Peers


def share_of(peers: Peers) -> Share:
    """Return which rows of a batch this process computes."""
    each = peers.replicas // peers.size
    return Share(peers.index * each, each, peers.replicas)


@contextmanager
def mirroring(strategy: Any) -> Iterator[None]:
    """Each replica gets its own copy of a variable, and no access to one waits for the others."""

    def independent(create: Any, **settings: Any) -> Any:
        plain = {"aggregation": tf.VariableAggregation.NONE, "synchronization": tf.VariableSynchronization.AUTO}
        return create(**settings | plain)

    if strategy is None:
        yield
        return
    with strategy.scope(), tf.variable_creator_scope(independent):
        yield


def copies(variable: Any) -> tuple[Any, ...]:
    """A variable on each of this process's replicas."""
    return tuple(variable.values) if isinstance(variable, tf.distribute.DistributedValues) else (variable,)
