"""Choosing a tf.distribute strategy."""

import functools
import json
import os

import tensorflow as tf

from runner.distributed.cluster import Cluster
from runner.errors import UsageError


def make_strategy(cluster: Cluster) -> tf.distribute.Strategy | None:
    """Return the strategy, or None for a single device. Workers must call this before TensorFlow's first operation."""
    return _across_workers(cluster) if cluster.size > 1 else _across_devices()


@functools.cache  # a second strategy would number its collectives like the first, and clash with it
def _across_devices() -> tf.distribute.Strategy | None:
    devices = _local_devices()
    return _mirrored(devices) if len(devices) > 1 else None


def _mirrored(devices: list[str]) -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy(devices, tf.distribute.NcclAllReduce() if "GPU" in devices[0] else None)


def _local_devices() -> list[str]:
    return [each.name for each in tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")]


def _across_workers(cluster: Cluster) -> tf.distribute.Strategy | None:
    gpus = tf.config.list_physical_devices("GPU")
    if gpus and cluster.own_gpus.step and len(gpus) % cluster.size:
        raise UsageError(f"{cluster.size} processes can't share {len(gpus)} GPUs evenly. Try --distributed instead.")
    tf.config.set_visible_devices(gpus[cluster.own_gpus], "GPU")
    cluster.require_same("another set-up", {"TensorFlow": tf.__version__, "GPUs": len(gpus[cluster.own_gpus])})
    if cluster.has_local_strategy:
        return _mirrored(_local_devices())
    task = {"type": "worker", "index": cluster.index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": cluster.addresses}, "task": task})
    # gRPC would send the gradients through a web proxy, if the environment names one.
    os.environ["no_grpc_proxy"] = ",".join(address.rpartition(":")[0] for address in cluster.addresses)  # noqa: SIM112
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=communication(bool(gpus)))


def communication(has_gpus: bool) -> tf.distribute.experimental.CommunicationOptions:
    """Return how workers exchange gradients. Left to itself, TensorFlow may send a GPU's through the hosts."""
    kinds = tf.distribute.experimental.CommunicationImplementation
    return tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if has_gpus else kinds.AUTO)
