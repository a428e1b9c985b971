"""Choosing a tf.distribute strategy, and making variables under it."""

import functools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from runner.data.splits import Share
from runner.distributed.cluster import Cluster
from runner.errors import UsageError


def make_strategy(team: Cluster) -> Any:
    """None for a single device. Several workers must call this before TensorFlow's first operation."""
    return _across_workers(team) if team.size > 1 else _across_devices()


@functools.cache  # a second strategy would number its collectives like the first, and clash with it
def _across_devices() -> Any:
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy([each.name for each in devices]) if len(devices) > 1 else None


def _across_workers(team: Cluster) -> Any:
    gpus = tf.config.list_physical_devices("GPU")
    if gpus and team.own_gpus.step and len(gpus) % team.size:
        raise UsageError(f"{team.size} processes can't share {len(gpus)} GPUs evenly. Try --distributed instead.")
    tf.config.set_visible_devices(gpus[team.own_gpus], "GPU")
    team.require_same("another set-up", {"TensorFlow": tf.__version__, "GPUs": len(gpus[team.own_gpus])})
    task = {"type": "worker", "index": team.index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": team.addresses}, "task": task})
    # gRPC would send the gradients through a web proxy, if the environment names one.
    os.environ["no_grpc_proxy"] = ",".join(address.rpartition(":")[0] for address in team.addresses)  # noqa: SIM112
    return tf.distribute.MultiWorkerMirroredStrategy()


def share_of(team: Cluster) -> Share:
    each = team.replicas // team.size
    return Share(team.index * each, each, team.replicas)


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
